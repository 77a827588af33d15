"""A request to a model, and the calls in its reply."""

from collections.abc import Awaitable

from egressguard.conversation.request import Conversation, unread_route
from egressguard.conversation.turn import Turn
from egressguard.conversation.websocket import ModelSocket
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter, Inspector
from egressguard.protocols.http import Body, Fields, ResponseHead
from egressguard.protocols.models import Route, route_at
from egressguard.protocols.models.responses import Responses
from egressguard.protocols.prompts import is_model_route, is_surely_model_route
from egressguard.protocols.providers import provider_at
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck


def inspect(gate: Gate, call: Call) -> Inspector | None:
    url, method = call.request.url, call.request.method.upper()
    if method in ("CONNECT", "OPTIONS", "HEAD", "DELETE"):
        return None
    route = route_at(url.path)
    is_named = provider_at(url.host) or call.check.ruleset.is_model_host(url.host, url.port)
    if call.request.is_websocket and route.format is Responses and (is_named or url.path.endswith("/responses")):
        return ModelSocket(gate, call, route)
    if not (is_named or is_surely_model_route(url.path)):
        if is_model_route(url.path):
            return _Possible(gate, call, route)
        return None
    if call.request.is_websocket and route.has_calls:
        route = Route(is_unread=True)
    if route.is_unread:
        call.check.seen += unread_route(call)
    if route.format or call.enforced.policy.models.tool_calls != "ignore":
        return _Request(gate, call, route)
    return None


class _Request(Conversation):
    _turn: Turn | None = None

    async def sending(self, body: bytes) -> bytes:
        self._turn, body = await self._begin(self._call, body)
        return body

    def response(self, head: ResponseHead, onward: Body) -> Body:
        if self._turn is None or not (head.has_body and 200 <= head.status < 300):
            return onward
        if self._call.enforced.policy.limits.has_budget:
            onward = _Charging(onward, self._turn)
        return self._turn.read(onward, head)

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields] | None:
        if self._turn and self._turn.reply_filter:
            return self._turn.reply_filter.last_words(status, code, message)
        return None

    def finished(self, error: str | None) -> None:
        if self._turn and self._turn.reply_filter:
            self._turn.break_off()


class _Possible(_Request):
    """On a host that is not known as a model's, it counts only if its body is a prompt."""

    def __init__(self, gate: Gate, call: Call, route: Route) -> None:
        super().__init__(gate, call, route)
        # With no format to read the reply, it is refused only if it declares tools.
        self._route, self._if_a_prompt = Route(), route._replace(is_unread=False)

    def check(self, check: RequestCheck, content: Content) -> None:
        if content.is_prompt:
            self._route = self._if_a_prompt
            super().check(check, content)


class _Charging(Filter):
    def __init__(self, onward: Body, turn: Turn) -> None:
        super().__init__(onward)
        self._turn = turn

    def write(self, data: bytes) -> Awaitable[None]:
        if self._turn.reply.has_ended and b"[DONE]" in data:  # a client may leave as soon as it has this
            return self._charge_and_write(data)
        return self.onward.write(data)

    async def _charge_and_write(self, data: bytes) -> None:
        await self._turn.charge_by_size()
        await self.onward.write(data)

    async def end(self, trailers: Fields) -> None:
        await self._turn.charge_by_size()
        await self.onward.end(trailers)
