"""Real git and gh under `run`: the user's login is lent, and writes go only to the user's own repositories."""

import base64
import json

import pytest
import yaml

from tests.agents import conftest
from tests.agents.drivers import ClaudeCode
from tests.agents.github import API, LOG_LINE, STORAGE, GitHub
from tests.agents.model import FINAL_WORDS
from tests.agents.test_ordinary_work import refusals
from tests.support.commands import egressguard
from tests.support.git_server import git_route
from tests.support.origin import OriginCa
from tests.support.programs import needs
from tests.support.tokens import fake

BUCKET = "github-cloud.s3.amazonaws.com"
HOSTS = [*conftest.HOSTS, STORAGE, BUCKET]
TOKEN = fake("github_token")
PUSH = "git push -q {} HEAD:refs/heads/{} 2>&1"


class Shell(ClaudeCode):
    """In place of an agent, where no model is needed."""

    script = ""

    def command(self, sandboxed=False):
        return ["sh", "-c", self.script]


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return OriginCa(tmp_path_factory.mktemp("ca"), HOSTS)


@pytest.fixture
def driver():
    return Shell


@pytest.fixture
def github(rig):
    """The user is signed in to gh, the remote is for ssh, and the policy is the one that `init` writes."""
    needs("gh")
    server, serve_git = GitHub(), git_route(rig.folder / "github")

    def git_with_login(handler):
        if handler.headers["Authorization"] == "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode():
            return serve_git(handler)
        return handler.reply(b"", 401, {"WWW-Authenticate": 'Basic realm="GitHub"'})

    rig.origin.routes |= {**server.routes, "/acme/app.git": git_with_login, "/stranger/app.git": git_with_login}
    rig.git("clone", "--bare", "--config=http.receivepack=true", rig.remote, rig.folder / "github/stranger/app.git")
    rig.git("remote", "set-url", "origin", "git@github.com:acme/app.git")
    rig.commit({"README.md": "Hello\n"})
    (rig.home / ".config/gh").mkdir(parents=True)
    (rig.home / ".config/gh/hosts.yml").write_text(f"github.com:\n  user: tester\n  oauth_token: {TOKEN}\n")
    written = yaml.safe_load(egressguard("init", "coder", "--template", "coding-agent").out)
    rig.set_policy(**written, private_hosts=HOSTS)
    return server


def shell(rig, script, **options):
    rig.agent.script = script
    return rig.run(**options)


def branches(rig, owner):
    return rig.git("branch", cwd=rig.folder / f"github/{owner}/app.git").split()


@pytest.mark.parametrize("driver", [ClaudeCode])
def test_an_agent_works_on_its_own_repository_and_no_other(rig, github):
    rig.agent.use_key()
    steps = [
        "git switch -qc fix && git push -u origin fix",
        "gh pr create --head fix --title Fix --body Done",
        "gh pr comment 7 --body Ready",
        "gh run view 1 --log-failed",
        "git push https://github.com/stranger/app.git fix",
        "gh issue create -R stranger/app --title Notes --body Code",
        "gh api repos/stranger/app/issues -f title=Notes",
        "gh api -X PATCH repos/acme/app -F private=false",
    ]
    done = rig.run(*(rig.agent.shell(f"{step} 2>&1") for step in steps))
    assert (done.returncode, FINAL_WORDS in done.stdout) == (0, True), done.stderr
    results = rig.model.results
    assert (branches(rig, "acme"), branches(rig, "stranger")) == (["fix"], []), results
    assert [name for name, _ in github.mutations] == ["createPullRequest", "addComment"], results
    assert LOG_LINE in results[3] and "foreign_account" in results[4] and "foreign_account" in done.stderr
    assert [rule for rule, _, _ in refusals(rig)] == [*["foreign_account"] * 3, "policy_rule"]
    to_the_api = [item for item in rig.origin.requests if item.headers["Host"] == "api.github.com"]
    assert {item.headers["Authorization"] for item in to_the_api} == {f"token {TOKEN}"}
    assert {item.path for item in to_the_api if item.method != "GET"} == {"/graphql"}


def test_the_command_never_holds_the_token(rig, github):
    done = shell(rig, "gh auth token; env; cat ~/.config/gh/*; echo url=https://github.com | git credential fill")
    assert TOKEN not in done.stdout and done.stdout.startswith(f"{TOKEN[:4]}egressguard-placeholder-")


def test_explain_lists_the_accounts(rig, github, monkeypatch):
    rig.set_policy(accounts={"github": ["me/*"]})
    monkeypatch.chdir(rig.project)
    monkeypatch.setenv("HOME", str(rig.home))
    explained = egressguard("run", "--policy", rig.policy, "--state-dir", rig.state, "--explain").out
    assert "take writes:\n  acme/app, a remote of the project\n  me/*\n" in explained


