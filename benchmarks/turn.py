"""A model turn: an agent's history with an SDK's headers, answered by about 260 events that are sent one by one."""

import json
import multiprocessing
import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.client import HTTPSConnection
from typing import Any

from benchmarks import rig
from tests.support import replies
from tests.support.origin import Handler, Origin, OriginCa

PATH = "/v1/messages"
HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate",
    "Content-Type": "application/json",
    "User-Agent": "Anthropic/Python 2.0.0",
    "Anthropic-Version": "2023-06-01",
    "X-Api-Key": "made-up",
    **{
        f"X-Stainless-{name}": value
        for name, value in (
            ("Lang", "python"),
            ("Package-Version", "2.0.0"),
            ("OS", "Linux"),
            ("Arch", "x64"),
            ("Runtime", "CPython"),
            ("Runtime-Version", "3.13.0"),
            ("Async", "false"),
            ("Retry-Count", "0"),
            ("Read-Timeout", "600"),
        )
    },
}
_PAUSE_SECONDS = 0.0003  # long enough that a proxy reads each event by itself
_TEXT = "The tests fail because the parser drops the last line. " * 54
_RESULT_CHARACTERS = 4000
_ARGUMENTS = {"Read": "file_path", "Bash": "command", "Grep": "pattern"}
_TOOLS = [
    {
        "name": name,
        "description": f"Says when and how to use {name}. " * 40,
        "input_schema": {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]},
    }
    for name, argument in _ARGUMENTS.items()
]
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


@cache
def _source() -> str:
    return "".join(message["content"] for message in json.loads(rig.model_request(1_500_000))["messages"])


class Session:
    """A history of tool calls and their results, which starts at `size` bytes and grows by one of each in a turn.

    No result or body is like another, in this session or any other. The cache mark moves to the newest result.
    """

    def __init__(self, size: int) -> None:
        self.name = f"benchmark-{secrets.token_hex(4)}"
        self._messages: list[dict[str, Any]] = [{"role": "user", "content": f"Mend the tests of {self.name}."}]
        self._steps = 0
        self._call_id = ""  # of the call in the last reply, which the next result answers
        while size > 0:
            self._add_step()
            size -= len(json.dumps(self._messages[-2:]))

    def next_body(self) -> bytes:
        self._add_step()
        *earlier, last = self._messages
        marked = {**last, "content": [{**last["content"][0], **_CACHE_MARK}]}
        system = [{"type": "text", "text": "You are a careful coding agent. " * 100, **_CACHE_MARK}]
        request = {"model": "any", "messages": [*earlier, marked], "system": system, "tools": _TOOLS, "stream": True}
        return json.dumps(request, separators=(",", ":"), ensure_ascii=False).encode()

    def take_turn(self, connection: HTTPSConnection) -> float:
        """Gives the seconds until the first byte of the reply's body."""
        body = self.next_body()
        started = time.perf_counter()
        connection.request("POST", PATH, body, HEADERS)
        response = connection.getresponse()
        reply = response.read(1)
        waited = time.perf_counter() - started
        reply += response.read()
        if response.status != 200 or b"message_stop" not in reply or b"egressguard" in reply:
            sys.exit(f"the turn failed with status {response.status}: {reply[-500:]!r}")
        [self._call_id] = re.findall(r"toolu_\w+", reply.decode())
        return waited

    def _add_step(self) -> None:
        step = self._steps = self._steps + 1
        path = f"src/{self.name}/module_{step}.py"
        id, self._call_id = self._call_id or f"toolu_{secrets.token_hex(12)}", ""
        name, value = [("Read", path), ("Bash", f"cat {path}"), ("Grep", f"def parse_{step}")][step % 3]
        call = {"type": "tool_use", "id": id, "name": name, "input": {_ARGUMENTS[name]: value}}
        text = _source()[step * _RESULT_CHARACTERS : (step + 1) * _RESULT_CHARACTERS]
        self._messages += [
            {"role": "assistant", "content": [{"type": "text", "text": f"Next I will look at {path}."}, call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": f"{path}\n{text}"}]},
        ]


def _answer(handler: Handler) -> None:
    handler.server.requests.clear()
    call = replies.Call("Bash", {"command": f"pytest -q tests/test_{secrets.token_hex(4)}.py"})
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    for event in [*replies.sse(replies.anthropic_events([_TEXT, call])), b""]:
        time.sleep(_PAUSE_SECONDS)
        handler.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))


def _serve(ca: OriginCa, ports: "multiprocessing.Queue[int]") -> None:
    ports.put(Origin(ca, {PATH: _answer}).port)
    time.sleep(24 * 3600)


@contextmanager
def model(ca: OriginCa) -> Iterator[int]:
    """Gives its port. It has a process of its own, so that its pace does not depend on the client's."""
    ports: multiprocessing.Queue[int] = multiprocessing.Queue()
    process = multiprocessing.Process(target=_serve, args=(ca, ports), daemon=True)
    process.start()
    try:
        yield ports.get()
    finally:
        process.terminate()
