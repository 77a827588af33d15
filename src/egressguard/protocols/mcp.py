"""The Model Context Protocol's JSON-RPC messages, as streamable HTTP and the older SSE transport carry them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from egressguard.content.errors import TooLarge, Unreadable
from egressguard.protocols.events import Event, Reply, as_list, load_unambiguous
from egressguard.protocols.models.prompt import Result

MAX_MESSAGES = 100  # in a batch
REFUSED = -32010  # in the range that JSON-RPC leaves to servers, and taken by no SDK
_JUDGED_FIELDS = ("method", "params", "name", "arguments")


class RpcMessage(NamedTuple):
    id: Any  # None for a notification or a response
    tool: str | None = None
    arguments: Any = None
    is_repeat: bool = False  # of a call for which the server wanted more input


class Batch(NamedTuple):
    requests: list[RpcMessage]
    is_list: bool

    def refusal(self, message: str, data: Any = None) -> Any:
        """The answer to every request in it. None if it has none that is owed an answer."""
        error = {"code": REFUSED, "message": message, "data": data}
        answers = [{"jsonrpc": "2.0", "id": item.id, "error": error} for item in self.requests if item.id is not None]
        if not answers:
            return None
        if self.is_list:
            return answers
        return answers[0]


def read_batch(body: bytes) -> Batch:
    document = load_unambiguous(body, "the MCP message")
    messages = as_list(document)
    if len(messages) > MAX_MESSAGES:
        raise TooLarge(f"the MCP batch has more than {MAX_MESSAGES} messages")
    return Batch(list(map(_request, messages)), isinstance(document, list))


def _request(message: Any) -> RpcMessage:
    if not isinstance(message, dict):
        raise Unreadable("the MCP message is not JSON-RPC")
    params = message.get("params")
    if not isinstance(params, dict):
        params = {}
    for name in [*message, *params]:
        if name.casefold() in _JUDGED_FIELDS and name not in _JUDGED_FIELDS:  # Go's JSON takes a name in any case
            raise Unreadable("the MCP message is not JSON-RPC")
    if "method" not in message:
        return RpcMessage(None)
    id = message.get("id")
    if str(message.get("method")).strip().lower() != "tools/call":
        return RpcMessage(id)
    if not isinstance(params.get("name"), str):
        raise Unreadable("a tools/call names no tool")
    is_repeat = "inputResponses" in params or "requestState" in params
    return RpcMessage(id, params["name"], params.get("arguments") or {}, is_repeat)


class Listener(Protocol):
    """What needs to know of a server's messages before the client has them."""

    def is_listed(self, tool: str) -> bool: ...
    async def read(self, results: Sequence[Result]) -> None: ...

    async def expect_repeat(self, call: RpcMessage) -> None:
        """The server wants more input, and the client will make this call again with it."""

    async def open_endpoint(self, reference: str) -> None:
        """On the SSE transport, the client will post its messages to this URL, and get the answers here."""


class ServerMessages(Reply):
    """All that a server says reaches the model, so all of it is read as a tool's result."""

    def __init__(self, asked: Batch, listener: Listener) -> None:
        self._asked, self._listener = asked, listener

    async def whole(self, document: Any) -> bool:
        changes = [await self._message(item) for item in as_list(document)]
        return any(changes)

    async def take(self, event: Event) -> list[Event]:
        if event.name == "endpoint" and event.raw:
            lines = [line.removeprefix(b"data:") for line in event.raw.splitlines() if line.startswith(b"data:")]
            await self._listener.open_endpoint(b"".join(lines).strip().decode())
        elif event.data is not None and await self.whole(event.data):
            event.changed()
        return [event]

    def error(self, status: int, code: str, message: str) -> Event | None:
        if answer := self._asked.refusal(message):
            return Event(answer, "message")
        return None

    async def _message(self, message: Any) -> bool:
        result, is_changed = message.get("result"), False
        request = next((item for item in self._asked.requests if item.id == message.get("id")), RpcMessage(None))
        if isinstance(result, dict) and isinstance(tools := result.get("tools"), list):
            result["tools"] = [tool for tool in tools if self._listener.is_listed(tool["name"])]
            await self._listener.read([Result("", tool["name"], tool) for tool in result["tools"]])
            is_changed = len(result["tools"]) < len(tools)
            result = {**result, "tools": None}
        if request.tool and isinstance(result, dict) and result.get("resultType") == "input_required":
            await self._listener.expect_repeat(request)
        if said := result or message.get("error") or ("id" in message and message.get("params")):
            await self._listener.read([Result("", request.tool or "(server)", said)])
        return is_changed
