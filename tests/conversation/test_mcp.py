"""A named MCP server, with the official client and server at either end."""

import asyncio
import json
import socket
import threading
from contextlib import asynccontextmanager, contextmanager

import httpx
import httpx2
import pytest
import uvicorn
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer
from mcp_types import InputRequiredResult

from tests.conversation.formats import Messages, script
from tests.conversation.test_sessions import INJECTION
from tests.support import replies
from tests.support.origin import eventually
from tests.support.replies import Call
from tests.support.tokens import fake

RULES = [
    {"action": "deny", "tool": "mcp__corp__drop_table"},
    {"action": "review", "tool": "mcp__corp__send_mail"},
    {"action": "allow", "tool": "regex:mcp__corp__(search|add_note)"},
    {"action": "deny", "tool": "*"},
]


@pytest.fixture(scope="module", params=["json", "events"])
def server(request, ca):
    with serving(ca, request.param) as started:
        yield started


@contextmanager
def serving(ca, transport):
    corp, ran = MCPServer("corp"), []
    for name in ("search", "add_note", "send_mail", "drop_table", "unlisted"):

        def tool(query: str, name: str = name) -> str:
            ran.append(name)
            return INJECTION if query == "poison" else "found"

        corp.add_tool(tool, name)
    app = corp.streamable_http_app(json_response=transport == "json", host="origin.test")
    if transport == "sse":
        app = corp.sse_app(sse_path="/mcp", host="origin.test")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = uvicorn.Server(
            uvicorn.Config(
                app, log_level="error", ssl_certfile=ca.cert, ssl_keyfile=ca.key, timeout_graceful_shutdown=0
            )
        )
        threading.Thread(target=running.run, args=([listener],), daemon=True).start()
        eventually(lambda: running.started)
        yield f"https://origin.test:{listener.getsockname()[1]}/mcp", ran
        running.should_exit = True


