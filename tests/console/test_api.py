"""The JSON API of a running proxy."""

import json
from contextlib import closing

import pytest

from egressguard.sessions.taints import Taints
from egressguard.state.stores import open_store
from tests.console.rig import HOLD_DELETES
from tests.support.commands import egressguard
from tests.support.origin import eventually
from tests.support.proxy import POLICY, exchange
from tests.support.tokens import fake


@pytest.fixture
def set_policy(console):
    def change(policy):
        before = console.get("status")["policy"]
        console.write_policy(policy)
        eventually(lambda: (now := console.get("status")["policy"]) != before and now["agreed"])

    yield change
    change(HOLD_DELETES)


def test_an_approval_says_who_asks_for_what_and_why(console, hold, origin, session):
    secret = fake("github_token")
    hold(f"/keys?key={secret}", f"{session}~0123456789abcdef:", content=f"key {secret}")
    [approval] = eventually(lambda: console.pending(session))
    assert (approval["tool"], approval["tool_call"]) == ("http.delete", "0123456789abcdef")
    assert approval["destination"] == f"origin.test:{origin.port}"
    assert {finding["rule"] for finding in approval["findings"]} == {"policy_rule", "secret_in_egress"}
    assert approval["held_until"] == pytest.approx(approval["created"] + 60)
    assert "key [REDACTED:github_token" in approval["evidence"]
    assert secret not in str(approval)
    assert console.get("status")["pending_approvals"] == console.metric("pending_approvals") == 1


@pytest.mark.parametrize(("scope", "lasts"), [("once", False), ("session", True), (60, True)])
def test_an_approval_reaches_as_far_as_its_scope(console, hold, origin, session, scope, lasts):
    held = hold()
    [approval] = eventually(lambda: console.pending(session))
    path = f"approvals/{approval['id']}"
    assert console.api.post(path, json={"approve": True, "scope": scope}).json()["state"] == "approved"
    assert held.result().status_code == 200
    assert console.api.post(path, json={"approve": False}).status_code == 409
    assert console.records("approval", approval=approval["id"], scope=scope, by="console:127.0.0.1")
    again = hold()
    eventually(lambda: again.done() or console.pending(session))
    assert len(origin.requests) == 1 + lasts


def test_a_bad_answer_changes_nothing(console, hold, session):
    hold()
    [approval] = eventually(lambda: console.pending(session))
    path = f"approvals/{approval['id']}"
    scopes = ["0", "-1", "1.5", "true", "604801", '"forever"']
    bodies = ["", "[]", "{}", '{"approve": "no"}', '{"approve": true, "scop": 1}', "[" * 4000, b"\xff"]
    for body in bodies + [f'{{"approve": true, "scope": {scope}}}' for scope in scopes]:
        assert console.api.post(path, content=body).status_code == 400, body
    assert console.api.post(path, content=" " * 5000).status_code == 413
    assert console.api.post("approvals/%00é", json={"approve": True}).status_code == 409
    assert console.pending(session)


def test_decisions_are_filtered_and_paged(console, origin, session):
    with console.client(f"{session}:") as client:
        for path in ("/one", "/two"):
            client.get(origin.url(path))
        client.get(origin.url("/three", "other.test"))

    def paths(**filters):
        found = console.get("decisions", session=session, **filters)["decisions"]
        return [record["resource"].rpartition("/")[2] for record in found]

    assert paths() == ["three", "two", "one"]
    assert paths(action="block,review") == paths(host="OTHER.test") == paths(rule="egress_not_allowed") == ["three"]
    assert paths(q="/TWO") == ["two"]
    assert paths(since="2001-01-01", until="2999-01-01T00:00+02:00", source="proxy") == paths()
    assert paths(until="2001-01-01") == paths(since="2999-01-01") == paths(source="model,mcp") == []
    exported = console.api.get("export", params={"session": session, "action": "allow"}).text.splitlines()
    assert [json.loads(line)["resource"][-3:] for line in exported] == ["one", "two"]
    page = console.get("decisions", session=session, limit=2)
    assert (paths(before=page["older"]), paths(after=page["newest"])) == (["one"], [])
    assert console.get(f"decisions/{page['decisions'][1]['cursor']}")["completed"]["status"] == 200
    [seen] = [item for item in console.get("summary")["sessions"] if item["name"] == session]
    assert (seen["count"], seen["refused"]) == (3, 1)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("decisions?limit=501", "limit"),
        ("decisions?limit=x", "limit"),
        ("decisions?action=stop", "action"),
        ("decisions?sesion=a", "unknown parameter"),
        ("decisions?before=../x", "cursor"),
        ("decisions/x", "cursor"),
        ("summary?window=0", "window"),
        ("decisions?since=yesterday", "since"),
        ("decisions?source=hook", "source"),
        ("export?format=xls", "format"),
        ("approvals?answered=maybe", "answered"),
        ("completions?cursors=x", "cursor"),
        ("sessions", "session"),
    ],
)
def test_a_bad_query_names_its_cause(console, query, cause):
    response = console.api.get(query)
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_the_suggested_policy_lets_that_request_through_and_no_other(console, set_policy, origin, session):
    """other.test is unlisted, and also at a private address, which the refusal did not get as far as learning."""
    url = origin.url("/v1/items", "other.test")
    with console.client(f"{session}:") as client:
        id = client.get(url).headers["X-Egressguard-Decision"]
        suggestion = console.get(f"decisions/{id}")["suggestion"]
        assert "allowed_domains" in suggestion["explanation"]
        assert egressguard("suggest", f"Decision: {id}", "--state-dir", console.state).out == suggestion["diff"]
        set_policy(suggestion["policy"])
        answers = [client.get(url), client.get(origin.url()), client.post(url), client.get(f"{url}/more")]
    assert [answer.status_code for answer in answers] == [200, 200, 403, 403]
    assert "allows it" in console.get(f"decisions/{id}")["suggestion"]["obstacle"]


