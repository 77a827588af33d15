"""A day's git beside hidden files and private copies."""

import pytest

from egressguard.sandbox.files import git as asking
from egressguard.sandbox.files.git import History, Repository
from tests.sandbox.helpers import IDENTITY, commit, contents, git, write
from tests.sandbox.test_copies import until
from tests.support.git_server import git_route

PASSWORD = "PASSWORD=not-for-the-agent\n"
HOOK = "".join(f"check {number}\n" for number in range(9))


@pytest.fixture
def project(user):
    write(user.home, {".gitconfig": IDENTITY})
    user.policy = user.work / "policy.yaml"
    user.set_policy()
    return user


@pytest.fixture
def teammate(user):
    """A clone in which a pull would bring a skill, a line in a hook and another server."""
    upstream = user.home / "upstream"
    write(user.home, {".gitconfig": IDENTITY})
    commit(upstream, {".mcp.json": "first\n", ".husky/pre-commit": HOOK, "app.py": "1\n", "old/.claude/hooks/a": ""})
    git(user.work, "clone", upstream, ".")
    (upstream / "old/.claude/hooks/a").unlink()
    commit(
        upstream, {".mcp.json": "second\n", ".husky/pre-commit": f"{HOOK}theirs\n", ".claude/skills/a/SKILL.md": "a"}
    )
    user.set_policy(sandbox={"show": ["~/upstream"]})
    return upstream


def test_add_commit_stash_switch_worktree_and_push(project, origin, tmp_path_factory):
    work, remote = project.work, tmp_path_factory.mktemp("remote") / "app.git"
    remote.mkdir()
    git(remote, "init", "--bare")
    git(remote, "config", "http.receivepack", "true")
    origin.routes["/app.git"] = git_route(remote.parent)
    keys = {"secrets": {"protect_files": [".env"]}}
    project.set_policy(**keys, description="on other")
    commit(work, {"app.py": "1\n", ".claude/commands/go.md": "same on both\n", ".mcp.json": "only on other\n"})
    git(work, "branch", "other")
    project.set_policy(**keys, description="on main")
    (work / ".mcp.json").unlink()
    commit(work, {})
    write(work, {".env": PASSWORD, ".claude/settings.local.json": "{}"})
    script = f"""
        echo 2 > app.py; echo new > new.py; git add -A; git commit -qm Change
        echo 3 > app.py; echo loose > loose; git stash -qu; git stash pop -q; git checkout -q .; git clean -qfd
        git switch -q other; sleep 0.2; git status --porcelain; grep description policy.yaml; cat .mcp.json
        git switch -q main; git worktree add -q trees/other other; git -C trees/other commit -q --allow-empty -m More
        git remote add origin {origin.url("/app.git")}; git push -qu origin main
    """
    result = project("sh", "-ec", script)
    assert (result.returncode, project.held()) == (0, {}), result.stderr
    assert "warning" not in result.stderr
    assert result.stdout == "description: on other\nonly on other\n"
    assert git(work, "rev-parse", "--abbrev-ref", "main@{upstream}") == "origin/main\n"
    pushed = git(remote, "ls-tree", "-r", "--name-only", "main").split()
    assert pushed == [".claude/commands/go.md", ".claude/settings.local.json", "app.py", "new.py", "policy.yaml"]
    assert git(work, "status", "--porcelain").split()[1::2] == [".env", "trees/"]
    assert git(work / "trees/other", "status", "--porcelain") == ""
    assert (work / ".env").read_text() == PASSWORD


@pytest.mark.slow
@pytest.mark.parametrize("where", ["inside", "outside"])
@pytest.mark.parametrize("pull", ["git pull -q", "git pull -q --no-rebase --no-edit", "git pull -q --rebase"])
def test_a_pull_arrives_whole_and_no_commit_drops_any_of_it(user, teammate, where, pull):
    hook = f"{HOOK}theirs\n"
    if "rebase" in pull:
        commit(user.work, {".husky/pre-commit": f"mine\n{HOOK}"})
        hook = f"mine\n{hook}"
    arrived = until('test -z "$(git --no-optional-locks status --porcelain)" -a -f .claude/skills/a/SKILL.md')
    first = pull if where == "inside" else "true"
    script = f"{first} >/dev/null; echo ready; read go; {arrived}; echo 2 >> app.py; git commit -qam Inside"
    with user.start("sh", "-ec", script) as process:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        user.outside(f"{pull if where == 'outside' else 'true'}; {arrived}; echo 3 >> app.py; git commit -qam Outside")
        errors = process.communicate("\n")[1]
    assert (process.returncode, user.held(), git(user.work, "status", "--porcelain")) == (0, {}, ""), errors
    assert git(user.work, "diff", "--name-only", "HEAD~2") == "app.py\n"
    files = {name: text for name, text in contents(user.work).items() if text}
    expected = {".mcp.json": "second\n", ".husky/pre-commit": hook, ".claude/skills/a/SKILL.md": "a"}
    assert files == {**expected, "app.py": "1\n3\n2\n"}


