"""What a call of GitHub's API acts on: the refs that it would move as a push would, and its repository."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from egressguard.policy.accounts import NO_REPOSITORY
from egressguard.protocols.events import as_list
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

NODE_ID = re.compile(r"[A-Za-z0-9_=+/-]{4,200}")
_ID_FIELD = re.compile(r"id|\w+Ids?|inReplyTo")
# A mutation changes nothing of what these name.
_ONLY_MENTIONED = {
    *("clientMutationId", "labelIds", "milestoneId", "issueTypeId", "categoryId", "headRepositoryId", "externalId"),
    *("assigneeIds", "actorIds", "userIds", "teamIds", "botIds", "duplicateIssueId"),
}
# From a thing in a repository, these fields lead only to others in it.
_SAME_REPOSITORY = {
    *("nodes", "edges", "node", "pullRequest", "pullRequests", "issue", "issues", "issueOrPullRequest"),
    *("comment", "comments", "commentEdge", "reviews", "pullRequestReview", "reviewThreads", "thread"),
    *("ref", "refs", "defaultBranchRef", "discussion", "discussions", "checkRun"),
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
        values = [_named_by(holder, step) for value in values for holder in as_list(value)]
    return [value if isinstance(value, str) else UNNAMED for value in values]


def _named_by(holder: Any, key: str) -> Any:
    # An id wins over a name, and says nothing that we can read.
    if not isinstance(holder, dict) or holder.get("id") or holder.get("refId"):
        return None
    return holder.get(key)


def repositories_of(field: RootField, known: Mapping[str, str]) -> list[str]:
    """Those that a mutation writes to, or that a query's field is about. `known` has the repository of some ids."""
    if not field.changes:
        name = f"{field.arguments.get('owner')}/{field.arguments.get('name')}"
        return [_checked(name)] if field.name == "repository" else []
    found, waiting = [], [field.arguments.get("input")]
    for value in waiting:  # it grows
        if isinstance(value, list):
            waiting += value
        if not isinstance(value, dict):
            continue
        for key, item in value.items():
            if key == "repositoryNameWithOwner":
                found.append(_checked(str(item)))
            elif item and _ID_FIELD.fullmatch(key) and key not in _ONLY_MENTIONED:
                found += [known.get(str(id), NO_REPOSITORY) for id in as_list(item)]
            else:
                waiting.append(item)
    return list(dict.fromkeys(found)) or [NO_REPOSITORY]


def ids_below(field: RootField, answer: Any) -> list[str]:
    """The ids in the answer to a root field that are of the same repository as it is."""
    # An alias can give any field a name that we follow.
    followed = _SAME_REPOSITORY - {alias for alias, name in field.aliases if name not in _SAME_REPOSITORY}
    if any(alias == "id" for alias, _ in field.aliases) or not isinstance(answer, dict):
        return []
    data = answer.get("data")
    if not isinstance(data, dict):
        return []
    ids, waiting = [], [data.get(field.key)]
    for value in waiting:  # it grows
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            ids.append(value.get("id"))
            waiting += [item for key, item in value.items() if key in followed]
    return [id for id in ids if isinstance(id, str) and NODE_ID.fullmatch(id)]


def _checked(name: str) -> str:
    return name if re.fullmatch(r"[\w-]{1,100}/[\w.-]{1,100}", name, re.ASCII) else NO_REPOSITORY


def _route(path: str) -> tuple[_Route, tuple[str, ...]] | None:
    below = _REPOSITORY.fullmatch(route_of(path))
    if below is None:
        return None
    for route in _ROUTES:
        if found := re.fullmatch(route.path, below[1], re.IGNORECASE | re.DOTALL):
            return route, found.groups()
    return None


def lfs_uploads(answer: Any) -> list[str]:
    """The URLs to which the answer to a batch of Git LFS sends the objects."""
    try:
        actions = [item.get("actions") or {} for item in answer["objects"]]
        return [str(action["upload"]["href"]) for action in actions if "upload" in action]
    except (LookupError, TypeError, AttributeError):
        return []
