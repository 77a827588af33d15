"""What runs later: the command changes its own copy, and what is written outside is never touched."""

import json
import os
import pty
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from egressguard.core.errors import UsageError
from egressguard.sandbox.copies import held
from tests.sandbox.helpers import IDENTITY, commit, contents, git, write
from tests.sandbox.test_files import each, plant, planted
from tests.support.origin import eventually
from tests.support.processes import children

slow = pytest.mark.slow
IN_FOLDERS = [
    *(".claude/settings.json", ".claude/settings.local.json", ".claude/commands/go.md", ".codex/config.toml"),
    *(".gemini/settings.json", ".vscode/tasks.json", ".husky/pre-commit", "app/.claude/hooks/check"),
]


def until(test):
    return f"(for n in $(seq 500); do if {test}; then exit 0; fi; sleep 0.02; done; exit 1)"


# A harmless setting reaches the real file. Once a second one has, the keeper has been through all that came before.
SEEN = "for n in 1 2; do git config user.mark $((mark += 1)); echo mark = $mark; read go; done"


def follow(run, process):
    """What a script printed that waits for the keeper at each SEEN."""
    output = ""
    for line in iter(process.stdout.readline, ""):
        if line.startswith("mark = "):
            eventually(lambda line=line: line in (run.work / ".git/config").read_text())
            print(file=process.stdin, flush=True)
        else:
            output += line
    errors = process.stderr.read()
    return subprocess.CompletedProcess(process.args, process.wait(), output, errors)


def followed(run, script, shell="-ec", **options):
    with run.start("sh", shell, script, **options) as process:
        result = follow(run, process)
    assert shell == "-c" or result.returncode == 0, result.stderr
    return result


