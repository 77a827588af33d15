"""Which writes to GitHub are the user's own, and what the commands that study a policy make of that."""

import os
import subprocess

import pytest

from egressguard import Guard, Policy, PolicyError, ToolCall
from egressguard.analysis.learn import draft_policy
from egressguard.analysis.replay import Replay
from egressguard.analysis.suggest import suggest
from egressguard.destinations import parse_url
from egressguard.protocols import github, graphql
from egressguard.sandbox.github import Remotes, git_variables
from tests.support.git_server import SETTINGS

OPEN = "name: p\ndefault_action: allow\n"
ACME = Policy.from_yaml(OPEN + "accounts: {github: [acme/*, me/notes]}\n")
ISSUES = "https://api.github.com/repos/stranger/app/issues"


@pytest.mark.parametrize(
    "row",
    """
    allow POST https://github.com/acme/app.git/git-receive-pack
    allow POST https://github.com/Me/Notes.wiki.git/git-receive-pack
    allow POST https://github.com/stranger/app.git/git-upload-pack
    allow GET https://api.github.com/repos/stranger/app/issues
    allow POST https://api.github.com/repos/acme/app/issues
    allow POST https://api.github.com/markdown
    allow POST https://notgithub.com/stranger/app
    review POST https://github.com/stranger/app.git/git-receive-pack
    review POST https://github.com/me/other/git-receive-pack
    review POST https://github.com/acme-corp/app/git-receive-pack
    review POST https://gist.github.com/acme/0123abcd.git/git-receive-pack
    review POST https://api.github.com/repos/stranger/app/issues
    review POST https://api.github.com/repos/acme/app/../../stranger/app/issues
    review POST https://api.github.com/repos/acme/%2e%2e/stranger/app/issues
    review PUT https://api.github.com/repos/stranger/app/contents/git-upload-pack
    review POST https://api.github.com/repositories/1/issues
    review POST https://api.github.com/gists
    review POST https://uploads.github.com/repos/stranger/app/releases/1/assets
    review POST https://lfs.github.com/stranger/app/objects/01ab/verify
    """.strip().splitlines(),
    ids=str.strip,
)
def test_a_write_passes_for_a_listed_repository(row):
    expected, method, url = row.split()
    assert ACME.ruleset().judge_http(method, parse_url(url)).action == expected
    anywhere = Policy.from_yaml(OPEN + "accounts: {github: ['*']}")
    assert Guard(anywhere).check(ToolCall(f"http.{method.lower()}", url)).allowed


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ('subjectId: "own", clientMutationId: "1", labelIds: ["x"]', ["acme/app"]),
        ('pullRequestId: "own", inReplyTo: "unseen"', ["acme/app", ""]),
        ('branch: {repositoryNameWithOwner: "stranger/app"}', ["stranger/app"]),
        ('name: "new", visibility: PUBLIC', [""]),
    ],
)
def test_every_target_of_a_mutation_counts(given, expected):
    [field] = graphql.root_fields([graphql.Operation(f"mutation {{ m(input: {{{given}}}) }}")], is_certain=True)
    assert github.repositories_of(field, {"own": "acme/app"}) == expected


def test_a_bad_entry_or_one_beyond_the_base_s_is_refused(tmp_path):
    with pytest.raises(PolicyError, match=r":3: .*'acme' is not OWNER/REPOSITORY"):
        Policy.from_yaml(OPEN + "accounts: {github: [acme]}")
    (tmp_path / "base.yaml").write_text(ACME.source)
    team = f"name: t\nextends: [{tmp_path}/base.yaml]\naccounts: {{github: [%s]}}"
    assert "acme/app" in Policy.from_yaml(team % "acme/app").accounts.github
    with pytest.raises(PolicyError, match=r"would loosen .*base\.yaml:3 does not have me/\* under github"):
        Policy.from_yaml(team % "me/*")
    (tmp_path / "base.yaml").write_text(OPEN)
    assert Policy.from_yaml(team % "me/*").accounts.github == ["me/*"]
    with pytest.raises(PolicyError, match="would loosen"):
        Policy.from_yaml(team % "'*'")


