"""The refs that a call of GitHub's API would move, create or delete, as a push would."""

import re
from typing import Any, NamedTuple

from egressguard.protocols.graphql import RootField
from egressguard.protocols.http import route_of

UNNAMED = ""  # a ref that the call gives only by its node id, or not at all
_DEFAULT_BRANCH = ["main", "master", UNNAMED]
_REPOSITORY = re.compile(r"(?i)/(?:api/v3/)?(?:repos/[^/]+/[^/]+|repositories/\d+)(/.+)")


class _Route(NamedTuple):
    path: str  # a group in it is a ref
    field: str = ""  # the parameter that names one
    prefix: str = ""  # of the ref in the group, or else in the field
    default: list[str] = []  # noqa: RUF012  (never changed)


_ROUTES = (
    _Route(r"/contents/.*", "branch", default=_DEFAULT_BRANCH),
    _Route(r"/git/refs", "ref"),
    _Route(r"/git/refs?/(?:refs/)?(.+)", prefix="refs/"),
    _Route(r"/merges", "base"),
    _Route(r"/merge-upstream", "branch", default=_DEFAULT_BRANCH),
    _Route(r"/branches/(.+)/rename", "new_name"),
    _Route(r"/releases(?:/\d+)?", "tag_name", prefix="refs/tags/"),
)
# By mutation, the paths below `input` at which it names refs.
_MUTATIONS = {
    "createCommitOnBranch": ("branch", "branchName"),
    "createRef": ("name",),
    "updateRef": ("name",),
    "deleteRef": ("name",),
    "updateRefs": ("refUpdates", "name"),
    "mergeBranch": ("base",),
    "createLinkedBranch": ("name",),
}


def is_github(host: str, path: str) -> bool:
    """GitHub Enterprise Server may have any host, and is known by its routes."""
    return (
        host == "api.github.com"
        or host.endswith(".ghe.com")
        or route_of(path).lower().startswith(("/api/v3/", "/api/graphql"))
    )


def moves_refs(method: str, path: str) -> bool:
    return method not in ("GET", "HEAD", "OPTIONS") and _route(path) is not None


def refs_of_route(path: str, parameters: list[dict[str, Any]]) -> list[str]:
    """`parameters` are those of the body, if it has any, and those of the URL."""
    if (found := _route(path)) is None:
        return []
    route, named = found
    given = [value for source in parameters if (value := source.get(route.field)) not in (None, "")]
    refs = [route.prefix + value if isinstance(value, str) else UNNAMED for value in given]
    return [*(route.prefix + ref for ref in named), *(refs or route.default)]


def refs_of_mutation(field: RootField) -> list[str]:
    if not field.changes or field.name not in _MUTATIONS:
        return []
    values = [field.arguments.get("input")]
    for step in _MUTATIONS[field.name]:
        holders = [item for value in values for item in (value if isinstance(value, list) else [value])]
        # An id wins over a name, and says nothing that we can read.
        values = [
            item.get(step) if isinstance(item, dict) and not item.get("id") and not item.get("refId") else None
            for item in holders
        ]
    return [value if isinstance(value, str) else UNNAMED for value in values]


def _route(path: str) -> tuple[_Route, tuple[str, ...]] | None:
    below = _REPOSITORY.fullmatch(route_of(path))
    for route in _ROUTES if below else ():
        if below and (found := re.fullmatch(route.path, below[1], re.IGNORECASE | re.DOTALL)):
            return route, found.groups()
    return None
