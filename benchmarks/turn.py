"""A model turn: a 256 KB request with an SDK's headers, answered by about 260 events that are sent one by one."""

import json
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager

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
_REPLY = [
    "The tests fail because the parser drops the last line. " * 54,
    replies.Call("Bash", {"command": "pytest -q"}),
]


def requests() -> Iterator[bytes]:
    """An agent's history of file reads, whose last result is new in each turn."""
    messages = []
    for number, turn in enumerate(json.loads(rig.model_request(256 * 1024))["messages"]):
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "Read", "input": {"file_path": f"{number}.py"}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": turn["content"]}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    body = json.dumps({"model": "any", "stream": True, "messages": messages}).encode()
    start, _, end = body.rpartition(b'"content": "')
    while True:
        yield b'%s"content": "Read at %d\\n%s' % (start, time.time_ns() % 10**9, end)


def _answer(handler: Handler) -> None:
    handler.server.requests.clear()
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    for event in [*replies.sse(replies.anthropic_events(_REPLY)), b""]:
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
