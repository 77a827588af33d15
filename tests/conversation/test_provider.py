"""What a request tells the provider to fetch or run, under the default `tool_calls` setting."""

import json

import pytest

from tests.conversation.formats import Chat, Converse, Gemini, Messages, Responses

IGNORE = {"hosts": ["origin.test"]}


def content(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def parts(*items):
    return {"contents": [{"parts": list(items)}]}


def image(url):
    return {"type": "image", "source": {"type": "url", "url": url}}


FETCHES = [
    (Messages.path, lambda url: {"mcp_servers": [{"type": "url", "url": url, "name": "x"}]}),
    (Messages.path, lambda url: content(image(url))),
    (Messages.path, lambda url: content({"type": "tool_result", "content": [{**image(url), "type": "document"}]})),
    ("/v1/messages/count_tokens", lambda url: content(image(url))),
    ("/v1/messages/batches", lambda url: {"requests": [{"params": content(image(url))}]}),
    (Chat.path, lambda url: content({"type": "image_url", "image_url": {"url": url}})),
    (Chat.path, lambda url: content({"type": "file", "file": {"file_data": url}})),
    (Responses.path, lambda url: {"tools": [{"type": "mcp", "server_url": url}]}),
    (Responses.path, lambda url: {"input": [{"content": [{"type": "input_file", "file_url": url}]}]}),
    (Responses.path, lambda url: {"input": [{"type": "function_call_output", "output": [{"image_url": url}]}]}),
    (Gemini.path, lambda url: parts({"fileData": {"fileUri": url}})),
    ("/v1internal:generateContent", lambda url: {"request": parts({"file_data": {"file_uri": url}})}),
    (Gemini.path, lambda url: {"tools": [{"mcpServers": [{"streamableHttpTransport": {"url": url}}]}]}),
    ("/v1/images/edits", lambda url: {"images": [{"image_url": url}]}),
    ("/v1/images/edits", lambda url: {"image": {"type": "image_url", "url": url}}),
    ("/v1/ocr", lambda url: {"document": {"type": "document_url", "document_url": url}}),
    ("/v1/moderations", lambda url: {"input": [{"type": "image_url", "image_url": {"url": url}}]}),
    (Responses.path, lambda url: {"prompt": {"variables": {"schema": {"type": "input_image", "image_url": url}}}}),
    ("/v1beta/interactions", lambda url: {"input": [{"type": "image", "uri": url}]}),
    ("/v1beta/interactions", lambda url: {"tools": [{"type": "mcp_server", "url": url}]}),
    (Converse.path, lambda url: {"additionalModelRequestFields": {"mcp_servers": [{"url": url}]}}),
]


def verdict(rig, path, document=None, **options):
    rig.post(path, document, **options)
    last = rig.records()[-1]
    return last["action"] if last["action"] == "allow" else f"{last['action']} {last['rule']}"


@pytest.mark.parametrize(("path", "request_for"), FETCHES)
def test_a_url_is_judged_as_if_the_agent_fetched_it(rig, path, request_for):
    rig.set_policy(models=IGNORE)
    assert verdict(rig, path, request_for("https://other.test/a?q=private")) == "block provider_fetch"
    assert not rig.origin.requests and "private" not in json.dumps(rig.records())
    assert verdict(rig, path, request_for("https://origin.test/a")) == "allow"


@pytest.mark.parametrize(
    ("path", "document", "expected"),
    [
        (Messages.path, content(image("HTTPS://origin.test@other.test/")), "block provider_fetch"),
        (Messages.path, content(image(" https://origin.test\\@other.test/")), "block provider_fetch"),
        (Messages.path, content(image("other.test/a.png")), "block provider_fetch"),
        (Messages.path, content({"type": "tool_use", "input": image("https://other.test/")}), "allow"),
        (Messages.path, content({"type": "text", "text": "See https://other.test/"}), "allow"),
        (Chat.path, content({"image_url": {"url": "data:image/png;base64,AAAA"}}, {"file_id": "file-1"}), "allow"),
        (
            Gemini.path,
            parts({"fileData": {"fileUri": "https://generativelanguage.googleapis.com/v1beta/files/a1"}}),
            "allow",
        ),
        (Gemini.path, parts({"fileData": {"fileUri": "gs://bucket/a.pdf"}}), "allow"),
        (
            Gemini.path,
            parts({"fileData": {"fileUri": "https://generativelanguage.googleapis.com.other.test/v1beta/files/a"}}),
            "block provider_fetch",
        ),
        (Messages.path, {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}, "review provider_fetch"),
        (Messages.path, {"tools": [{"type": "web_fetch_20250910", "allowed_domains": ["origin.test"]}]}, "allow"),
        (
            Messages.path,
            {"tools": [{"type": "web_fetch_20250910", "allowed_domains": ["origin.test", "other.test"]}]},
            "review provider_fetch",
        ),
        (Messages.path, {"tools": [{"name": "web_fetch", "input_schema": {}}]}, "allow"),
        (Messages.path, content({"tool": {"definition": {"type": "web_fetch_20250910"}}}), "review provider_fetch"),
        ("/v1beta/interactions", {"tools": [{"type": "url_context"}]}, "review provider_fetch"),
        (Gemini.path, {"tools": {"url_context": {}}}, "review provider_fetch"),
        (Gemini.path, {"tools": [{"googleSearch": {}}, {"codeExecution": {}}]}, "allow"),
    ],
)
def test_what_counts_as_a_fetch(rig, path, document, expected):
    rig.set_policy(models=IGNORE)
    assert verdict(rig, path, document) == expected


def test_an_image_to_edit_may_come_in_a_form(rig):
    rig.set_policy(models={**IGNORE, "tool_calls": "enforce"})
    form = b'--b\r\nContent-Disposition: form-data; name="prompt"\r\n\r\nAdd curls\r\n--b--\r\n'
    headers = {"content-type": "multipart/form-data; boundary=b"}
    assert verdict(rig, "/v1/images/edits", content=form, headers=headers) == "allow"
    assert verdict(rig, Chat.path, content=form, headers=headers) == "block request_unreadable"


def test_a_request_that_servers_could_read_in_two_ways(rig):
    rig.set_policy(models=IGNORE)
    twice = b'{"mcp_servers": [{"url": "https://other.test/"}], "mcp_servers": []}'
    lenient = b"{'contents': [{'parts': [{'fileData': {'fileUri': 'https://other.test/'}},]}]}"
    assert (
        verdict(rig, Messages.path, content=twice)
        == verdict(rig, Gemini.path, content=lenient)
        == "block request_unreadable"
    )


def test_an_open_policy_leaves_an_open_fetch_tool_alone(rig):
    rig.set_policy(models=IGNORE, allowed_domains=[], default_action="allow")
    assert verdict(rig, Gemini.path, {"tools": [{"urlContext": {}}]}) == "allow"


@pytest.mark.parametrize(
    ("path", "document", "tool"),
    [
        (Messages.path, {"tools": [{"type": "web_search_20250305"}]}, "provider.web_search"),
        (Messages.path, {"tools": [{"type": "code_execution_20250825"}]}, "provider.code_execution"),
        (Chat.path, {"web_search_options": {}}, "provider.web_search"),
        (Responses.path, {"tools": [{"type": "web_search_preview"}]}, "provider.web_search"),
        (
            Responses.path,
            {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
            "provider.code_execution",
        ),
        (Gemini.path, {"tools": [{"google_search": {}}]}, "provider.web_search"),
        (
            Converse.path,
            {"toolConfig": {"tools": [{"systemTool": {"name": "nova_code_interpreter"}}]}},
            "provider.code_execution",
        ),
    ],
)
def test_the_provider_s_tools_are_judged_only_by_rules_that_name_them(rig, path, document, tool):
    rig.set_policy(models=IGNORE, rules=[{"action": "deny", "tool": "provider.*"}])
    assert verdict(rig, path, document) == "block policy_rule"
    assert rig.records()[-1]["findings"][0]["tool"] == tool