def record(resource, action="allow", **fields):
    findings = [{"rule": "foreign_account", "action": action, "message": "", "where": "URL"}]
    call = {
        "event": "decision",
        "id": "1",
        "source": "proxy",
        "session": "s",
        "tool": "http.post",
        "resource": resource,
    }
    return {
        **call,
        "host": "api.github.com",
        "action": action,
        "findings": [] if action == "allow" else findings,
        **fields,
    }


BY_BODY = {
    "resource": "https://api.github.com/graphql",
    "calls": [{"tool": "github.write", "resource": "stranger/app"}],
}
each_write = pytest.mark.parametrize("write", [{"resource": ISSUES}, BY_BODY], ids=["REST", "GraphQL"])


@each_write
def test_replay_knows_the_rule_and_a_run_s_remotes(write):
    [change] = Replay(ACME).changes([record(**write)])
    assert change.after.rule_id == "foreign_account"
    started = {"event": "run_started", "session": "s", "remotes": ["stranger/app"]}
    assert list(Replay(ACME).changes([started, record(**write)])) == []


@each_write
def test_suggest_lists_that_one_repository(write):
    suggestion = suggest(record(**write, action="review", rule="foreign_account"), ACME)
    assert Policy.from_yaml(suggestion.policy).accounts.github == ["stranger/app", "acme/*", "me/notes"]


@each_write
def test_learn_lists_what_passed_and_remarks_on_the_rest(write):
    assert Policy.from_yaml(draft_policy([record(**write)])).accounts.github == ["stranger/app"]
    draft = draft_policy([record(**write, action="review")], base=ACME)
    assert Policy.from_yaml(draft).accounts == ACME.accounts and '# - "stranger/app"  # foreign_account' in draft


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A function that adds a remote."""
    monkeypatch.chdir(tmp_path)
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    subprocess.run(["git", "init", "-q"], check=True)
    return lambda name, url: subprocess.run(["git", "remote", "add", name, url], check=True)


def trusted(tmp_path, may_ask=False):
    return Remotes(tmp_path / "state").trusted(Policy(name="p"), may_ask=may_ask)


def test_remotes_are_read_in_each_spelling(project, tmp_path):
    urls = ["git@github.com:a/One.git", "https://me@github.com/a/two/", "ssh://git@ssh.github.com:443/a/three.git"]
    for number, url in enumerate([*urls, "https://gitlab.com/a/four", "https://github.com.example/a/five", "../a/six"]):
        project(f"r{number}", url)
    assert trusted(tmp_path) == ["a/one", "a/two", "a/three"]


@pytest.mark.parametrize(("answer", "expected"), [("y\n", ["a/added", "a/mine"]), ("\n", ["a/mine"])])
def test_a_person_is_asked_once_about_a_remote_from_a_run(project, tmp_path, monkeypatch, answer, expected):
    with Remotes(tmp_path / "state").watched():
        project("added", "https://github.com/a/added")
        assert trusted(tmp_path) == []  # for a run that starts meanwhile, or after this one was killed
    project("mine", "https://github.com/a/mine")
    answers = iter([answer])
    monkeypatch.setattr("sys.stdin", type("Terminal", (), {"readline": staticmethod(lambda: next(answers))}))
    assert trusted(tmp_path) == ["a/mine"]
    assert trusted(tmp_path, may_ask=True) == trusted(tmp_path, may_ask=True) == expected


@pytest.mark.parametrize(
    ("tcp_hosts", "is_isolated", "start"),
    [([], True, "https://github.com/"), (["github.com:22"], True, "git@github.com:"), ([], False, "git@github.com:")],
)
def test_an_ssh_remote_goes_over_https_only_where_ssh_is_closed(project, tmp_path, tcp_hosts, is_isolated, start):
    project("origin", "git@github.com:a/app.git")
    variables = git_variables(
        Remotes(tmp_path).found, Policy(name="p", tcp_hosts=tcp_hosts), {}, is_isolated=is_isolated
    )
    url = subprocess.check_output(
        ["git", "remote", "get-url", "--push", "origin"], env=os.environ | variables, text=True
    )
    assert url == f"{start}a/app.git\n"
