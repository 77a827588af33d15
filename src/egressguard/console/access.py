"""Who may talk to the console: the Host, Origin and token checks, and the headers of every answer."""

import hmac
import ipaddress
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from egressguard.sessions.tokens import Reviewer, read_reviewer_token
from egressguard.state.store import StoreError

_PROBES = ("/healthz", "/readyz", "/metrics")
# These show a reviewer only what `may_see` passes, or nothing of any session. A confined link opens no other.
_CONFINING = ("status", "policy", "approvals", "summary", "decisions", "completions", "export")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def problem(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)


def _unauthorised(reviewer: Reviewer | None, method: str, path: str) -> Response | None:
    challenge = {"WWW-Authenticate": "Bearer"}
    if reviewer is None:
        return problem(401, "send the admin token or a reviewer's as `Authorization: Bearer TOKEN`", challenge)
    if reviewer.expires and reviewer.expires < time.time():
        return problem(401, "this link has expired; `egressguard token --reviewer NAME` makes a new one", challenge)
    if reviewer.read_only and method not in ("GET", "HEAD"):
        return problem(403, "this link is read-only")
    if reviewer.is_confined and path.removeprefix("/api/v1/").partition("/")[0] not in _CONFINING:
        return problem(403, "this link is confined to the traffic and the approvals of some users or roles")
    return None


class AccessControl:
    """A request that is let in has its Reviewer as `scope["user"]`."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        token: str,
        name: str,
        loopback: bool,
        reviewer_key: bytes | None = None,
        url: str = "",
        is_recalled: Callable[[Reviewer], bool] = lambda _: False,
    ) -> None:
        self._app = app
        self._token, self._reviewer_key = token.encode(), reviewer_key
        self._names = {"localhost", name, urlsplit(url).hostname}
        self._loopback, self._is_recalled = loopback, is_recalled

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        refusal = self._refusal(scope["path"], headers)
        if not refusal and scope["path"].startswith("/api/"):
            scope["user"] = self._reviewer(headers)
            refusal = _unauthorised(scope["user"], scope["method"], scope["path"])
            if not refusal and scope["user"].name:
                refusal = await run_in_threadpool(self._recall, scope["user"])
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _recall(self, reviewer: Reviewer) -> Response | None:
        try:
            if self._is_recalled(reviewer):
                return problem(401, "this link was recalled", {"WWW-Authenticate": "Bearer"})
        except StoreError:
            return problem(503, "the store can't be reached, so this link can't be checked")
        return None

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        # On a network, a scraper or a load balancer knows us by a name that we were never told.
        if not self._is_ours(host) and (self._loopback or path not in _PROBES):
            return problem(403, "the Host header must be an address, localhost, or the name in --admin or --admin-url")
        # Behind a reverse proxy Origin differs from Host, and the browser vouches for the page instead.
        origin = headers.get("origin")
        if origin not in (None, f"http://{host}", f"https://{host}") and headers.get("sec-fetch-site") != "same-origin":
            return problem(403, "requests from another origin are refused")
        return None

    def _reviewer(self, headers: Headers) -> Reviewer | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        if hmac.compare_digest(token.strip().encode(), self._token):
            return Reviewer()
        return read_reviewer_token(self._reviewer_key, token.strip()) if self._reviewer_key else None

    def _is_ours(self, host: str) -> bool:
        """DNS rebinding needs a name, so any address will do; so will any port, for the sake of forwarded ones."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name) is not None
        except ValueError:
            return False
