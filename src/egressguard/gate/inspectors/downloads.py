"""An index's page for a package says where the files are, and that place is then open for downloads too.

Only what the index itself writes counts: a package's author writes its description, and can put any link there.
"""

import asyncio
import html
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urljoin

from egressguard.content.decoding.codings import decode
from egressguard.content.errors import ContentError
from egressguard.destinations import is_public, parse_url
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter, Inspector
from egressguard.policy.downloads import Index
from egressguard.protocols.http import Body, Fields, ResponseHead

_MAX_PAGE_BYTES = 8 * 1024 * 1024  # a larger one is relayed unread
_PYTHON_PAGE = re.compile(r"\w[\w.-]*/")
_NPM_PAGE = re.compile(r"(?:@[\w.-]+(?:/|%2[fF]))?\w[\w.-]*")
_HREF = re.compile(r"""(?i)<a\s[^<>]{0,999}?href=["']([^"'<>]*)""")
_TARBALL = re.compile(r'"tarball": *"([^"/]*//[^"/]*/[^"/]*/?)')


def inspect(gate: Gate, call: Call) -> Inspector | None:
    if call.request.method == "GET" and not call.request.url.query:
        for index in call.check.ruleset.downloads.indexes:
            if index.page_at(call.request.url):
                return _Following(gate, call, index)
    return None


class _Following(Inspector):
    def __init__(self, gate: Gate, call: Call, index: Index) -> None:
        self.gate, self.call, self._index = gate, call, index
        self._downloads = call.check.ruleset.downloads
        self._is_python = index.manager in ("pip", "uv")

    def response(self, head: ResponseHead, onward: Body) -> Body:
        if 300 <= head.status < 400:
            self.allow([head.get(b"location").decode("latin-1")])
        page = _PYTHON_PAGE if self._is_python else _NPM_PAGE
        if head.status == 200 and head.has_body and page.fullmatch(self._index.page_at(self.call.request.url) or ""):
            return _Page(onward, head.get(b"content-encoding").decode("latin-1"), self)
        return onward

    def allow(self, links: Iterable[str]) -> None:
        is_private = not all(map(is_public, self.call.addresses or ()))
        for link in links:
            with suppress(ValueError):
                url = parse_url(urljoin(str(self.call.request.url), link))
                self._downloads.add_link(self._index, url, is_private=is_private)

    def links_in(self, body: bytes, coding: str) -> set[str]:
        """One for each host and first folder."""
        try:
            text = decode(body, coding, _MAX_PAGE_BYTES).decode(errors="replace")
            links = {"/".join(link.split("/", 4)[:4]): link for link in self._links(text) if "//" in link}
        except (ContentError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return set()  # the client will say what is wrong with it
        return set(links.values())

    def _links(self, text: str) -> list[str]:
        if self._is_python and text.lstrip().startswith("{"):
            return [file["url"] for file in json.loads(text)["files"]]
        if self._is_python:
            return [html.unescape(link) for link in _HREF.findall(text)]
        if all(self._downloads.covers("GET", parse_url(link)) for link in set(_TARBALL.findall(text))):
            return []  # which spares parsing most pages
        return [version["dist"]["tarball"] for version in json.loads(text)["versions"].values()]


class _Page(Filter):
    """The last piece waits until the links are open, since the client follows one as soon as it has the page."""

    def __init__(self, onward: Body, coding: str, inspector: _Following) -> None:
        super().__init__(onward)
        self._coding, self._inspector = coding, inspector
        self._received, self._last = bytearray(), b""

    async def write(self, data: bytes) -> None:
        if len(self._received) <= _MAX_PAGE_BYTES:
            self._received += data
            self._inspector.gate.buffer(self._inspector.call, len(self._received))
        earlier, self._last = self._last, bytes(data)
        if earlier:
            await self.onward.write(earlier)

    async def end(self, trailers: Fields) -> None:
        if len(self._received) <= _MAX_PAGE_BYTES:
            links = await asyncio.to_thread(self._inspector.links_in, bytes(self._received), self._coding)
            self._inspector.allow(links)
        if self._last:
            await self.onward.write(self._last)
        await self.onward.end(trailers)
