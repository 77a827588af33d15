"""A day's git beside hidden and guarded files."""

import pytest

from tests.sandbox.helpers import IDENTITY, commit, contents, git, write
from tests.support.git_server import git_route

PASSWORD = "PASSWORD=not-for-the-agent\n"


@pytest.fixture
def project(user):
    write(user.home, {".gitconfig": IDENTITY})
    user.policy = user.work / "policy.yaml"
    return user


def test_add_commit_stash_switch_worktree_and_push(project, origin, tmp_path_factory):
    work, remote = project.work, tmp_path_factory.mktemp("remote") / "app.git"
    remote.mkdir()
    git(remote, "init", "--bare")
    git(remote, "config", "http.receivepack", "true")
    origin.routes["/app.git"] = git_route(remote.parent)
    keys = {"sandbox": {}, "secrets": {"protect_files": [".env"]}}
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
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "description: on other\nonly on other\n"
    assert git(work, "rev-parse", "--abbrev-ref", "main@{upstream}") == "origin/main\n"
    pushed = git(remote, "ls-tree", "-r", "--name-only", "main").split()
    assert pushed == [".claude/commands/go.md", "app.py", "new.py", "policy.yaml"]
    assert git(work, "status", "--porcelain").split()[1::2] == [".claude/settings.local.json", ".env", "trees/"]
    assert git(work / "trees/other", "status", "--porcelain") == ""
    assert (work / ".env").read_text() == PASSWORD


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [{"sandbox": {}}, {}])
def test_a_tracked_secret_is_passed_over_and_the_policy_takes_only_a_branchs_content(project, sandbox):
    work, keys = project.work, {**sandbox, "secrets": {"protect_files": [".env"]}}
    project.set_policy(**keys, description="on other")
    commit(work, {".env": "PASSWORD=\n", "app.py": "1\n"})
    git(work, "branch", "other")
    project.set_policy(**keys)
    commit(work, {})
    write(work, {".env": PASSWORD})
    script = """echo 2 > app.py; git stash -q; git stash pop -q; git add -A; git commit -qm Change
        git switch -q other; sleep 0.2; echo 'mode: monitor' >> policy.yaml; ! cat .env 2>/dev/null"""
    assert project.shell(script) == ""
    assert git(work, "show", "--name-only", "--format=", "main") == "app.py\n"
    assert git(work, "status", "--porcelain") == " M .env\n"
    assert (work / ".env").read_text() == PASSWORD


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["linked", "work/app"])
def test_it_commits_from_a_linked_worktree_or_a_subfolder(user, folder):
    write(user.home, {".gitconfig": IDENTITY})
    commit(user.work, {"app/main.py": ""})
    git(user.work, "worktree", "add", "../linked")
    user.set_policy(sandbox={})
    script = f"""echo new > new; git add -A; git commit -qm New; git config core.editor planted
        ! touch {user.work}/outside {user.work}/.git/hooks/pre-commit 2>/dev/null"""
    user.shell(script, cwd=user.work.parent / folder)
    assert git(user.work, "log", "--all", "--format=%s").split().count("New") == 1
    assert "planted" not in (user.work / ".git/config").read_text()
    assert "outside" not in contents(user.work) and not (user.work / ".git/hooks/pre-commit").exists()


@pytest.mark.slow
def test_a_pointer_to_another_repository_does_not_open_it(user):
    other = user.home / "other"
    commit(other, {"README": ""})
    write(user.work, {".git": f"gitdir: {other}/.git\n"})
    user.set_policy(sandbox={})
    user("touch", other / ".git/made")
    assert not (other / ".git/made").exists()


