"""Between the job and the relay: questions go one way, and answers the other. The command inherits neither end."""

import json
import select
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

CHOICES = {"a": "Once", "s": "For this run", "p": "Permanently", "d": "Deny"}


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    title: str  # for the notice
    reasons: list[str]
    call: str
    choices: dict[str, str] = field(default_factory=CHOICES.copy)
    change: list[str] = field(default_factory=list)  # what "permanently" would write
    is_drafted: bool = False  # until then, that is still being worked out

    @property
    def offered(self) -> dict[str, str]:
        return {key: meaning for key, meaning in self.choices.items() if key != "p" or self.change}


class Channel:
    """A message is a line of JSON, so that a job that is stopped in the middle of one holds nobody up."""

    def __init__(self, end: socket.socket) -> None:
        self.end, self._unfinished = end, b""
        self.is_closed = False

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):
            self.end.sendall(json.dumps(message, default=asdict).encode() + b"\n")

    def receive(self, seconds: float | None) -> list[Any]:
        waiting = select.poll()
        waiting.register(self.end, select.POLLIN)
        if not waiting.poll(None if seconds is None else seconds * 1000):
            return []
        data = b""
        with suppress(ConnectionError):
            data = self.end.recv(1 << 20)
        self.is_closed = not data
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return list(map(json.loads, lines))

    def stop_listening(self) -> None:
        self.end.shutdown(socket.SHUT_RD)
