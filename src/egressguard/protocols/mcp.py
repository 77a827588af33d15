"""The Model Context Protocol's JSON-RPC messages, as streamable HTTP carries them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from egressguard.content.errors import TooLarge, Unreadable
from egressguard.protocols.events import Event, load_unambiguous
from egressguard.protocols.models.prompt import Result
from egressguard.protocols.replies import Reply

MAX_MESSAGES = 100  # in a batch
REFUSED = -32010  # in the range that JSON-RPC leaves to servers, and taken by no SDK


class RpcMessage(NamedTuple):
    id: Any  # None for a notification or a response
    tool: str | None = None
    arguments: Any = None


class Batch(NamedTuple):
    requests: list[RpcMessage]
    is_list: bool

    def refusal(self, message: str, data: Any = None) -> Any:
        """The answer to every request in it. None if it has none that is owed an answer."""
        error = {"code": REFUSED, "message": message, "data": data}
        answers = [{"jsonrpc": "2.0", "id": item.id, "error": error} for item in self.requests if item.id is not None]
        return answers if self.is_list and answers else next(iter(answers), None)


def read_batch(body: bytes) -> Batch:
    document = load_unambiguous(body, "the MCP message")
    messages = document if isinstance(document, list) else [document]
    if len(messages) > MAX_MESSAGES:
        raise TooLarge(f"the MCP batch has more than {MAX_MESSAGES} messages")
    return Batch(list(map(_request, messages)), isinstance(document, list))


def _request(message: Any) -> RpcMessage:
    params = message.get("params") if isinstance(message, dict) else None
    names = [*message, *(params if isinstance(params, dict) else ())] if isinstance(message, dict) else None
    # Go's JSON takes a field's name in any case.
    if names is None or any(name != name.casefold() in ("method", "params", "name", "arguments") for name in names):
        raise Unreadable("the MCP message is not JSON-RPC")
    id = message.get("id") if "method" in message else None
    if str(message.get("method")).strip().lower() != "tools/call":
        return RpcMessage(id)
    if not isinstance(params, dict) or not isinstance(params.get("name"), str):
        raise Unreadable("a tools/call names no tool")
    return RpcMessage(id, params["name"], params.get("arguments") or {})


class ServerMessages(Reply):
    """All that a server says reaches the model, so all of it is read as a tool's result."""

    def __init__(
        self, asked: Batch, is_listed: Callable[[str], bool], read: Callable[[Sequence[Result]], Awaitable[None]]
    ) -> None:
        self._asked, self._is_listed, self._read = asked, is_listed, read

    async def whole(self, document: Any) -> bool:
        changes = [await self._message(item) for item in (document if isinstance(document, list) else [document])]
        return any(changes)

    async def take(self, event: Event) -> list[Event]:
        return [event.changed() if event.data is not None and await self.whole(event.data) else event]

    def error(self, status: int, code: str, message: str) -> Event | None:
        answer = self._asked.refusal(message)
        return Event(answer, "message") if answer else None

    async def _message(self, message: Any) -> bool:
        result, is_changed = message.get("result"), False
        if isinstance(result, dict) and isinstance(tools := result.get("tools"), list):
            result["tools"] = [tool for tool in tools if self._is_listed(tool["name"])]
            await self._read([Result("", tool["name"], tool) for tool in result["tools"]])
            result, is_changed = {**result, "tools": None}, len(result["tools"]) < len(tools)
        said = result or message.get("error") or ("id" in message and message.get("params"))
        if said:
            tool = next((item.tool for item in self._asked.requests if item.id == message.get("id")), None)
            await self._read([Result("", tool or "(server)", said)])
        return is_changed