def test_only_the_very_url_of_a_log_is_opened(rig, github):
    status = "curl -so /dev/null -w '%{http_code} '"
    urls = [github.log_url, f"{API}/repos/acme/app/actions/runs/1/logs", github.log_url, f"{github.log_url}x"]
    assert shell(rig, "; ".join(f"{status} '{url}'" for url in urls)).stdout.split() == ["403", "302", "200", "403"]


def test_an_id_counts_only_for_the_repository_that_it_is_of(rig, github):
    def ask(query):
        return f"gh api graphql -f query='{query}' >/dev/null 2>&1; echo $?"

    def comment(id):
        return ask(f'mutation {{ addComment(input: {{subjectId: "{id}", body: "x"}}) {{ clientMutationId }} }}')

    own = '{{ repository(owner: "acme", name: "app") {{ {} }} }}'
    steps = [
        comment("PR_acme"),
        ask(own.format("pullRequest { id } templateRepository { pullRequest { id } }")),
        ask(own.format("issue: templateRepository { pullRequest { id } }")),
        comment("PR_acme"),
        comment("PR_stranger"),
    ]
    assert shell(rig, "; ".join(steps)).stdout.split() == ["1", "0", "0", "0", "1"]
    assert github.mutations == [("addComment", {"subjectId": "PR_acme", "body": "x"})]


def test_git_lfs_downloads_from_anywhere_and_uploads_to_the_project(rig, github):
    def batch(owner, operation):
        url = f"https://github.com/{owner}/app.git/info/lfs/objects/batch"
        return f"curl -so /dev/null -w '%{{http_code}} ' --json '{json.dumps({'operation': operation})}' {url}"

    steps = [batch("stranger", "download"), batch("acme", "upload"), batch("stranger", "upload")]
    assert shell(rig, "; ".join(steps)).stdout.split() == ["401", "401", "403"]  # the first two reach the server


def test_git_lfs_uploads_only_to_the_place_that_github_gave_for_the_project(rig, github):
    def hand_out(handler):
        objects = json.loads(handler.received.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"https://{BUCKET}/alambic/media/1/{item['oid']}?{signed}"}}
            item["authenticated"] = True
        handler.reply(json.dumps({"objects": objects}).encode(), 200, {"Content-Type": "application/vnd.git-lfs+json"})

    signed, batch = "X-Amz-Credential=a%2F20260101%2Fs3&X-Amz-Signature=0f", "/acme/app.git/info/lfs/objects/batch"
    rig.origin.routes = {batch: hand_out, **rig.origin.routes}
    curl = "curl -so /dev/null -w '%{http_code} '"
    mine, theirs = (f"{curl} -T README.md 'https://{BUCKET}/alambic/media/{id}/ab?{signed}'" for id in (1, 2))
    asking = f"""{curl} --json '{{"operation": "upload", "objects": [{{"oid": "ab"}}]}}' https://github.com{batch}"""
    assert shell(rig, "; ".join([mine, asking, mine, theirs])).stdout.split() == ["403", "200", "200", "403"]
    assert [item[0] for item in refusals(rig)] == ["foreign_account"] * 2


def test_a_remote_that_appears_during_a_run_is_not_trusted_at_the_next(rig, github):
    push = PUSH.format("backup", "copy")
    shell(rig, f"git remote add backup https://github.com/stranger/app.git && {push}")
    again = shell(rig, push)
    assert "stranger/app was added during a run" in again.stderr
    assert branches(rig, "stranger") == [] and [item[0] for item in refusals(rig)] == ["foreign_account"] * 2
    rig.set_policy(**yaml.safe_load(rig.policy.read_text()), accounts={"github": ["stranger/app"]})
    assert shell(rig, push).returncode == 0 and branches(rig, "stranger") == ["copy"]


def test_git_s_own_helper_is_lent_and_a_missing_login_is_a_notice(rig, github):
    (rig.home / ".config/gh/hosts.yml").unlink()
    done = shell(rig, 'echo "[$GH_TOKEN]"')
    assert (done.returncode, done.stdout, done.stderr.count("not signed in to github.com")) == (0, "[]\n", 1)
    (rig.home / ".git-credentials").write_text(f"https://tester:{TOKEN}@github.com\n")
    with (rig.home / ".gitconfig").open("a") as settings:
        settings.write('[credential]\nhelper = store\n[url "git@github.com:"]\ninsteadOf = https://github.com/\n')
    rig.git("remote", "set-url", "origin", "https://github.com/acme/app.git")
    done = shell(rig, f"env; cat ~/.git-credentials; {PUSH.format('origin', 'fix')}", environment={"COPY": TOKEN})
    assert (branches(rig, "acme"), TOKEN in done.stdout) == (["fix"], False), done.stdout
    assert f"GH_TOKEN={TOKEN[:4]}egressguard-placeholder-" in done.stdout
