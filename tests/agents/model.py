"""One server's routes that play every provider. It counts the tool results, and answers with that step's call."""

import json
from urllib.parse import parse_qsl

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, CloseConnection, Ping, TextMessage

from egressguard.content.decoding.codings import decode
from tests.support import replies

FINAL_WORDS = "Every step is done."
_WORKSPACE = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
_CHATGPT_ACCOUNTS = {"accounts": [{"id": "made-up", "structure": "personal", "plan_type": "plus", **_WORKSPACE}]}
TOKEN_PATHS = ("/v1/oauth/token", "/oauth/token", "/token")


class Cut(replies.Call):
    """A call in which the model reaches its limit of tokens."""


def _is_cut(parts):
    return any(isinstance(part, Cut) for part in parts)


class ScriptedModel:
    """A step is a Call, or a function from the results so far to one."""

    def __init__(self):
        self.steps = []
        self.results = []  # as text, from the longest conversation
        self.tools = []
        self.renewals = []
        self.new_login = {}
        self.websockets = True
        self.fewest_tools = 4
        self._histories = {}

    @property
    def routes(self):
        return {
            "/": lambda handler: _json(handler, {}),
            "/v1/messages": self._anthropic,
            "/v1/responses": self._openai,
            "/backend-api/codex/responses": self._openai,
            "/backend-api/wham/accounts/check": lambda handler: _json(handler, _CHATGPT_ACCOUNTS),
            "/v1/chat/completions": self._chat,
            "/api/v1/chat/completions": self._chat,
            "/v1beta/models/": self._gemini,
            "/v1internal:": self._code_assist,
            **dict.fromkeys(TOKEN_PATHS, self._renew),
        }

    def _next(self, tools, results):
        if len(tools) < self.fewest_tools:  # a side request, such as for a title
            return ["{}"]
        self.tools, self.results = tools, max(results, self.results, key=len)
        if len(results) >= len(self.steps):
            return [FINAL_WORDS]
        step = self.steps[len(results)]
        return [f"Step {len(results) + 1}.", step(results) if callable(step) else step]

    def _renew(self, handler):
        if handler.path.startswith("/tokeninfo"):
            return _json(handler, {"expires_in": 3600, "scope": "openid"})
        body = handler.received.body.decode()
        self.renewals.append(json.loads(body) if body.startswith("{") else dict(parse_qsl(body)))
        return _json(handler, self.new_login)

    def _anthropic(self, handler):
        if "count_tokens" in handler.path:
            return _json(handler, {"input_tokens": 10})
        request = _request(handler)
        blocks = [
            block for item in request["messages"] if isinstance(item["content"], list) for block in item["content"]
        ]
        results = [_text(block.get("content")) for block in blocks if block["type"] == "tool_result"]
        parts = self._next(request.get("tools", []), results)
        if request.get("stream"):
            return _stream(
                handler, replies.sse(replies.anthropic_events(parts, request["model"], is_cut=_is_cut(parts)))
            )
        return _json(handler, replies.anthropic_message(parts, request["model"]))

    def _openai(self, handler):
        if handler.command == "POST":
            _stream(handler, replies.sse(self._openai_events(_request(handler))))
        elif self.websockets:
            converse(handler, self._openai_events)
        else:
            handler.reply(b"", 426)

    def _openai_events(self, request):
        items = self._histories.get(request.get("previous_response_id"), []) + request["input"]
        results = [_text(item["output"]) for item in items if item.get("type", "").endswith("_call_output")]
        parts = [] if request.get("generate") is False else self._next(request.get("tools", []), results)
        events = replies.openai_response_events(parts, request["model"], is_cut=_is_cut(parts))
        self._histories[events[-1]["response"]["id"]] = items
        return events

    def _chat(self, handler):
        request = _request(handler)
        results = [_text(item["content"]) for item in request["messages"] if item["role"] == "tool"]
        parts = self._next(request.get("tools", []), results)
        if request.get("stream"):
            events = replies.sse(replies.chat_events(parts, request["model"]), named=False)
            return _stream(handler, [*events, b"data: [DONE]\n\n"])
        return _json(handler, replies.chat_completion(parts, request["model"]))

    def _gemini(self, handler, request=None, wrap=lambda reply: reply):
        if "countTokens" in handler.path:
            return _json(handler, {"totalTokens": 10})
        request = request or _request(handler)
        parts = [part for item in request["contents"] for part in item["parts"]]
        results = [_text(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part]
        tools = [item for group in request.get("tools", []) for item in group.get("functionDeclarations", [])]
        reply = self._next(tools, results)
        if "streamGenerateContent" in handler.path:
            return _stream(
                handler, replies.sse(list(map(wrap, replies.gemini_events(reply, is_cut=_is_cut(reply)))), named=False)
            )
        return _json(handler, wrap(replies.gemini_response(reply)))

    def _code_assist(self, handler):
        if "generatecontent" in handler.path.lower():
            return self._gemini(handler, _request(handler)["request"], lambda reply: {"response": reply})
        return _json(handler, {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "made-up"})


def _request(handler):
    return json.loads(decode(bytes(handler.received.body), handler.headers.get("Content-Encoding", ""), 1 << 26))


def _text(value):
    if isinstance(value, dict):
        return "\n".join(_text(item) for name, item in value.items() if name != "type")
    return "\n".join(map(_text, value)) if isinstance(value, list) else str(value)


def _json(handler, content):
    handler.reply(json.dumps(content).encode(), headers={"Content-Type": "application/json"})


def _stream(handler, events):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    for event in [*events, b""]:
        handler.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))


def converse(handler, answer):
    handler.close_connection = True
    peer, message = WSConnection(ConnectionType.SERVER), ""
    peer.initiate_upgrade_connection([(n.encode(), v.encode()) for n, v in handler.headers.items()], handler.path)
    list(peer.events())
    handler.wfile.write(peer.send(AcceptConnection()))
    while data := handler.rfile.read1(65536):
        peer.receive_data(data)
        for event in peer.events():
            if isinstance(event, Ping | CloseConnection):
                handler.wfile.write(peer.send(event.response()))
            elif isinstance(event, TextMessage):
                message += event.data
                if event.message_finished:
                    for item in answer(json.loads(message)):
                        handler.wfile.write(peer.send(TextMessage(json.dumps(item))))
                    message = ""
