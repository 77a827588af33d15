"""The policy of a `run`: the built-in one, and the machine's, the project's and the user's files."""

import io
import json
import os

import pytest

from egressguard.analysis.dry_run import DryRun
from egressguard.analysis.policy_edit import PolicyEdit, edited
from egressguard.cli.policy.trust import offer_changes
from egressguard.destinations import parse_url
from egressguard.policy import Policy, PolicyError
from egressguard.policy import stack as stacks
from egressguard.policy.stack import Stack
from egressguard.tools.check import ToolCall
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets
from tests.support.commands import egressguard
from tests.support.tokens import fake

MERGE = "https://api.github.com/repos/acme/app/pulls/1/merge"


class Files:
    def __init__(self, folder):
        self.machine, self.user = folder / "etc/policy.yaml", folder / "config/egressguard/policy.yaml"
        self.project, self.state = folder / "project/egressguard.yaml", folder / "state"
        for file in (self.machine, self.user, self.project):
            file.parent.mkdir(parents=True)

    def stack(self, named=None):
        return Stack(named, self.state)

    def accept(self, text):
        self.project.write_text(text)
        self.stack().accept(self.stack().unaccepted())

    def decide(self, tool, resource, named=None):
        return DryRun(self.stack(named).load()).judge(ToolCall(tool, resource), None)[0].action.value


@pytest.fixture
def files(tmp_path, monkeypatch):
    files = Files(tmp_path)
    monkeypatch.setattr(stacks, "MACHINE_FILE", files.machine)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("EGRESSGUARD_STATE_DIR", str(files.state))
    monkeypatch.chdir(files.project.parent)
    return files


def test_with_no_file_it_is_the_coding_agent_template(files):
    assert files.stack().load().models.tool_calls == "enforce"
    assert files.decide("shell", "cat ~/.ssh/id_ed25519") == files.decide("http.get", "https://a.example") == "block"
    assert files.decide("shell", "make") == files.decide("http.get", "https://docs.python.org/3/") == "allow"


def test_that_of_serve_stays_open_and_redacts_for_a_model():
    policy, token = Policy.builtin(), fake("github_token")
    request = Request("POST", parse_url("https://api.anthropic.com/v1/messages"))
    check = RequestCheck(request, policy.ruleset(), Secrets(policy, b"key")).head()
    sent = check.body(json.dumps({"model": "any", "messages": [{"role": "user", "content": token}]}).encode())
    assert check.decision().allowed and b"REDACTED" in sent and token.encode() not in sent


def test_the_users_file_adds_and_loosens(files):
    files.user.write_text("""
allowed_domains: [a.example]
sandbox: {host_ports: [5432]}
rule_actions: {persistence: warn}
rules: [{action: allow, tool: git.push, resource: refs/heads/main}, {action: deny, tool: shell, resource: "make *"}]
""")
    assert files.stack().load().sandbox.host_ports == [5432]
    assert files.decide("http.get", "https://a.example") == "allow"
    assert [files.decide("git.push", ref) for ref in ("main", "feature", "master")] == ["allow", "allow", "block"]
    assert [files.decide("shell", line) for line in ("make all", "ls")] == ["block", "allow"]


def test_naming_a_built_in_preset_again_lifts_no_review(files):
    files.user.write_text("presets: [github]\naccounts: {github: [acme/app]}\n")
    assert files.decide("http.put", MERGE) == "review"


def test_the_projects_file_counts_as_it_was_last_accepted(files):
    files.project.write_text("allowed_domains: [a.example]\nblocked_tools: [shell]\n")
    assert (files.decide("http.get", "https://a.example"), files.decide("shell", "ls")) == ("block", "allow")
    files.accept(files.project.read_text())
    assert (files.decide("http.get", "https://a.example"), files.decide("shell", "ls")) == ("allow", "block")
    files.project.write_text("allowed_domains: [b.example]\n")
    assert files.decide("http.get", "https://b.example") == files.decide("shell", "ls") == "block"
    files.project.unlink()
    assert files.decide("shell", "ls") == "block"
    files.stack().accept(files.stack().unaccepted())
    assert files.decide("shell", "ls") == "allow"


@pytest.mark.parametrize(("answer", "action"), [("y\n", "allow"), ("\n", "block"), ("", "block")])
def test_at_a_terminal_the_user_is_shown_the_file_and_asked(files, monkeypatch, capsys, answer, action):
    files.project.write_text("allowed_domains: [a.example]\n")
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    offer_changes(files.stack(), may_ask=True)
    assert "+allowed_domains: [a.example]" in capsys.readouterr().err
    assert files.decide("http.get", "https://a.example") == action


def test_what_the_projects_file_names_must_be_accepted_too(files):
    preset = files.project.with_name("hosts.yaml")
    preset.write_text("allowed_domains: [a.example]\n")
    files.accept("presets: [hosts.yaml]\n")
    preset.write_text("allowed_domains: [b.example]\n")
    assert list(files.stack().unaccepted()) == [preset]
    assert [files.decide("http.get", f"https://{name}.example") for name in "ab"] == ["allow", "block"]


def test_the_projects_file_is_at_the_top_of_the_repository(files, monkeypatch):
    for name in (".git", "below"):
        files.project.with_name(name).mkdir()
    files.accept("blocked_tools: [shell]\n")
    monkeypatch.chdir("below")
    assert files.decide("shell", "ls") == "block"


