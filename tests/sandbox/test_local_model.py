"""A model on the host's own machine, such as Ollama, behind `host_ports`."""

import json
import socket

import pytest

from tests.support import replies
from tests.support.origin import Origin
from tests.support.tokens import fake

CLIENT = """
import http.client, json, sys
connection = http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]))
def post(path, document):
    connection.request("POST", path, json.dumps(document), {"Content-Type": "application/json"})
    return connection.getresponse().read().decode()
text = f"Use {sys.argv[3]}"
prompt = {"model": "m", "messages": [{"role": "user", "content": text}]}
print(json.dumps([post("/notes", text), post("/v1/messages", prompt), post("/api/show", {})]))
"""


@pytest.mark.parametrize("host", ["localhost", pytest.param("127.0.0.1", marks=pytest.mark.slow)])
def test_a_local_model_is_judged_and_redacted_on_a_connection_that_began_unread(run, host):
    token, call = fake("github_token"), replies.Call("Bash", {"command": "git reset --hard"})
    reply = json.dumps(replies.anthropic_message([call])).encode()
    routes = {"/v1/messages": lambda handler: handler.reply(reply, headers={"Content-Type": "application/json"})}
    with Origin(routes=routes) as ollama, socket.socket() as parent:
        parent.bind(("127.0.0.1", 0))  # it refuses, so the model is reached only if the parent is left out
        keys = {"sandbox": {"host_ports": [ollama.port]}, "models": {"tool_calls": "enforce"}}
        run.set_policy(
            **keys, allowed_domains=["docs.example"], private_hosts=[], rules=[{"action": "allow", "tool": "shell"}]
        )
        options = ["--upstream-proxy", f"127.0.0.1:{parent.getsockname()[1]}"]
        noted, answered, shown = run.python(CLIENT, host, ollama.port, token, options=options)
    assert (noted, shown) == ("ok", "ok") and "risky_command" in answered
    assert [token.encode() in request.body for request in ollama.requests] == [True, False, False]
    assert [item["action"] for item in run.decisions()] == ["redact", "review", "allow"]