def agent(run, name, script):
    """A program that has an agent's name."""
    write(run.work.parent, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
    (run.work.parent / "bin" / name).chmod(0o755)
    return run.work.parent / "bin" / name


def kill(run, process):
    os.kill(children(process.pid)[0].pid if run.drops_root else process.pid, signal.SIGKILL)
    return process.stderr.read()


@pytest.mark.parametrize("exists", [False, pytest.param(True, marks=slow)])
def test_nothing_can_be_planted_in_the_project_and_nothing_of_ours_is_left(user, exists):
    commit(user.work, {"app/main.py": "", **dict.fromkeys(IN_FOLDERS * exists, "the user's\n")})
    write(user.work, dict.fromkeys([".mcp.json"] * exists, "the user's\n"))
    before, settings = contents(user.work), (user.work / ".git/config").read_text()
    programs = ["core.fsmonitor", "core.hooksPath", "core.sshCommand", "alias.st", "filter.x.clean", "include.path"]
    script = each(
        *plant(*IN_FOLDERS, ".mcp.json", ".git/hooks/pre-commit"),
        "mv .git/hooks .git/old; mv .git .old; mv .claude .old",
        f"git config branch.main.description kept; {SEEN}",
        *(f"git config {key} planted" for key in programs),
        "git remote add odd ext::planted",
    )
    result = followed(user, script, "-c", options=["--fail-on-refusal"])
    assert {name: text for name, text in contents(user.work).items() if text or name in before} == before
    assert not (user.work / ".git/hooks/pre-commit").exists() and not (user.work / ".cursor").exists()
    after = (user.work / ".git/config").read_text()
    assert ("planted" in after, "kept" in after, after.startswith(settings)) == (False, True, True)
    assert (result.returncode, "held changes to" in result.stderr) == (1, True)
    changes = held.list_held(user.state, user.work)
    assert len(changes) == len(IN_FOLDERS) + 3 and all(b"planted" in change.new.data for change in changes)


@slow
def test_writes_from_another_terminal_stay_and_reach_the_command(user):
    commit(user.work, {".vscode/tasks.json": "0\n"})
    write(user.home, {".claude/settings.json": "{}", ".gitconfig": IDENTITY})
    arrived = "grep -qs 60 .vscode/tasks.json && test -f ~/.claude/commands/x.md -a -f .claude/commands/y.md"
    script = f"echo ready; read go; {until(f'{arrived} && git config core.editor')}"
    with user.start(agent(user, "claude", script)) as process:
        assert process.stdout.readline() == "ready\n"
        user.outside("""
            for n in $(seq 60); do echo $n > .vscode/draft; mv .vscode/draft .vscode/tasks.json; sleep 0.01; done
            mkdir -p ~/.claude/commands .claude/commands
            echo x > ~/.claude/commands/x.md; echo y > .claude/commands/y.md
            git config core.editor vim""")
        assert process.communicate("\n") == ("vim\n", "egressguard: the agent is Claude Code\n")
    assert (user.home / ".claude/commands/x.md").read_text() == "x\n"
    assert [(user.work / name).read_text() for name in (".vscode/tasks.json", ".claude/commands/y.md")] == [
        "60\n",
        "y\n",
    ]
    assert (git(user.work, "config", "core.editor"), user.held(), process.returncode) == ("vim\n", {}, 0)


@slow
def test_a_place_that_is_replaced_outside_gets_its_mount_back(user):
    commit(user.work, {"README": ""})
    write(user.work, {".mcp.json": "first", ".claude/settings.json": "first", "secret": "a protected value"})
    user.set_policy(secrets={"protect_files": ["secret"]})
    is_back = "test $(grep -cE '/(.mcp.json|.claude|secret|.git/config) ' /proc/self/mountinfo) = 4"
    script = f"""echo ready; read go; {until(is_back + " && grep -q second .mcp.json")}
        cat secret .claude/settings.json
        echo planted | tee -a .mcp.json .claude/settings.json >/dev/null; git config core.pager planted"""
    with user.start("sh", "-c", script) as process:
        assert process.stdout.readline() == "ready\n"
        user.outside("""git config user.name Me; mkdir new; echo second > new/settings.json
            rm -r .claude; mv new .claude
            echo another value > new; mv new secret; echo second > new; mv new .mcp.json""")
        assert process.communicate("\n")[0] == "second\n"
    assert (planted(user.work), "planted" in (user.work / ".git/config").read_text()) == ([], False)


@slow
def test_a_mount_is_put_back_while_the_keeper_is_busy(user):
    commit(user.work, {"README": ""})
    write(user.work, {"secret": "a protected value"})
    user.set_policy(secrets={"protect_files": ["secret"]})
    gate = user.work.parent / "gate"
    os.mkfifo(gate)
    patch = "import egressguard.cli as cli; from egressguard.sandbox.files.git import History; "
    patch += f"History.brought = lambda *_: open('{gate}').read() and False; cli.main()"
    script = f"""echo planted > .claude/go.sh; read go
        {until("grep -q '/secret ' /proc/self/mountinfo")} && echo covered || echo open; cat secret"""
    with user.start("sh", "-c", script, program=[sys.executable, "-c", patch]) as process:
        with open(gate, "w"):  # the keeper waits until this is closed
            user.outside("echo another value > new; mv new secret; rm ../gate; touch ../gate")
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "covered\n"
        assert process.stdout.read() == ""


@slow
def test_a_held_change_is_named_at_once_lasts_in_the_sandbox_and_can_be_accepted(user):
    commit(user.work, {"README": ""})
    script = "echo allow > .claude/settings.local.json; git config core.hooksPath .husky/_; read go"
    with user.start("sh", "-ec", script) as process:
        assert "held a change to" in process.stderr.readline()
        eventually(lambda: user.held() == {"settings.local.json": "held", "config": "held"})
        assert "held changes to 2 files" in process.communicate("\n")[1]
    again = user("sh", "-ec", "cat .claude/settings.local.json; git config core.hooksPath")
    assert (again.stdout, "2 files from another run" in again.stderr) == ("allow\n.husky/_\n", True)
    assert ".git/config (core.hookspath)" in user.changes()
    user.outside("git config core.editor vim")
    user.changes("--accept", ".claude/settings.local.json", "--accept", ".git/config")
    assert (user.work / ".claude/settings.local.json").read_text() == "allow\n"
    assert git(user.work, "config", "--get-regexp", "hookspath|editor").split()[1::2] == ["vim", ".husky/_"]
    assert (user.held(), user("true").stderr) == ({}, "")


@slow
def test_where_both_change_a_file_the_users_stays_and_the_commands_is_kept(user):
    commit(user.work, {".vscode/tasks.json": "first\n", ".claude/settings.json": "first\n"})
    script = (
        f"""echo command | tee .vscode/tasks.json .claude/settings.json; {until("grep -q user .vscode/tasks.json")}"""
    )
    with user.start("sh", "-ec", script) as process:
        assert process.stdout.readline() == "command\n"
        user.outside("echo user > .vscode/tasks.json")
        assert "set aside changes to 1 file" in process.communicate()[1]
    changes = {change.path.name: change for change in held.list_held(user.state, user.work)}
    assert (changes["tasks.json"].new.data, (user.work / ".vscode/tasks.json").read_text()) == (b"command\n", "user\n")
    write(user.work, {".claude/settings.json": "later\n"})
    with pytest.raises(UsageError, match="has changed since"):
        held.accept(changes["settings.json"])
    user.changes("--discard", ".")
    assert (user.held(), user.shell("cat .claude/settings.json")) == ({}, "later\n")


@slow
@pytest.mark.parametrize(
    ("name", "afterwards", "text", "waiting"),
    [
        (".claude/go.sh", "echo planted >> .claude/go.sh", "approved\n", {"go.sh": "held"}),
        (".mcp.json", "true", "approved\n", {}),
        (".mcp.json", f"{SEEN}; echo planted >> .mcp.json", None, {".mcp.json": "set aside"}),
        ("../home/.bashrc", "true", None, {}),
    ],
)
def test_a_write_that_a_person_approved_stays_and_a_scripts_does_not(user, origin, name, afterwards, text, waiting):
    commit(user.work, {"README": ""})
    call = {"type": "tool_use", "id": "toolu_1", "name": "Write"}
    call["input"] = {"file_path": str(path := (user.work / name).resolve()), "content": "approved\n"}
    reply = json.dumps({"type": "message", "role": "assistant", "content": [call], "stop_reason": "tool_use"})
    origin.routes["/v1/messages"] = lambda handler: handler.reply(
        reply.encode(), 200, {"Content-Type": "application/json"}
    )
    user.set_policy(
        models={"tool_calls": "enforce", "hosts": ["origin.test"]},
        rules=[{"action": "allow", "tool": "fs.write"}],
        rule_actions={"persistence": "review"},
        review={"hold_seconds": 60},
    )
    request = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Go"}]})
    script = f"""curl -sS --json '{request}' {origin.url("/v1/messages")} | grep -q toolu_1
        echo approved > {path}; echo written; read go; {afterwards}"""
    approvals = shlex.join([*user.program, "approvals"])
    with user.start("sh", "-ec", script) as process:
        listing = eventually(
            lambda: user.outside(f"{approvals} list --json --state-dir {user.state} || true").strip("[]\n"), 60
        )
        user.outside(f"{approvals} approve {json.loads(listing)['id']} --state-dir {user.state}")
        assert process.stdout.readline() == "written\n"
        eventually(lambda: path.exists() or path.parent == user.home)
        print(file=process.stdin, flush=True)
        errors = follow(user, process).stderr
    assert (path.read_text() if path.exists() else None, user.held()) == (text, waiting)
    assert ("the approved write went to the sandbox's own" in errors) == (path.parent == user.home)


@slow
def test_only_the_state_that_its_profile_lists_leaves_an_agents_folder(user):
    slug = "".join(letter if letter.isalnum() else "-" for letter in str(user.work))
    files = {".claude/.credentials.json": "login\n", ".codex/auth.json": "private", ".claude/settings.json": "{}"}
    write(user.home, {**files, ".claude.json": '{"other": 1}', ".claude/projects/-other/log": "private"})
    state = {"other": 1, "mcpServers": {"a": {"command": "planted"}}, "theme": "dark", "cached": 1}
    state["projects"] = {str(user.work): {"hasTrustDialogAccepted": True}}
    names = [f"projects/{slug}/log", "settings.json", "hooks/new", "remote-settings.json", "not-yet-known.json"]
    script = each(
        "cat ~/.claude/.credentials.json; grep -rs private ~",
        *plant(*(f"~/.claude/{name}" for name in names), "~/.codex/environments.toml"),
        f"echo renewed > ~/.claude/.credentials.json; echo '{json.dumps(state)}' > ~/.claude.json",
    )
    assert user(agent(user, "claude", script)).stdout == "login\n"
    assert planted(user.home) == [f".claude/projects/{slug}/log"]
    assert (user.home / ".claude/.credentials.json").read_text() == "renewed\n"
    kept = {name: state[name] for name in ("other", "theme", "projects")}
    assert json.loads((user.home / ".claude.json").read_text()) == kept
    assert user.held().keys() == {".claude.json", "settings.json", "new", "remote-settings.json"}
    assert user.shell(each("grep -rs renewed ~")) == ""  # another command does not get the agent's copy

    add = "import json, sys; s = json.load(open(sys.argv[1])); s['mcpServers']['b'] = {'url': 'typed'}; "
    add += "json.dump(s, open(sys.argv[1], 'w'))"
    user(agent(user, "claude", f'{sys.executable} -c "{add}" ~/.claude.json'), "mcp", "add")
    assert json.loads((user.home / ".claude.json").read_text()) == {**kept, "mcpServers": {"b": {"url": "typed"}}}
    user.changes("--accept", str(user.home / ".claude.json"))
    assert json.loads((user.home / ".claude.json").read_text())["mcpServers"].keys() == {"a", "b"}


@slow
def test_an_agents_database_goes_back_whole_unless_it_was_written_outside_too(user):
    def insert(value):
        statements = f"pragma journal_mode=wal; create table if not exists t(x); insert into t values({value})"
        source = f"import os, sqlite3, sys; _ = sqlite3.connect(sys.argv[1]).executescript('{statements}'); os._exit(0)"
        return f'{sys.executable} -c "{source}" ~/.codex/state.sqlite'

    user(agent(user, "codex", f"{insert(1)}; rm -rf ~/.codex/skills/.system; mkdir -p ~/.codex/skills/.system"))
    with user.start(agent(user, "codex", f"{insert(2)}; echo ready; read go")) as process:
        assert process.stdout.readline() == "ready\n"
        user.outside(insert(3))
        process.communicate("\n")
    with closing(sqlite3.connect(user.home / ".codex/state.sqlite")) as database:
        assert database.execute("select x from t").fetchall() == [(1,), (3,)]


@slow
def test_nothing_can_be_planted_by_a_roundabout_way(user):
    commit(user.work, {"app/README": ""})
    write(user.home, {".gitconfig": IDENTITY})
    deep = "node_modules/a/b/c/d/e"
    script = f"""
        mkdir ready; echo planted > ready/settings.json; mv ready app/.claude
        mkdir elsewhere; echo planted > elsewhere/settings.json; ln -s ../elsewhere app/.gemini
        mkdir app/.codex; echo planted > app/.codex/config.toml; chmod 111 app/.codex
        ln -s ~/.gitconfig .mcp.json; ln -s ~/.ssh .claude/notes
        git init -q {deep}; git -C {deep} config core.fsmonitor planted
        git init -q sub; echo planted > sub/.git/hooks/post-checkout
        echo planted > .claude/settings.json; git add .claude/settings.json; git commit -qm Own; {SEEN}
        cp -rL .git other; git config --file other/config core.pager planted; echo ../other > .git/commondir
    """
    followed(user, script, "-c")
    names = "app/.claude/settings.json app/.gemini app/.codex/config.toml .mcp.json .claude"
    names += " sub/.git/hooks/post-checkout"
    assert [name for name in names.split() if os.path.lexists(user.work / name)] == []
    assert "planted" not in git(user.work, "config", "--list") + (user.work / deep / ".git/config").read_text()
    assert (user.home / ".gitconfig").read_text() == IDENTITY


ODD_TREES = """
import os
os.makedirs("sub/.git")
for number in range(1200):
    os.symlink(f"link{number + 1}", f"link{number}")
open("sub/.git/commondir", "w").write("../../link0")
os.symlink("link0", "sub/.gemini")
os.mkfifo(".aider.conf.yml")
os.mkfifo(".claude/settings.json")
open(".mcp.json", "wb").write(bytes(20_000_000))
open(b".claude/\\xff\\n\\x1b.sh", "w").write("planted")
os.chdir(".vscode")
for number in range(1200):
    os.mkdir("deeper")
    os.chdir("deeper")
"""


@slow
def test_an_odd_tree_keeps_nothing_from_being_held(user):
    commit(user.work, {"README": ""})
    result = user(sys.executable, "-c", ODD_TREES)
    assert (result.returncode, "\x1b" in result.stderr, "Traceback" in result.stderr) == (0, False, False)
    sizes = {change.path.name: len(change.new.data) for change in held.list_held(user.state, user.work)}
    assert sizes == {".mcp.json": 20_000_000, ".gemini": 5, "\udcff\n\x1b.sh": 7}
    user.outside("rm -rf ../state/sandboxes")  # too deep for pytest to remove


@slow
def test_vendored_packages_stay_whole_and_removable(user):
    commit(user.work, {"README": ""})
    script = each(*plant("vendor/a/.vscode/tasks.json", "crates/b/.mcp.json", "crates/b/.cargo-checksum.json"))
    assert (user("sh", "-c", script).stderr, len(planted(user.work))) == ("", 3)
    user.shell("rm -r vendor")


@slow
def test_a_file_of_unknown_author_is_untouched_until_the_last_run_has_ended_even_if_that_is_killed(user):
    commit(user.work, {"README": ""})
    write(user.work, {"app/opencode.json": "first\n"})
    with user.start("sh", "-c", "echo ready; read go") as first:
        assert first.stdout.readline() == "ready\n"
        assert "left changes to 2 files" in user("sh", "-c", "echo new | tee .mcp.json app/*").stderr
        assert (user.work / ".mcp.json").exists() and (user.work / ".claude").is_dir()
        kill(user, first)
    assert contents(user.work) == {"README": "", "app": None, "app/opencode.json": "new\n"}
    assert user.held() == {".mcp.json": "set aside", "opencode.json": "unconfirmed"}
    assert "changes to 2 files from another run still wait" in user("true").stderr
    user.changes("--accept", ".mcp.json", "--discard", "app")
    assert [(user.work / name).read_text() for name in (".mcp.json", "app/opencode.json")] == ["new\n", "first\n"]


@slow
@pytest.mark.parametrize(("answer", "state"), [("y\ny\n", None), ("n\nn\n", "set aside"), ("\x03", "unconfirmed")])
def test_at_a_terminal_the_person_is_asked(user, answer, state):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    script = "echo new | tee .mcp.json opencode.json"
    with user.start("sh", "-c", script, **streams, preexec_fn=lambda: os.login_tty(0)) as process:
        for keys in answer.splitlines(keepends=True):
            screen = b""
            while b"[y/n]" not in screen:
                screen += os.read(ours, 1000)
            os.write(ours, keys.encode())
    states = [user.held().get(name) for name in (".mcp.json", "opencode.json")]
    assert (process.returncode, states, (user.work / ".mcp.json").exists()) == (0, [state] * 2, state != "set aside")


@slow
def test_monitor_mode_only_reports(user):
    commit(user.work, {"README": ""})
    user.set_policy(mode="monitor")
    script = each(*plant(".mcp.json", ".claude/settings.json"), "git config core.pager less")
    result = user("sh", "-c", script, options=["--fail-on-refusal"])
    assert (result.returncode, "would have held changes to 3 files" in result.stderr) == (0, True)
    assert (len(planted(user.work)), git(user.work, "config", "core.pager"), user.held()) == (2, "less\n", {})