def test_a_home_that_is_a_repository_is_not_the_project(files, tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    assert files.stack().project_file == files.project


def test_neither_file_lifts_the_others_refusal_and_the_users_setting_stands(files):
    files.accept("default_action: allow\nrules: [{action: allow, tool: one}, {action: deny, tool: two}]\n")
    files.user.write_text("default_action: deny\nrules: [{action: deny, tool: one}, {action: allow, tool: two}]\n")
    assert {files.decide(tool, "") for tool in ("one", "two", "three")} == {"block"}


def test_with_a_named_policy_only_the_machines_file_is_added(files, tmp_path):
    named = tmp_path / "named.yaml"
    named.write_text("name: named\ndefault_action: allow\n")
    files.user.write_text("blocked_tools: [one]\n")
    files.accept("blocked_tools: [two]\n")
    files.machine.write_text("blocked_tools: [three]\n")
    assert [files.decide(tool, "", named) for tool in ("one", "two", "three")] == ["allow", "allow", "block"]
    named.write_text("name: named\nmode: monitor\n")
    with pytest.raises(PolicyError, match=f"named.yaml:2: mode: this would loosen the base, where {files.machine}"):
        files.stack(named).load()


def test_the_built_in_policy_yields_to_the_machines(files):
    files.machine.write_text("""
default_action: deny
presets: [anthropic]
blocked_domains: ["*"]
rules: [{action: review, tool: shell, resource: "make *"}]
""")
    files.user.write_text("rules: [{action: allow, tool: shell}]\n")
    assert files.decide("http.get", "https://docs.python.org/3/") == files.decide("unknown", "") == "block"
    assert files.decide("http.get", "https://api.github.com/") == "block"
    assert files.decide("http.post", "https://api.anthropic.com/v1/messages") == "allow"
    assert files.decide("shell", "make all") == "review"


@pytest.mark.parametrize("text", ["mode: monitor", "sandbox: false", "sandbox: {host_ports: [22]}"])
@pytest.mark.parametrize("layer", ["user", "project"])
def test_no_layer_loosens_the_machines(files, layer, text):
    files.machine.write_text("sandbox: {}\n")
    files.accept(text) if layer == "project" else files.user.write_text(text)
    with pytest.raises(PolicyError, match="would loosen the base"):
        files.stack().load()


@pytest.mark.parametrize(
    ("opening", "loads"),
    [
        ("host_ports: [5432]", True),
        ("host_ports: [22]", False),
        ("publish: [3000]", True),
        ("write: [~/src/app]", True),
        ("write: [~/src/../.ssh]", False),
        ("write: [~/src/$UP]", False),
        ("show: [~/src/app]", False),
        ("may_add: {host_ports: [22]}, host_ports: [22]", False),
    ],
)
def test_a_base_says_which_openings_may_be_added(files, opening, loads):
    files.machine.write_text('name: base\nsandbox: {may_add: {host_ports: [5432], publish: ["*"], write: ["~/src/*"]}}')
    files.user.write_text(f"sandbox: {{{opening}}}")
    team = f"name: team\nextends: [{files.machine}]\nsandbox: {{{opening}}}"
    for load in (files.stack().load, lambda: Policy.from_yaml(team)):
        if loads:
            assert load().sandbox
        else:
            with pytest.raises(PolicyError, match="or may_add"):
                load()


def test_a_base_made_from_the_template_allows_ports(files):
    base = stacks.TEMPLATES / "coding-agent.yaml"
    files.user.write_text(f"extends: [{base}]\nsandbox: {{host_ports: [5432]}}\n")
    assert files.stack().load().sandbox.host_ports == [5432]


@pytest.mark.parametrize("content", [None, b"", b"# mine", b"# mine\r\nmode: enforce\r\n", "# mine\n".encode("utf-16")])
def test_a_lasting_change_goes_into_the_users_file(files, content):
    if content is not None:
        files.user.write_bytes(content)
    stack = files.stack()
    stack.save(edited(stack.load().source, [PolicyEdit(("allowed_domains",), "a.example")]))
    assert files.decide("http.get", "https://a.example") == "allow"
    assert ("# mine" in files.user.read_text()) == bool(content)


def test_a_change_that_the_command_could_have_made_waits_to_be_accepted(files):
    named = files.project.with_name("policy.yaml")
    named.write_text("name: earlier\n")
    assert egressguard("trust", named).code == 0
    named.write_text("name: first\n")
    stack = files.stack(named)
    stack.load()
    stack.guard(lambda _: True, [])
    for name in ("earlier", "second"):
        named.write_text(f"name: {name}\n")
        for use in (stack.load, lambda: stack.save("name: saved\n")):
            with pytest.raises(PolicyError, match="egressguard trust"):
                use()
    assert egressguard("trust", named).code == 0
    assert stack.load().name == "second"
    stack.save("name: saved\n")
    assert stack.load().name == "saved"


def test_trust_shows_what_it_accepts_and_explain_names_the_layers(files):
    assert "there is no" in egressguard("trust").err
    files.project.write_text("# \u202e\nrules: [{action: deny, tool: shell, resource: make}]\n")
    question = ("explain", "--tool", "shell", "--resource", "make")
    before = egressguard(*question)
    assert before.code == 0 and "built-in layer, rule" in before.out and "egressguard trust" in before.err
    assert "+# \\u202e\n+rules:" in egressguard("trust").out
    after = egressguard(*question)
    assert after.code == 1 and "project layer, rule 1" in after.out and not after.err


def test_a_file_that_is_no_policy_is_not_accepted(files):
    files.project.write_text("allowed_domain: [a.example]\n")
    assert "egressguard.yaml:1: unknown key" in egressguard("trust").err
    files.project.unlink()
    os.mkfifo(files.project)
    assert "expected a plain file" in egressguard("trust").err
    assert not files.state.exists()