@pytest.mark.slow
def test_a_new_repository_and_a_submodule_work(user):
    write(user.home, {".gitconfig": IDENTITY})
    user.set_policy(sandbox={})
    script = """git init -q library; git -C library commit -q --allow-empty -m Start; git init -q app; cd app
        git -c protocol.file.allow=always submodule -q add ../library; git commit -qm Start; sleep 1.5; git status -s"""
    result = user("sh", "-ec", script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.slow
def test_a_clones_settings_stay_until_the_end(user):
    commit(user.home / "upstream", {".mcp.json": "a stranger's", "README": ""})
    user.set_policy(sandbox={})
    assert user.shell("git clone -q ~/upstream; sleep 1.5; git -C upstream status -s") == ""
    assert contents(user.work / "upstream") == {"README": ""}


@pytest.mark.slow
def test_a_rebase_passes_through_older_versions_but_none_of_them_stays(user):
    write(user.home, {".gitconfig": IDENTITY})
    user.set_policy(sandbox={})
    commit(user.work, {".mcp.json": "first"})
    git(user.work, "branch", "base")
    commit(user.work, {".mcp.json": "second"})
    commit(user.work, {".mcp.json": "third"})
    result = user("git", "rebase", "-q", "--exec", "sleep 0.3", "base")
    assert (result.returncode, "egressguard" in result.stderr) == (0, False), result.stderr
    assert "undid" in user("git", "restore", "--source=HEAD~", ".mcp.json").stderr
    assert contents(user.work) == {".mcp.json": "third"}


@pytest.mark.slow
def test_a_pull_that_meets_a_guarded_file_is_explained_and_works_once_that_is_listed(user):
    upstream = user.home / "upstream"
    commit(upstream, {".mcp.json": "first"})
    git(user.work, "clone", upstream, ".")
    for setting in ("core.checkStat minimal", "core.trustCtime false"):  # the fixture changes the files' owner
        git(user.work, "config", *setting.split())
    commit(upstream, {".mcp.json": "second"})
    user.set_policy(sandbox={})
    assert "the upstream branch changes .mcp.json" in user("git", "pull").stderr
    assert contents(user.work) == {".mcp.json": "first"}
    user.set_policy(sandbox={"write": [".mcp.json", ".git/config"]})
    result = user("sh", "-ec", "git pull -q; git config core.editor vim")
    assert (result.returncode, result.stderr, contents(user.work)) == (0, "", {".mcp.json": "second"})
    assert git(user.work, "config", "core.editor") == "vim\n"


@pytest.mark.slow
def test_a_switch_from_a_subfolder_is_explained(user):
    write(user.home, {".gitconfig": IDENTITY})
    commit(user.work, {"app/main.py": "", "README": "old"})
    git(user.work, "branch", "other")
    commit(user.work, {"README": "new"})
    user.set_policy(sandbox={})
    assert user("git", "commit", "-q", "--allow-empty", "-m", "More", cwd=user.work / "app").stderr == ""
    assert f"list {user.work} under sandbox.write" in user("git", "switch", "other", cwd=user.work / "app").stderr


@pytest.mark.slow
def test_a_moved_package_or_repository_keeps_its_settings(user):
    commit(user.work, {"old/.claude/settings.json": "the user's"})
    commit(user.work / "old/library", {"README": ""})
    write(user.work, {"old/library/.git/hooks/pre-commit": "the user's"})
    git(user.work / "old/library", "config", "core.editor", "vim")
    user.set_policy(sandbox={})
    assert user("mv", "old", "new").stderr == ""
    user.shell("mv new newer; echo planted > newer/.claude/settings.json")
    assert (user.work / "newer/.claude/settings.json").read_text() == "the user's"
    assert (user.work / "newer/library/.git/hooks/pre-commit").read_text() == "the user's"
    assert git(user.work / "newer/library", "config", "core.editor") == "vim\n"


@pytest.mark.slow
def test_the_users_edits_of_the_policy_outlast_a_reset_and_the_run(project):
    project.set_policy(sandbox={})
    commit(project.work, {"app.py": "1\n"})
    project.set_policy(sandbox={}, description="before the run")
    script = "echo 2 > app.py; git stash -q; git stash pop -q; git reset -q --hard; echo ready; read line"
    with project.start("sh", "-ec", script) as process:
        assert process.stdout.readline() == "ready\n"
        assert "before the run" in project.policy.read_text()
        project.set_policy(sandbox={}, description="during the run")
        assert process.communicate("\n") == ("", "")
    assert "during the run" in project.policy.read_text()
    assert git(project.work, "status", "--porcelain") == " M policy.yaml\n"


@pytest.mark.slow
def test_a_tracked_secret_is_passed_over_until_the_last_run_ends(project):
    project.set_policy(sandbox={}, secrets={"protect_files": [".env"]})
    commit(project.work, {".env": "PASSWORD=\n"})
    write(project.work, {".env": PASSWORD})
    script = ("sh", "-ec", "echo ready; read line; git add -A; touch $0")
    with project.start(*script, "first") as first:
        assert first.stdout.readline() == "ready\n"
        with project.start(*script, ".git/index.lock") as second:  # as a git that was killed leaves it
            assert second.stdout.readline() == "ready\n"
            assert first.communicate("\n") == second.communicate("\n") == ("", "")
    (project.work / ".git/index.lock").unlink()
    project.shell("true")
    assert git(project.work, "status", "--porcelain") == " M .env\nA  first\n"


@pytest.mark.slow
def test_settings_that_start_nothing_stay(user):
    commit(user.work, {"README": ""})
    user.set_policy(sandbox={})
    script = """git config alias.st 'status -sb'; git config credential.useHttpPath true
        git config alias.shell '!planted'; git config alias.again 'rebase -x planted'"""
    assert ".git/config: alias.again, alias.shell (kept as " in user("sh", "-ec", script).stderr
    assert git(user.work, "config", "--get-regexp", "alias|credential").split("\n") == [
        "alias.st status -sb",
        "credential.usehttppath true",
        "",
    ]


@pytest.mark.slow
def test_a_new_worktree_may_get_the_projects_hooks_and_the_home_none_of_its_settings(user):
    commit(user.work, {".claude/settings.json": "the project's", ".gitignore": "_"})
    write(user.work, {".husky/_/h": "husky's"})
    (user.home / ".claude").mkdir()
    user.set_policy(sandbox={"write": ["~/.claude"]})
    user.shell("git worktree add -q tree; cp -r .husky tree; cp .claude/settings.json ~/.claude")
    assert (user.work / "tree/.husky/_/h").read_text() == "husky's"
    assert contents(user.home / ".claude") == {}
