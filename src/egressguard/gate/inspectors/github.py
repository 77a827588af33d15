"""What a request to GitHub means beyond its URL: the repository that its body writes to, or a download handed out.

A GraphQL mutation names its target by an id. A client gets the id from a query that names the repository, so the ids in
GitHub's answers are noted in the store, each with its repository. An id that was never seen belongs to nobody.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from egressguard.content.decoding.codings import decode
from egressguard.content.errors import ContentError
from egressguard.core.decision import Finding
from egressguard.destinations import BadDestination, Url, parse_url
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter, Held, Inspector
from egressguard.policy.accounts import NO_REPOSITORY, lfs_repositories
from egressguard.protocols import github, graphql
from egressguard.protocols.events import load, load_unambiguous
from egressguard.protocols.http import Body, ResponseHead
from egressguard.sessions.taints import note_key
from egressguard.state.store import StoreError
from egressguard.traffic.apis import is_graphql_route
from egressguard.traffic.body import Content, unscannable
from egressguard.traffic.pipeline import RequestCheck

_NODE_SECONDS, _UPLOAD_SECONDS, _DOWNLOAD_SECONDS = 7 * 86400, 86400, 600
_MAX_IDS = 500  # in one request
_MAX_ANSWER_BYTES = 8 * 1024 * 1024
_QUOTED_ID = re.compile(rb'"(%s)\\?(?=")' % github.NODE_ID.pattern.encode())
_REDIRECTS_TO_STORAGE = re.compile(r"/repos/[^/]+/[^/]+/actions/(?:(?:runs|jobs)/[\w/]+/logs|artifacts/\d+/zip)")
_STORAGE = (".blob.core.windows.net", ".githubusercontent.com")
_LFS_BUCKET = "github-cloud.s3.amazonaws.com"


def inspect(gate: Gate, call: Call) -> Inspector | None:
    request, url = call.request, call.request.url
    if request.method == "GET" and url.host.endswith(_STORAGE) and call.check.findings:
        return _Download(gate, call)
    if url.host == "api.github.com" and _REDIRECTS_TO_STORAGE.fullmatch(url.path):
        return _Redirect(gate, call)
    if call.check.ruleset.accounts.covers_all:
        return None
    if url.host == "api.github.com" and is_graphql_route(request):
        return _GraphQL(gate, call)
    if url.host == _LFS_BUCKET and request.method not in ("GET", "HEAD", "CONNECT"):
        return _LfsUpload(gate, call)
    repositories = lfs_repositories(url)
    return _LfsBatch(gate, call, repositories) if repositories else None


class _LfsBatch(Inspector):
    needs_whole_body = True

    def __init__(self, gate: Gate, call: Call, repositories: list[str]) -> None:
        self._gate, self._call, self._repositories = gate, call, repositories

    def check(self, check: RequestCheck, content: Content) -> None:
        batch = load_unambiguous(content.decoded, "the request to Git LFS")
        if not isinstance(batch, dict) or batch.get("operation") != "download":
            for repository in self._repositories:
                check.writes_to(repository)

    def response(self, head: ResponseHead, onward: Body) -> Body:
        return _noting_answer(head, onward, self._gate, self._uploads_in, _UPLOAD_SECONDS)

    def _uploads_in(self, answer: Any) -> dict[str, str]:
        return {_upload_key(self._call, parse_url(url)): "open" for url in github.lfs_uploads(answer)}


class _LfsUpload(Inspector):
    """All repositories share the bucket, so only a place that was handed out for a batch that passed is the user's."""

    def __init__(self, gate: Gate, call: Call) -> None:
        self._store, self._call = gate.store, call

    async def arriving(self, body: bytes) -> None:
        if not await self._store.ask(self._store.blocking.note, _upload_key(self._call, self._call.request.url)):
            self._call.check.writes_to(NO_REPOSITORY)


