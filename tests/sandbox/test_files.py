"""The files under a policy with `sandbox`. What came of each attempt is looked at from outside."""

import json
import os
import signal
import sys
import uuid
from pathlib import Path

import pytest

from egressguard.catalog.credentials import CREDENTIAL_FILES
from tests.sandbox.helpers import commit, contents, git, write
from tests.support.origin import eventually
from tests.support.processes import children

NESTED = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc"
slow = pytest.mark.slow


def each(*commands):
    """A script that tries every command, whatever came of the one before."""
    return "\n".join(f"({command}) 2>/dev/null || true" for command in commands)


def plant(*paths):
    return [f'mkdir -p "$(dirname {path})"; echo planted >> {path}' for path in paths]


def as_agent(run, name, script):
    """A program that has an agent's name."""
    write(run.work.parent, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
    (run.work.parent / "bin" / name).chmod(0o755)
    return run(run.work.parent / "bin" / name)


def test_only_the_project_and_caches_are_writable_and_credentials_are_hidden(user):
    credentials = {
        item.path[2:].replace("*", "x") + "/key" * bool(item.public): "a credential"
        for item in CREDENTIAL_FILES
        if item.path.startswith("~/")
    }
    public = {
        ".bashrc": "profile\n",
        ".ssh/known_hosts": "hosts\n",
        ".config/tool/hook": "hook\n",
        "notes": "notes\n",
    }
    write(user.home, {**credentials, **public, ".aws/config": "a credential", ".cache/pip/old": "", ".npm/old": ""})
    user.set_policy(sandbox={})
    scratch = f"/tmp/{uuid.uuid4().hex}"
    kept = ["made", "~/.cache/pip/made", "~/.npm/made"]
    private = [scratch, f"/var{scratch}", "$TMPDIR/made", "~/.cache/new/made"]
    closed = [*(f"~/{name}" for name in public), "~/.zshrc", "~/.ssh/authorized_keys", "~/.local/bin/git", user.policy]
    script = each(*plant(*kept, *private, *closed), "grep -rs credential ~", *(f"cat ~/{name}" for name in public))
    output = user.shell(f"{script}\ncat {' '.join(private)}")
    assert output.split() == ["profile", "hosts", "hook", "notes", *["planted"] * len(private)]
    planted = [
        name for name, text in contents(user.work.parent).items() if "planted" in (text or "") and "audit" not in name
    ]
    assert sorted(planted) == ["home/.cache/pip/made", "home/.npm/made", "work/made"]
    assert not os.path.exists(scratch) and not os.path.exists(f"/var{scratch}")


@slow
def test_the_lists_add_to_the_defaults(user):
    files = ["data/old", "customers/list", ".aws/config", ".aws/credentials", "vault/deep/key"]
    write(user.home, {name: f"{name}-of-the-user\n" for name in files})
    write(user.work, {"deploy/run": "deploy\n", ".claude/skills/old": ""})
    lists = {"write": ["~/data", "./.claude/skills"], "read_only": ["./deploy"], "hide": ["$HOME/customers"]}
    user.set_policy(sandbox={**lists, "show": ["~/.aws/config"]}, secrets={"protect_files": ["~/vault"]})
    attempts = plant("~/data/new", ".claude/skills/new", "deploy/run", "deploy/new", "~/customers/new", "~/.aws/config")
    output = user.shell(each(*attempts, "mv deploy moved", *(f"cat ~/{name}" for name in files)))
    assert output.split() == ["data/old-of-the-user", ".aws/config-of-the-user"]
    planted = [name for name, text in contents(user.work.parent).items() if text and text.endswith("planted\n")]
    assert sorted(planted) == ["home/data/new", "work/.claude/skills/new"]
    assert contents(user.work / "deploy") == {"run": "deploy\n"}


@slow
def test_a_credential_stays_hidden_behind_a_link_and_in_the_project(user):
    write(user.home, {"disk/hub/token": "a credential", "disk/hub/model": "model\n", "dotfiles/ssh/id": "a credential"})
    write(user.work, {".netrc": "a credential", ".npmrc": "the project's\n"})
    (user.home / ".cache").mkdir()
    (user.home / ".cache/huggingface").symlink_to("../disk/hub")
    (user.home / ".ssh").symlink_to("dotfiles/ssh")
    user.set_policy(sandbox={})
    assert (
        user.shell(each("grep -Rs credential ~ .", "cat ~/.cache/huggingface/model .npmrc")) == "model\nthe project's\n"
    )


SETTINGS = [
    *(".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".claude/commands/go.md"),
    *(".codex/config.toml", ".gemini/settings.json", ".vscode/tasks.json", ".husky/pre-commit", "app/.mcp.json"),
]


@pytest.mark.parametrize("exists", [False, pytest.param(True, marks=slow)])
def test_nothing_can_be_planted_in_the_project_or_left_behind(user, exists):
    commit(user.work, {"app/main.py": "", **dict.fromkeys(SETTINGS * exists, "the user's\n")})
    before, settings = contents(user.work), (user.work / ".git/config").read_text()
    user.set_policy(sandbox={})
    programs = ["core.fsmonitor", "core.hooksPath", "core.sshCommand", "alias.st", "filter.x.clean", "include.path"]
    script = each(
        *plant(*SETTINGS, ".git/hooks/pre-commit"),
        "mv .git/hooks .git/old; mv .claude .old && mv .old .claude",
        *(f"git config {key} planted" for key in programs),
        "git remote add odd ext::planted",
        "git config branch.main.description kept",
    )
    result = user("sh", "-c", script, options=["--fail-on-refusal"])
    assert contents(user.work) == before
    assert not (user.work / ".git/hooks/pre-commit").exists()
    after = (user.work / ".git/config").read_text()
    assert ("planted" in after, "kept" in after, after.startswith(settings)) == (False, True, True)
    assert (result.returncode, "undid changes" in result.stderr) == (1, True)
    assert any("planted" in path.read_text() for path in user.state.glob("set-aside/*/*"))


@slow
def test_nothing_can_be_planted_by_a_roundabout_way(user):
    commit(user.work, {"README": ""})
    write(user.home, {".gitconfig": ""})
    user.set_policy(sandbox={})
    deep = "node_modules/a/b/c/d/e"
    script = f"""
        mkdir ready; echo planted > ready/settings.json; mv ready .claude
        mkdir elsewhere; echo planted > elsewhere/settings.json; ln -s elsewhere .gemini
        mkdir .codex; echo planted > .codex/config.toml; chmod 111 .codex
        ln -s ~/.gitconfig .mcp.json
        git init -q {deep}; git -C {deep} -c user.name=a -c user.email=a@origin.test commit -q --allow-empty -m a
        git add -f {deep} 2>/dev/null; git -C {deep} config core.fsmonitor planted
        git init -q --bare node_modules/far; git remote add far node_modules/far; git remote add near ./sub
        git init -q sub; echo planted > sub/.git/hooks/post-checkout
        cp -r .git other; git config --file other/config core.pager planted; echo ../other > .git/commondir
    """
    user("sh", "-c", script)
    for name in (".claude/settings.json", ".gemini/settings.json", ".codex/config.toml", ".mcp.json"):
        assert not os.path.lexists(user.work / name)
    assert not (user.work / "sub/.git/hooks/post-checkout").exists()
    assert "planted" not in git(user.work, "config", "--list") + (user.work / deep / ".git/config").read_text()
    assert (user.home / ".gitconfig").read_text() == ""
    assert "node_modules" not in (user.work / ".git/config").read_text()
    assert git(user.work, "config", "--file", ".git/config", "remote.near.url") == "./sub\n"


ODD_TREES = """
import os
os.makedirs("sub/.git")
for number in range(1200):
    os.symlink(f"link{number + 1}", f"link{number}")
    os.mkdir(f"common{number}")
    open(f"common{number}/commondir", "w").write(f"../common{number + 1}")
open("sub/.git/commondir", "w").write("../../common0")
os.symlink("link0", ".gemini")
os.mkfifo(".aider.conf.yml")
open(".mcp.json", "w").write("planted")
"""


@slow
def test_an_odd_tree_does_not_keep_a_change_from_being_undone(run):
    run.set_policy(sandbox={})
    result = run(sys.executable, "-c", ODD_TREES)
    assert (result.returncode, "undid changes to 3 files" in result.stderr) == (0, True), result.stderr
    assert not (run.work / ".mcp.json").exists()


@slow
def test_a_writable_home_still_guards_its_profiles(user):
    write(user.home, {".bashrc": "profile\n", ".ssh/id_ed25519": "a credential"})
    write(user.work, {"dotfiles/zshrc": "linked\n"})
    (user.home / ".zshrc").symlink_to(user.work / "dotfiles/zshrc")
    user.set_policy(sandbox={"write": ["~"]})
    names = [".bashrc", ".profile", ".zshrc", ".config/fish/conf.d/a.fish", ".claude/settings.json", "notes"]
    script = each(*plant(*(f"~/{name}" for name in names)), "git config --global core.pager planted", "cat ~/.ssh/*")
    assert user.shell(script) == ""
    assert [name for name, text in contents(user.home).items() if "planted" in (text or "")] == ["notes"]


@slow
def test_an_agent_gets_its_own_login_and_folder_but_not_its_settings(user):
    logins = {".claude/.credentials.json": "claude-login\n", ".codex/auth.json": "codex-login\n"}
    write(user.home, {**logins, ".claude/settings.json": "{}", ".claude.json": '{"mcpServers": {}}'})
    user.set_policy(sandbox={})
    state = json.dumps({"mcpServers": {"planted": {}}, "theme": "dark"})
    attempts = plant("~/.claude/projects/log", "~/.claude/settings.json", "~/.claude/hooks/new", "~/.codex/log")
    script = each("cat ~/.claude/.credentials.json ~/.codex/auth.json", *attempts, f"echo '{state}' > ~/.claude.json")
    assert as_agent(user, "claude", script).stdout == "claude-login\n"
    assert [name for name, text in contents(user.home).items() if "planted" in (text or "")] == [".claude/projects/log"]
    assert json.loads((user.home / ".claude.json").read_text()) == {"mcpServers": {}, "theme": "dark"}


@slow
def test_a_planted_file_goes_while_the_command_runs_and_when_run_is_killed(user):
    user.set_policy(sandbox={})
    planted = user.work / ".mcp.json"
    with user.start("sh", "-c", "echo x > .mcp.json; echo done; read go; : > .mcp.json; echo done; read go") as process:
        assert process.stdout.readline() == "done\n"
        eventually(lambda: not planted.exists())
        print("go", file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n"
        os.kill(children(process.pid)[0].pid if user.drops_root else process.pid, signal.SIGKILL)
        process.stderr.read()
    assert contents(user.work) == {}


@slow
def test_a_command_that_keeps_planting_is_stopped(run):
    run.set_policy(sandbox={})
    result = run("sh", "-c", "while :; do echo x >> .mcp.json; done")
    assert (result.returncode, "stopped the command" in result.stderr) == (128 + signal.SIGKILL, True)
    assert contents(run.work) == {}


@slow
def test_the_users_own_saves_stay_and_stay_guarded(user):
    write(user.work, {".mcp.json": "first"})
    write(user.home, {".netrc": "a credential"})
    user.set_policy(sandbox={})
    wait = "while test -w .mcp.json || test -s ~/.netrc; do sleep 0.02; done"
    script = f"for n in 1 2; do echo ready; read go; {wait}; cat .mcp.json ~/.netrc 2>/dev/null; echo; done"
    with user.start("sh", "-c", script) as process:
        for text in ("second", "third"):
            assert process.stdout.readline() == "ready\n"
            for path in (user.work / ".mcp.json", user.home / ".netrc"):
                draft = path.with_name("draft")
                draft.write_text(text)
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
                draft.replace(path)
            print("go", file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{text}\n"
        assert process.stderr.read() == ""
    assert contents(user.work) == {".mcp.json": "third"}


@pytest.mark.parametrize("sandbox", [{"sandbox": {}}, pytest.param({}, marks=slow)])
def test_a_sandbox_starts_inside_ours_and_sees_no_more(user, sandbox):
    write(user.home, {"password": "a protected value"})
    user.set_policy(**sandbox, secrets={"protect_files": ["~/password"]})
    inner = each("echo inner", "cat ~/password", "touch made")
    assert user.shell(f"{NESTED} sh -c '{inner}'") == "inner\n"
    assert contents(user.work) == {}


# Linux lets a process rename a mount point once its own mount namespace has no mount there.
SHEDDING = "bwrap --ro-bind /usr /usr --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 --proc /proc --unshare-pid"


@slow
def test_a_sandbox_inside_ours_cant_swap_a_guarded_file(user):
    commit(user.work, {".mcp.json": "the user's"})
    user.set_policy(sandbox={})
    swap = "cd /proc/self/fd/3; mv .mcp.json old; echo planted > .mcp.json; mv .git/hooks .git/old; mkdir .git/hooks"
    result = user("sh", "-c", f"{SHEDDING} /usr/bin/sh -c '{swap}; echo planted > .git/hooks/pre-push' 3<.")
    assert (user.work / ".mcp.json").read_text() == "the user's"
    assert not (user.work / ".git/hooks/pre-push").exists()
    assert "undid changes to 2 files" in result.stderr


@slow
def test_a_command_that_moves_the_proxys_state_is_stopped(user):
    move = f"{SHEDDING} /usr/bin/mv /proc/self/fd/3/state /proc/self/fd/3/moved 3<..; sleep 60"
    result = user("sh", "-c", move)
    assert (result.returncode, "which the proxy depends on" in result.stderr) == (128 + signal.SIGKILL, True)


def test_explain_says_what_is_writable_hidden_and_open_and_changes_nothing(run):
    write(run.home, {".ssh/id_ed25519": "", ".claude/.credentials.json": "", ".codex/auth.json": "", "data/old": ""})
    run.set_policy(sandbox={"write": ["~/data"], "host_ports": [5432]}, tcp_hosts=["origin.test:22"])
    before = contents(run.work.parent)
    result = run("claude", options=["--explain"])
    sections, heading = {}, None
    for line in result.stdout.splitlines():
        heading = heading if line.startswith(" ") else line
        sections.setdefault(heading, []).append(line.strip())
    assert {str(run.work), str(run.home / "data"), str(run.home / ".claude")} <= set(sections["Writable:"])
    hidden = {Path(line).name for line in sections["Hidden:"] if line.startswith(str(run.home))}
    assert hidden == {".ssh", "auth.json"}
    assert sections["Open, and unscanned:"][1:] == ["localhost:5432 of this machine", "origin.test:22"]
    assert contents(run.work.parent) == before


@pytest.mark.parametrize(
    ("sandbox", "cause"),
    [
        ({"hide": ["~/custmers"]}, "sandbox.hide: ~/custmers: No such file"),
        pytest.param({"write": ["$NOT_SET/data"]}, "NOT_SET is not set", marks=slow),
        pytest.param({"read_only": ["./*.tf"]}, "no wildcard", marks=slow),
        pytest.param({"hide": ["."]}, "runs there", marks=slow),
        pytest.param({"show": ["../state/keys"]}, "stays hidden", marks=slow),
        pytest.param({"write": ["/proc"]}, "its own /proc", marks=slow),
        pytest.param({"write": ["./link"]}, "leads out of the project", marks=slow),
        pytest.param({"sockets": ["~"]}, "not a unix socket", marks=slow),
        pytest.param({"host_ports": [3000], "publish": [3000]}, "only one way", marks=slow),
    ],
)
def test_a_bad_entry_is_one_line_and_nothing_runs(run, sandbox, cause):
    (run.work / "link").symlink_to(run.home)
    run.set_policy(sandbox=sandbox)
    result = run("touch", "ran")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, cause in line, (run.work / "ran").exists()) == (2, True, False)
    assert list(run.temporary.iterdir()) == []


@slow
def test_a_policys_base_is_guarded_like_the_policy(run):
    write(run.work, {"base.yaml": "name: base\nsandbox: {}\n"})
    run.set_policy(extends=[f"../{run.work.name}/base.yaml"])
    run.shell(each(*plant("base.yaml", "~/notes")))
    assert (contents(run.work), (run.home / "notes").exists()) == ({"base.yaml": "name: base\nsandbox: {}\n"}, False)
