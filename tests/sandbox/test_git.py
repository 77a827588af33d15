"""A day's git beside hidden files and private copies."""

import sys

import pytest

from egressguard.sandbox.files import git as asking
from egressguard.sandbox.files.git import History, Repository
from tests.sandbox.helpers import IDENTITY, commit, contents, git, write
from tests.sandbox.test_copies import SEEN, followed, until
from tests.sandbox.test_files import NESTED, each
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
        git switch -q other; {SEEN}; git status --porcelain; grep description policy.yaml; cat .mcp.json
        git switch -q main; git worktree add -q trees/other other; git -C trees/other commit -q --allow-empty -m More
        git remote add origin {origin.url("/app.git")}; git push -qu origin main
    """
    result = followed(project, script)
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
    followed(user, f"git stash -q; {SEEN}; git pull -q; {SEEN}; git stash pop -q")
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
@pytest.mark.parametrize(
    "script",
    [
        "echo planted | tee -a .mcp.json policy.yaml",
        "git rm -q .mcp.json policy.yaml; echo planted | tee .mcp.json policy.yaml; git add .; git commit -qm Own",
        "echo planted | tee .mcp.json policy.yaml; git stash -q; ! grep -q planted .mcp.json; git stash pop -q",
    ],
)
def test_a_scripts_change_to_a_tracked_single_file_is_held(project, script):
    commit(project.work, {".mcp.json": "first\n"})
    before = contents(project.work)
    project.shell(script)
    assert (contents(project.work), project.held()) == (before, {".mcp.json": "held", "policy.yaml": "held"})
    assert project.shell("tail -1 .mcp.json") == "planted\n"


@pytest.mark.slow
@pytest.mark.parametrize("is_tracked", [True, False])
def test_a_single_file_can_be_replaced_in_every_usual_way(project, is_tracked):
    project.set_policy(secrets={"protect_files": [".env"]})
    commit(project.work, dict.fromkeys([".mcp.json"] * is_tracked, "1\n"))
    write(project.work, {".mcp.json": "1\n", ".env": PASSWORD})
    script = f"""sed -i s/1/2/ .mcp.json; cat .mcp.json
        sed -i.bak s/2/3/ .mcp.json; cat .mcp.json.bak .mcp.json; rm .mcp.json.bak
        echo 4 > new; mv new .mcp.json; test ! -e new; cat .mcp.json
        echo 5 > /tmp/new; mv /tmp/new .mcp.json; cat .mcp.json
        mv .mcp.json away; cat .mcp.json away; mv away .mcp.json
        rm .mcp.json; cat .mcp.json; echo 6 > .mcp.json
        ln -s {project.state} state; {each("mv .env .mcp.json", "mv .mcp.json .env", "mv state/audit.jsonl .mcp.json")}
        cat .mcp.json"""
    assert project.shell(script).split() == ["2", "2", "3", "4", "5", "5", "6"]
    assert [(project.work / name).read_text() for name in (".mcp.json", ".env")] == ["1\n", PASSWORD]
    assert project.held() == {".mcp.json": "held"}


@pytest.mark.slow
def test_a_held_change_that_is_in_a_commit_is_named_after_each_run_and_accepting_it_leaves_git_clean(project):
    commit(project.work, {".mcp.json": "first\n", ".husky/pre-push": "first\n"})
    project.shell("echo second | tee .mcp.json .husky/pre-push; git commit -qam Own")
    assert project("true").stderr.count("`git commit -a` would revert it") == 2
    project.changes("--accept", ".")
    assert (git(project.work, "status", "--porcelain"), project("true").stderr) == ("", "")


@pytest.mark.slow
def test_a_tracked_single_file_keeps_its_copy_through_switches_and_edits_outside(project):
    commit(project.work, {})
    git(project.work, "branch", "without")
    commit(project.work, {".mcp.json": "first\n"})
    is_mounted = until("grep -q '/.mcp.json ' /proc/self/mountinfo")
    script = f"""for n in $(seq 10); do git switch -q without; git switch -q main; done; {SEEN}; cat .mcp.json
        git switch -q without; {SEEN}; test ! -e .mcp.json; git switch -q main; {is_mounted}
        echo planted >> .mcp.json"""
    assert followed(project, script).stdout == "first\n"
    assert ((project.work / ".mcp.json").read_text(), project.held()) == ("first\n", {".mcp.json": "held"})
    project.changes("--discard", ".")
    is_mine = until("grep -q mine .mcp.json")  # first in the real file, perhaps, and then in the copy
    with project.start("sh", "-ec", f"echo ready; {is_mine}; {is_mounted}; {is_mine}") as process:
        assert process.stdout.readline() == "ready\n"
        project.outside("sed -i s/first/mine/ .mcp.json")
        assert (process.communicate(), process.returncode) == (("", ""), 0)
    assert ((project.work / ".mcp.json").read_text(), project.held()) == ("mine\n", {})


@pytest.mark.slow
def test_a_tracked_file_in_a_subfolder_has_a_copy_that_git_can_replace_and_move(project):
    commit(project.work, {"app/.mcp.json": "first\n"})
    git(project.work, "branch", "first")
    commit(project.work, {"app/.mcp.json": "second\n"})
    followed(project, f"git switch -q first; {SEEN}; git mv app new; {SEEN}; echo planted >> new/.mcp.json")
    assert ((project.work / "new/.mcp.json").read_text(), project.held()) == ("first\n", {".mcp.json": "held"})


@pytest.mark.slow
def test_what_a_script_puts_where_a_switch_has_removed_a_file_is_set_aside(project):
    commit(project.work, {})
    git(project.work, "branch", "without")
    commit(project.work, {".mcp.json": "first\n"})
    followed(project, f"git switch -q without; {SEEN}; exec 3> .mcp.json; echo first >&3; {SEEN}; echo planted >&3")
    assert ((project.work / ".mcp.json").exists(), project.held()) == (False, {".mcp.json": "set aside"})


@pytest.mark.slow
def test_a_removal_is_held_unless_git_brought_it_and_a_namesake_is_removed_as_ever(project):
    commit(project.work, {".mcp.json": "first\n"})
    project.shell("mkdir a; ln -s ../.mcp.json a/.mcp.json; unlink a/.mcp.json; rmdir a; test -s .mcp.json")
    assert project.shell(each(f"{NESTED} unlink .mcp.json", "cat .mcp.json", "git rm -q .mcp.json")) == "first\n"
    assert ((project.work / ".mcp.json").read_text(), project.held()) == ("first\n", {".mcp.json": "held"})
    project.changes("--accept", ".mcp.json")
    assert not (project.work / ".mcp.json").exists()


@pytest.mark.slow
def test_with_no_broker_git_works_and_no_run_starts_under_a_policy_that_a_command_may_have_changed(project):
    commit(project.work, {})
    patch = "import egressguard.sandbox.process.command as it; it.CommandProcess.notifications = "
    patch += "property(lambda _: None, lambda *_: None); build = it.build_filter; "
    patch += "it.build_filter = lambda **_: build(brokered=False); import egressguard.cli as cli; cli.main()"
    script = "echo 'mode: monitor' >> policy.yaml; git stash -q; git stash pop -q"
    project.shell(script, program=[sys.executable, "-c", patch])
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
    followed(user, f"mv new newer; {SEEN}; cd newer/.claude; test -s settings.json; echo planted > settings.json")
    assert (user.work / "newer/.claude/settings.json").read_text() == "the user's"
    assert (user.work / "newer/library/.git/hooks/pre-commit").read_text() == "the user's"
    assert git(user.work / "newer/library", "config", "core.editor") == "vim\n"
    assert user.held() == {"settings.json": "held"}


@pytest.mark.slow
def test_a_package_with_settings_of_its_own_can_be_removed(user):
    commit(user.work, {"README": "", "old/.claude/settings.json": "the user's", "old/.mcp.json": "{}"})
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


@pytest.mark.slow
@pytest.mark.parametrize(("options", "held"), [("", {}), ("--exec planted", {"git-rebase-todo": "set aside"})])
def test_an_unfinished_rebase_leaves_no_command_for_git_to_run_outside(project, options, held):
    for text in "abc":
        commit(project.work, {"README": text})
    project.shell(f"GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi {options} HEAD~2")
    assert project.held() == held
    assert (project.work / ".git/rebase-merge/git-rebase-todo").exists() == (not held)


def test_a_timeout_of_gits_is_an_error_that_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(asking, "_SECONDS", 0)
    with pytest.raises(asking.GitTimeout, match="git version gave no answer"):
        asking.git(tmp_path, "version")