def test_a_failed_reload_shows_beside_the_policy_in_force(console, set_policy):
    before = console.get("policy")
    assert before["source"] == console.policy_file.read_text()
    set_policy("allowed_domain: [a.test]\n")
    after = console.get("policy")
    assert (after["hash"], after["source"]) == (before["hash"], before["source"])
    assert "unknown key 'allowed_domain'" in after["error"]
    assert console.metric("policy_reload_failed") == 1


@pytest.mark.parametrize("mode", ["enforce", "monitor"])
def test_no_policy_lets_an_agent_reach_the_console(console, set_policy, mode):
    port = console.address.rpartition(":")[2]
    hosts = ["127.0.0.1", "origin.test"]
    set_policy({"mode": mode, "allowed_domains": [f"{host}:{port}" for host in hosts], "private_hosts": hosts})
    for host in (*hosts, "127.1", "[::ffff:127.0.0.1]"):
        with console.connect() as peer:
            response = exchange(peer, f"GET http://{host}:{port}/ HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
            assert (response.status, response.headers["X-Egressguard-Rule"]) == (403, "egress_own_port"), host
    with console.tunnel(port, tls=False) as peer:
        response = exchange(peer, f"GET / HTTP/1.1\r\nHost: origin.test:{port}\r\n\r\n".encode())
        assert response.headers["X-Egressguard-Rule"] == "egress_own_port"


def test_revoking_a_label_refuses_that_name_and_no_other(console, origin):
    assert console.api.post("sessions/revoke", json={"session": ".."}).json()["revoked"]
    for name, status in (("..", 407), ("another-name", 200)):
        with console.client(f"{name}:") as client:
            assert client.get(origin.url()).status_code == status
    assert console.get("sessions", session="..").items() >= {"revoked": True, "identity": "label"}.items()
    assert console.records("session_revoked", session="..", by="console:127.0.0.1")


def test_the_command_shows_a_session_and_clears_its_taint(console, origin, session):
    def run(verb):
        return egressguard("sessions", verb, session, "--state-dir", console.state)

    with closing(open_store(None, console.state)) as store, console.client(f"{session}:") as client:
        Taints(store).add(session, "0123456789abcdef")
        client.get(origin.url())
    assert "label at 127.0.0.1, tainted by decision 0123456789abcdef" in run("show").out
    assert [run("clear-taint").code for _ in range(2)] == [0, 2]
    assert console.api.post("sessions/clear-taint", json={"session": session}).status_code == 409
    assert [event["event"] for event in console.get("sessions", session=session)["events"]] == ["taint_cleared"]


def test_a_suggestion_changes_the_file_and_leaves_its_base_standing(console, set_policy, origin, session):
    base = {**POLICY, "rules": [{"action": "deny", "tool": "http.put"}]}
    console.policy_file.with_name("base.yaml").write_text(json.dumps(base))
    set_policy("name: team\nextends: [base.yaml]\n")
    with console.client(f"{session}:") as client:
        refusals = [client.get(origin.url("/x", "other.test")), client.put(origin.url())]
    added, denied = (
        console.get(f"decisions/{item.headers['X-Egressguard-Decision']}")["suggestion"] for item in refusals
    )
    assert added["policy"].startswith("name: team\nextends: [base.yaml]\nallowed_domains:")
    assert denied["policy"] is None and "base" in denied["obstacle"]
