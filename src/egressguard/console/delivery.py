"""Posts messages to the webhook, with bounded retries."""

import http.client
import json
import re
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.destinations import Url
from egressguard.proxy.parent import Parent
from egressguard.state.roots import system_roots

TIMEOUT_SECONDS = 5
RETRY_SECONDS = (1.0, 4.0, 15.0)
MAX_RETRY_AFTER_SECONDS = 60
_ERROR_WORD = re.compile(rb"[a-z]+(?:_[a-z]+)+")  # any other body could quote the URL
_PAUSE_SECONDS = 1.0  # Slack takes one message a second


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The URL is the webhook's password, so no message or repr quotes any of it."""

    secure: bool
    host: str = field(repr=False)
    port: int = field(repr=False)
    target: str = field(repr=False)
    parent: Parent | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        with suppress(ValueError):
            url = urlsplit(text)
            if url.username is not None:
                raise UsageError("--webhook: a user name or password in the URL is not supported")
            is_plain = text.isascii() and text.isprintable() and " " not in text
            if url.scheme in ("http", "https") and url.hostname and is_plain:
                secure = url.scheme == "https"
                target = (url.path or "/") + (f"?{url.query}" if url.query else "")
                return cls(secure, url.hostname, url.port or (443 if secure else 80), target)
        raise UsageError("--webhook: expected an http:// or https:// URL, in ASCII and without spaces")

    def _connection(self, host: str, port: int) -> http.client.HTTPConnection:
        if not self.secure:
            return http.client.HTTPConnection(host, port, timeout=TIMEOUT_SECONDS)
        trust = ssl.create_default_context()
        trust.load_verify_locations(system_roots())
        return http.client.HTTPSConnection(host, port, timeout=TIMEOUT_SECONDS, context=trust)

    def post(self, body: bytes) -> tuple[int, str, float]:
        """The status, Slack's word for an error, and the wait that it asks for.

        http.client follows neither redirects nor proxy variables.
        """
        peer, target = self.parent or self, self.target
        headers = {"Content-Type": "application/json", "User-Agent": "egressguard"}
        with closing(self._connection(peer.host, peer.port)) as connection:
            if self.parent and self.secure:
                connection.set_tunnel(self.host, self.port, self.parent.headers)
            elif self.parent:
                target = f"{Url('http', self.host, self.port, '', '')}{target}"
                headers |= self.parent.headers
            connection.request("POST", target, body, headers)
            with _deadline(connection.sock, TIMEOUT_SECONDS), connection.getresponse() as response:
                wait = response.getheader("Retry-After", "")
                word = _ERROR_WORD.fullmatch(response.read(64).strip()) if response.status >= 400 else None
        seconds = min(float(wait), MAX_RETRY_AFTER_SECONDS) if wait.isdecimal() else 0
        return response.status, word[0].decode() if word else "", seconds


@contextmanager
def _deadline(peer: socket.socket, seconds: float) -> Iterator[None]:
    """A socket's timeout starts again with each byte, so alone it never ends an answer that trickles."""

    def cut() -> None:
        with suppress(OSError):
            socket.socket.shutdown(peer, socket.SHUT_RDWR)  # beneath TLS, whose state the reader is using

    timer = threading.Timer(seconds, cut)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Sender:
    def __init__(self, endpoint: Endpoint, stop: threading.Event) -> None:
        """Once `stop` is set, it no longer waits between attempts."""
        self.outcomes: Counter[str] = Counter(sent=0, failed=0)  # the labels of its metric
        self.failure: str | None = None  # of the last attempt
        self._endpoint, self._stop = endpoint, stop

    def send(self, text: str) -> None:
        """Returns when the next message may follow. Meanwhile, news gathers into that one."""
        failure = self._deliver(text)
        self.outcomes["failed" if failure else "sent"] += 1
        if failure:
            log.warning(f"a webhook message was given up: {failure}")
        self._stop.wait(_PAUSE_SECONDS)

    def _deliver(self, text: str) -> str | None:
        # A link preview would make Slack fetch the very URL that was refused.
        body = json.dumps({"text": text, "unfurl_links": False, "unfurl_media": False}).encode()
        for delay in (*RETRY_SECONDS, None):
            try:
                status, word, asked = self._endpoint.post(body)
            except (OSError, ValueError, http.client.HTTPException) as error:
                self.failure, asked = _described(error), 0
            else:
                self.failure = None if 200 <= status < 300 else f"it answered {status} {word}".strip()
                if status < 500 and status not in (408, 429):
                    break
            if delay is not None:
                self._stop.wait(max(delay, asked))
        return self.failure


def _described(error: Exception) -> str:
    """Never the error's own message, which may name the host."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    return f"it gave no answer ({type(error).__name__})"