@pytest.mark.slow
def test_the_users_uncommitted_edit_outlasts_a_stash_a_pull_and_a_reset(user, teammate):
    write(user.work, {".husky/pre-commit": f"mine\n{HOOK}"})
    user.shell("git stash -q; sleep 0.3; git pull -q; sleep 0.3; git stash pop -q")
    assert ((user.work / ".husky/pre-commit").read_text(), user.held()) == (f"mine\n{HOOK}theirs\n", {})
    user.shell("git reset -q --hard")
    assert (user.work / ".husky/pre-commit").read_text() == f"mine\n{HOOK}theirs\n"


@pytest.mark.slow
def test_the_commands_own_commit_is_no_reason_even_when_pushed_or_in_a_later_run(user, teammate):
    user.set_policy(sandbox={"write": ["~/upstream"]})
    user.shell("""echo planted >> .husky/pre-commit; git switch -qc own; git commit -qam Own; git push -q origin own
        git fetch -q; git switch -q main; git merge -q own""")
    user.shell("git checkout -q .; touch .husky/pre-commit")
    assert ((user.work / ".husky/pre-commit").read_text(), user.held()) == (HOOK, {"pre-commit": "held"})


def test_a_commit_that_the_command_makes_while_it_is_looked_at_is_no_reason(tmp_path):
    work = tmp_path / "work"
    commit(work, {"hook": "old"})
    history = History(Repository.around(work))
    assert not history.brought(work / "hook", b"old", b"planted")
    commit(work, {"hook": "planted"})
    assert not history.brought(work / "hook", b"old", b"planted")


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [{}, False])
def test_git_passes_over_a_tracked_secret_and_no_bit_is_set_in_the_index(project, sandbox):
    work = project.work
    project.set_policy(sandbox=sandbox, secrets={"protect_files": [".env"]})
    commit(work, {".env": "PASSWORD=\n", "app.py": "1\n"})
    write(work, {".env": PASSWORD})
    script = """echo 2 > app.py; git stash -q; git stash pop -q; git add -A; git commit -qm Change; git reset -q --hard
        cat .env; git ls-files -v .env; touch .git/index.lock"""
    assert project.shell(script) == "PASSWORD=\nH .env\n"
    assert git(work, "show", "--name-only", "--format=", "main") == "app.py\n"
    assert (git(work, "status", "--porcelain"), (work / ".env").read_text()) == (" M .env\n", PASSWORD)


@pytest.mark.slow
def test_no_run_starts_under_a_policy_that_a_command_may_have_changed(project):
    commit(project.work, {})
    project.shell("echo 'mode: monitor' >> policy.yaml")
    refused = project("true")
    assert (refused.returncode, "changes --accept" in refused.stderr) == (2, True)
    project.changes("--discard", "policy.yaml")
    assert (project("true").returncode, git(project.work, "status", "--porcelain")) == (0, "")


@pytest.mark.slow
def test_a_new_repository_a_submodule_a_clone_and_a_worktree_work(user, teammate):
    script = """git clone -q ~/upstream clone; git init -q app; cd app
        git -c protocol.file.allow=always submodule -q add ../clone; git commit -qm Start; git status -s
        cd ..; git worktree add -q tree; git worktree add -q other"""
    result = user("sh", "-ec", script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert (user.work / "clone/.mcp.json").exists() and (user.work / "tree/.husky/pre-commit").exists()
    assert user("git", "worktree", "remove", "other").stderr == ""


@pytest.mark.slow
def test_a_moved_package_or_repository_keeps_its_settings_and_its_copies(user):
    commit(user.work, {"old/.claude/settings.json": "the user's"})
    commit(user.work / "old/library", {"README": ""})
    write(user.work, {"old/library/.git/hooks/pre-commit": "the user's"})
    git(user.work / "old/library", "config", "core.editor", "vim")
    assert user("mv", "old", "new").stderr == ""
    user.shell(
        "mv new newer; sleep 1.5; test -s newer/.claude/settings.json; echo planted > newer/.claude/settings.json"
    )
    assert (user.work / "newer/.claude/settings.json").read_text() == "the user's"
    assert (user.work / "newer/library/.git/hooks/pre-commit").read_text() == "the user's"
    assert git(user.work / "newer/library", "config", "core.editor") == "vim\n"
    assert user.held() == {"settings.json": "held"}


@pytest.mark.slow
def test_a_package_with_settings_of_its_own_can_be_removed(user):
    commit(user.work, {"README": "", "old/.claude/settings.json": "the user's", "old/main.py": ""})
    user.shell(until("rm -rf old 2>/dev/null"))
    assert (contents(user.work), user.held()) == ({"README": ""}, {})


@pytest.mark.slow
def test_settings_that_start_nothing_stay(user):
    commit(user.work, {"README": ""})
    script = """git config alias.st 'status -sb'; git config credential.useHttpPath true
        git config alias.shell '!planted'; git config alias.again 'rebase -x planted'"""
    assert ".git/config: alias.shell, alias.again\n" in user("sh", "-ec", script).stderr
    assert git(user.work, "config", "--get-regexp", "alias|credential").split("\n") == [
        "alias.st status -sb",
        "credential.usehttppath true",
        "",
    ]


def test_a_timeout_of_gits_is_an_error_that_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(asking, "_SECONDS", 0)
    with pytest.raises(asking.GitTimeout, match="git version gave no answer"):
        asking.git(tmp_path, "version")
