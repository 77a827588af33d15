"""A reviewer's link that is confined to some users or roles, and one that is recalled."""

import httpx
import pytest

from tests.console.rig import Console

POLICY = {"agents": {"ci": {}}, "identity": {"require": False}, "rules": [{"action": "review", "tool": "http.delete"}]}
CALLERS = {"of-ana": ["--user", "ana"], "of-bo": ["--user", "bo"], "of-ci": ["--agent", "ci"], "label": None}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Each caller has one request waiting, and claims the role ci in a header."""
    with Console(tmp_path_factory.mktemp("team"), policy=POLICY) as console:
        for session, options in CALLERS.items():
            token = console.cli("token", "--session", session, *options).stdout.strip() if options else ""
            with console.client(f"{session}:{token}", headers={"X-Agent-Name": "ci"}) as client:
                assert client.delete("http://origin.test:9/x").status_code == 403
        yield console


def link(console, name, *options):
    token = console.cli("token", "--reviewer", name, *options).stdout.strip().partition("#token=")[2]
    return httpx.Client(base_url=console.api.base_url, headers={"Authorization": f"Bearer {token}"}, trust_env=False)


@pytest.mark.parametrize(
    ("options", "seen"),
    [(["--user", "ana"], {"of-ana"}), (["--agent", "ci", "--user", "bo"], {"of-bo", "of-ci"}), ([], set(CALLERS))],
)
def test_a_link_shows_only_its_users_and_roles(team, options, seen):
    with link(team, "rita", *options) as api:
        assert {item["session"] for item in api.get("approvals").json()["approvals"]} == seen
        assert {item["session"] for item in api.get("decisions").json()["decisions"]} == seen
        assert {item["name"] for item in api.get("summary").json()["sessions"]} == seen
        assert {name for name in CALLERS if f'"{name}"' in api.get("export").text} == seen
        assert api.get("status").json()["pending_approvals"] == len(seen)


def test_a_confined_link_reaches_nothing_of_others_and_answers_its_own(team):
    [own], [other] = team.pending("of-ana"), team.pending("of-bo")
    with link(team, "rita", "--user", "ana") as api:
        refused = [
            api.get(f"approvals/{other['id']}"),
            api.post(f"approvals/{other['id']}", json={"approve": True}),
            api.post(f"approvals/{other['id']}/withdraw"),
            api.get("sessions", params={"session": "of-bo"}),
            api.post("sessions/revoke", json={"session": "of-bo"}),
        ]
        assert [answer.status_code for answer in refused] == [403] * 5
        assert api.get(f"decisions/{other['decision']}").status_code == 404
        assert api.post("approvals/deny", json={"ids": [other["id"]]}).json()["denied"] == []
        assert api.post(f"approvals/{own['id']}", json={"approve": True}).is_success
    assert [record["user"] for record in team.records("approval")] == ["ana"]
    assert team.pending("of-bo")
    with link(team, "rex", "--user", "bo") as api:
        assert api.get("approvals", params={"answered": "true"}).json()["approvals"] == []


def test_recalling_ends_a_reviewer_s_links_so_far_and_no_other(team):
    with link(team, "leaver") as old, link(team, "stayer") as other:
        assert old.get("status").is_success
        assert team.cli("revoke", "--reviewer", "leaver").returncode == 0
        assert (old.get("status").status_code, other.get("status").status_code) == (401, 200)
    with link(team, "leaver") as new:
        assert new.get("status").is_success
    assert team.records("links_recalled")[0]["reviewer"] == "leaver"