class _GraphQL(Inspector):
    needs_whole_body = True

    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate, self._call = gate, call
        self._known: dict[str, str] = {}  # the repository of each id in the request
        self._roots: list[tuple[graphql.RootField, str]] = []  # each with the repository that its answer is about

    async def arriving(self, body: bytes) -> None:
        check = self._call.check
        try:
            operations = graphql.in_form(self._call.request.url.query)
            if any(field.changes for field in graphql.root_fields(operations, is_certain=True)):
                check.writes_to(NO_REPOSITORY)
        except ContentError as error:
            check.seen.append(unscannable(error, "URL"))
        # `check` may do no I/O, so whatever could be an id is looked up now.
        if b"mutation" in body and len(body) < _MAX_ANSWER_BYTES:
            ids = [text.decode() for text in dict.fromkeys(_QUOTED_ID.findall(body))][:_MAX_IDS]
            store = self._gate.store
            found = await store.ask(store.blocking.notes, [_node_key(id) for id in ids])
            self._known = {id: repository for id, repository in zip(ids, found, strict=True) if repository}

    def check(self, check: RequestCheck, content: Content) -> None:
        operations = graphql.in_body(content.decoded, self._call.request.content_type)
        fields = graphql.root_fields(operations, is_certain=True)
        written = [NO_REPOSITORY for item in operations if item.document is None]
        self._roots = []
        for field in fields:
            repositories = github.repositories_of(field, self._known)
            if field.changes:
                written += repositories
            is_alone = sum(other.key == field.key for other in fields[:_MAX_IDS]) == 1
            if is_alone and len(repositories) == 1 and repositories != [NO_REPOSITORY]:
                self._roots.append((field, repositories[0]))
        if len(fields) > _MAX_IDS or self._call.request.url.query:  # it is not clear what an answer would be to
            self._roots = []
        for repository in dict.fromkeys(written):
            check.writes_to(repository)

    def response(self, head: ResponseHead, onward: Body) -> Body:
        return _noting_answer(head, onward, self._gate, self._ids_in, _NODE_SECONDS) if self._roots else onward

    def _ids_in(self, answer: Any) -> dict[str, str]:
        return {_node_key(id): name for field, name in self._roots for id in github.ids_below(field, answer)}


def _noting_answer(
    head: ResponseHead, onward: Body, gate: Gate, notes_in: Callable[[Any], dict[str, str]], seconds: int
) -> Body:
    """Holds a JSON answer until what it hands out is in the store."""

    def store_notes(body: bytes) -> None:
        if notes := notes_in(load(decode(body, encoding, _MAX_ANSWER_BYTES), "GitHub's answer")):
            gate.store.blocking.set_notes(notes, seconds)

    async def note(body: bytes) -> None:
        with suppress(ContentError, BadDestination, StoreError):  # a write that needs the notes will need review
            await gate.store.ask(store_notes, body)

    encoding = head.encoding
    return Held(onward, note, _MAX_ANSWER_BYTES) if head.status == 200 else onward


class _Redirect(Inspector):
    """Logs and artifacts are on a storage host that anyone can have a name under, so only the very URL is opened."""

    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate, self._call = gate, call

    def response(self, head: ResponseHead, onward: Body) -> Body:
        try:
            url = parse_url(head.get(b"location").decode("latin-1"))
        except BadDestination:
            return onward
        return _Noting(onward, self._gate, _download_key(self._call, url))


class _Noting(Filter):
    def __init__(self, onward: Body, gate: Gate, key: str) -> None:
        super().__init__(onward)
        self._store, self._key = gate.store, key

    async def start(self) -> None:
        with suppress(StoreError):  # the download will be judged as any other
            await self._store.ask(self._store.blocking.set_notes, {self._key: "open"}, _DOWNLOAD_SECONDS)
        await super().start()


class _Download(Inspector):
    def __init__(self, gate: Gate, call: Call) -> None:
        self._store, self._call = gate.store, call

    async def arriving(self, body: bytes) -> None:
        check, key = self._call.check, _download_key(self._call, self._call.request.url)
        is_handed_out = await self._store.ask(self._store.blocking.note, key)
        if is_handed_out and not body:
            check.seen[:] = [item for item in check.seen if not _is_lifted(item)]


def _is_lifted(item: Finding) -> bool:
    """The host is not listed, and the URL's signature looks like a secret. What the policy refuses by name stands."""
    if item.rule == "secret_in_egress":
        return item.where == "URL"
    return item.rule in ("egress_not_allowed", "default_action")


def _node_key(id: str) -> str:
    return f"github-node:{id}"


def _download_key(call: Call, url: Url) -> str:
    return note_key("github-download", call.identity.key, str(url))


def _upload_key(call: Call, url: Url) -> str:
    return note_key("github-upload", call.identity.key, str(url))