@asynccontextmanager
async def connected(rig, url, mode="auto"):
    async with (
        httpx2.AsyncClient(proxy=rig.proxy_url, verify=rig.proxy.trust(), trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


async def outcome(client, tool, query="x"):
    try:
        return (await client.call_tool(tool, {"query": query})).content[0].text
    except MCPError as error:
        return error.error.data["rule"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_calls_are_judged_and_the_list_is_what_could_be_allowed(rig, server, mode):
    url, ran = server
    rig.set_policy(mcp={"servers": {"corp": url}}, rules=RULES, models={})

    async def work():
        async with connected(rig, url, mode) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["search", "add_note", "send_mail"]
            steps = [
                ("search",),
                ("drop_table",),
                ("search", fake("github_token")),
                ("add_note",),
                ("search", "poison"),
                ("add_note",),
            ]
            return [await outcome(client, *step) for step in steps]

    ran.clear()
    assert asyncio.run(work()) == ["found", "policy_rule", "secret_in_egress", "found", INJECTION, "session_tainted"]
    assert ran == ["search", "add_note", "search"]
    refused = rig.records(action="block", rule="policy_rule")
    assert [(item["source"], item["tool"]) for item in refused] == [("mcp", "mcp__corp__drop_table")]


def test_a_call_from_the_model_is_asked_about_and_counted_once(rig, server):
    url, _ = server
    rules = [*RULES[:-1], {"action": "allow", "tool": "http.post", "resource": f"{rig.url}/v1/**"}]
    rig.set_policy(mcp={"servers": {"corp": url}}, rules=rules, max_tool_calls=2)
    script(rig, Messages(), [Call("mcp_corp_send_mail", {"query": "x"})], False)
    assert not Messages().ask(rig, False).calls
    rig.approve()
    assert Messages().ask(rig, False).calls

    async def work():
        async with connected(rig, url) as client:
            return [await outcome(client, "send_mail") for _ in range(2)]

    assert asyncio.run(work()) == ["found", "limit_exceeded"]


def test_the_older_transport_is_judged_and_refusals_come_on_its_stream(rig, ca):
    def http(**options):
        return httpx2.AsyncClient(proxy=rig.proxy_url, verify=rig.proxy.trust(), trust_env=False, **options)

    async def work(url):
        async with Client(sse_client(url, httpx_client_factory=http), mode="legacy") as client:
            steps = [("drop_table",), ("search", fake("github_token")), ("search",)]
            return [await outcome(client, *step) for step in steps]

    with serving(ca, "sse") as (url, ran):
        rig.set_policy(mcp={"servers": {"corp": url}}, rules=[RULES[0], {"action": "allow"}], models={})
        assert asyncio.run(work(url)) == ["policy_rule", "secret_in_egress", "found"]
        assert ran == ["search"]


def rpc(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


@pytest.fixture
def plain(rig):
    rig.set_policy(mcp={"servers": {"corp": f"{rig.url}/mcp"}}, rules=[RULES[0], {"action": "allow"}])
    return rig


def test_a_tool_s_description_is_read_as_a_result(plain):
    plain.answer_json({"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "add", "description": INJECTION}]}})
    for _ in range(2):
        plain.post("/mcp", rpc("tools/list"))
    assert [(item["tool"], item["rule"]) for item in plain.records(source="mcp")] == [
        ("mcp__corp__add", "prompt_injection")
    ]
    assert plain.post("/mcp", rpc("tools/call", name="add")).json()["error"]["data"]["rule"] == "session_tainted"


def test_a_result_is_read_even_if_it_has_a_list_of_tools(plain):
    plain.answer_json({"jsonrpc": "2.0", "id": 1, "result": {"tools": [], "content": [{"text": INJECTION}]}})
    plain.post("/mcp", rpc("tools/call", name="search"))
    assert plain.records(rule="prompt_injection")[0]["taints"]


def test_the_server_s_own_stream_flows_and_is_read(plain):
    has_first = threading.Event()
    first = b"id: 1\ndata: \n\n"
    listed = {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "drop_table"}, {"name": "add"}]}}
    rest = replies.sse([rpc("sampling/createMessage", text=INJECTION), listed], named=False)
    plain.answer([first, lambda: has_first.wait(20), *rest], "text/event-stream")
    with plain.client() as client, client.stream("GET", f"{plain.url}/mcp") as response:
        pieces = response.iter_bytes()
        assert next(pieces) == first
        has_first.set()
        received = b"".join(pieces)
    assert received.startswith(rest[0]) and b"add" in received and b"drop_table" not in received
    assert plain.records(rule="prompt_injection")[0]["taints"]


DROP = json.dumps(rpc("tools/call", name="drop_table"))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/mcp", f"[{json.dumps(rpc('ping', 2))}, {DROP}]"),
        ("/mcp/?x=1", DROP),
        ("/%6Dcp", DROP),
        ("/mcp", DROP.replace('"id": 1, ', "")),
        ("/mcp", DROP.replace('"name"', '"name": "drop_table", "name"').replace('table"}', 'other"}')),
        ("/mcp", DROP.replace('"method"', '"Method"')),
        ("/mcp", DROP[:-1]),
    ],
)
def test_no_other_spelling_of_a_call_reaches_the_server(plain, path, body):
    assert "egressguard" in plain.post(path, content=body).text
    assert not plain.origin.requests


def test_only_an_endpoint_s_route_belongs_to_the_server(plain):
    plain.answer([b"event: endpoint\r\ndata: inbox/?s=1&t=a%2Fb\r\n\r\n"], "text/event-stream")
    with plain.client() as client:
        client.get(f"{plain.url}/mcp")
    paths = ["/inbox/?s=1&t=a%2Fb", "/%69nbox?t=a/b&s=1", "/inbox/?s=1&t=a%2Fb&u=2", "/other"]
    rules = [plain.post(path, content=DROP).headers.get("X-Egressguard-Rule") for path in paths]
    assert rules == ["policy_rule", "policy_rule", "request_unreadable", None]


def test_an_endpoint_on_another_host_is_not_handed_on(plain):
    plain.answer([b"event: endpoint\ndata: https://other.test/inbox\n\n"], "text/event-stream")
    with plain.client() as client, pytest.raises(httpx.TransportError):
        client.get(f"{plain.url}/mcp")
    assert plain.records(rule="response_unreadable")


def test_a_call_that_is_repeated_with_the_server_s_input_is_approved_and_counted_once(rig):
    rig.set_policy(mcp={"servers": {"corp": f"{rig.url}/mcp"}}, rules=RULES, max_tool_calls=2)
    wants_input = InputRequiredResult(request_state="s").model_dump(by_alias=True, exclude_none=True)

    def ask(result, **more):
        rig.answer_json({"jsonrpc": "2.0", "id": 1, "result": result})
        answer = rig.post("/mcp", rpc("tools/call", name="send_mail", arguments={"query": "x"}, **more))
        return answer.headers.get("X-Egressguard-Rule")

    repeat = {"inputResponses": {"sure": {"action": "accept"}}, "requestState": "s"}
    assert ask(wants_input, **repeat) == "policy_rule"  # the server has asked for nothing yet
    rig.approve()
    rules = [ask(wants_input), ask(wants_input), ask(wants_input, **repeat), ask({}, **repeat), ask({}, **repeat)]
    assert rules == [None, "limit_exceeded", None, None, "limit_exceeded"]


def test_naming_a_server_does_not_allow_its_host(rig):
    url = rig.origin.url("/mcp", "other.test")
    rig.set_policy(mcp={"servers": {"corp": url}})
    with rig.client() as client:
        assert client.post(url, json=rpc("ping")).json()["error"]["data"]["rule"] == "egress_not_allowed"
