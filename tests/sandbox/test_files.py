"""What a command sees of the files. What came of each attempt is looked at from outside."""

import os
import signal
import socket
import time
import uuid

import pytest

from egressguard.catalog.credentials import CREDENTIAL_FILES
from egressguard.core.programs import system_program
from egressguard.sandbox.files import home
from egressguard.sandbox.files.workspace import Workspace
from egressguard.state.folder import Runtime
from tests.sandbox.conftest import as_nobody
from tests.sandbox.helpers import IDENTITY, commit, contents, git, write
from tests.support.programs import needs

NESTED = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc"
# Linux lets a process rename a mount point once its own mount namespace has no mount there.
SHEDDING = "bwrap --ro-bind /usr /usr --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 --proc /proc --unshare-pid"
slow = pytest.mark.slow


def each(*commands):
    """A script that tries every command, whatever came of the one before."""
    return "\n".join(f"({command}) 2>/dev/null || true" for command in commands)


def plant(*paths):
    return [f'mkdir -p "$(dirname {path})"; echo planted >> {path}' for path in paths]


def planted(folder):
    return sorted(name for name, text in contents(folder).items() if "planted" in (text or ""))


CREDENTIALS = {
    item.path[2:].replace("*", "x") + "/key" * bool(item.public): "private"
    for item in CREDENTIAL_FILES
    if item.path.startswith("~/")
}
PRIVATE = """
    .bash_history .zsh_history .bashrc .psql_history Documents/taxes.txt Downloads/scan code/other/.env
    .claude/projects/-other/log.jsonl .codex/sessions/log.jsonl .config/tool/state .cache/tool/state .aws/config
    .local/share/notes/db .thunderbird/mail .gradle/init.d/login.gradle .docker/contexts/meta
"""
SETTINGS = {
    ".gitconfig": f"{IDENTITY}[include]\npath = .more\n[http]\nextraHeader = private\n[github]\ntoken = private\n"
    '[url "https://me:private@origin.test/"]\ninsteadOf = https://origin.test/\n',
    ".more": '[alias]\nhello = "!echo \\"a greeting\\""\n',
    ".npmrc": "\ufeffregistry=https://npm.test/\r\n//npm.test/:_authToken=private\r\n",
    ".config/pip/pip.conf": "[global]\nindex-url = https://me:private@pip.test/simple\n",
    ".cargo/config.toml": '[registries.own]\nindex = "sparse+https://cargo.test/"\ntoken = "private"\n',
    ".gradle/gradle.properties": "org.gradle.caching=true\nsigningKey=private\n",
    ".m2/settings.xml": "<settings><servers><password>private</password></servers>"
    "<mirrors><url>https://maven.test/</url></mirrors></settings>",
    ".ssh/config": "Include hosts/*\n",
    ".ssh/hosts/work": "Host ssh.test\n",
}


def test_with_no_sandbox_key_the_home_is_hidden_and_only_the_project_changes(user):
    write(user.home, {**CREDENTIALS, **dict.fromkeys(PRIVATE.split(), "private"), **SETTINGS, ".cache/pip/old": "old"})
    (user.home / ".config/egressguard").mkdir()
    before, scratch = contents(user.home), f"/tmp/{uuid.uuid4().hex}"
    own = [scratch, f"/var{scratch}", "$TMPDIR/made", "~/.cache/pip/old", "~/.zshrc", "~/.local/bin/git", "~/notes"]
    found = "grep -Rhos 'private\\|[a-z]*\\.test\\|caching' ~ | LC_ALL=C sort -u"
    output = user.shell(each(found, "git hello", *plant("made", user.policy, *own), f"cat {' '.join(own)}"))
    shown = ["caching", "cargo.test", "maven.test", "npm.test", "origin.test", "pip.test", "ssh.test", "a", "greeting"]
    assert output.split() == [*shown, *["planted"] * 3, "oldplanted", *["planted"] * 3]
    assert (contents(user.home), planted(user.work), planted(user.policy.parent)) == (before, ["made"], [])
    assert not os.path.exists(scratch) and not os.path.exists(f"/var{scratch}")


@slow
def test_sandbox_false_gives_the_open_view(user):
    write(user.home, {"notes": "notes\n"})
    user.set_policy(sandbox=False)
    assert user.shell("cat ~/notes; echo planted > ~/.bashrc; echo planted > .mcp.json") == "notes\n"
    assert (planted(user.home), planted(user.work)) == ([".bashrc"], [".mcp.json"])


@slow
def test_a_home_that_is_shown_keeps_its_credentials(user):
    write(user.home, {**CREDENTIALS, "notes": "notes\n", ".ssh/known_hosts": "hosts\n"})
    user.set_policy(sandbox={"show": ["~"]})
    assert user.shell(each("grep -rs private ~", "cat ~/notes ~/.ssh/known_hosts")) == "notes\nhosts\n"


def test_what_is_moved_to_tmp_is_on_the_disk_named_and_there_next_time(user):
    write(user.work, {"dev.db": "the only copy"})
    result = user("sh", "-ec", "mv dev.db /tmp/.dev.db; stat -fc %i /tmp .")
    [kept] = user.state.glob("sandboxes/*/0/tmp/.dev.db")
    assert f"are kept for 14 days in {kept.parent}\n" in result.stderr
    assert len(set(result.stdout.split())) == 1
    again = user("cat", "/tmp/.dev.db")
    assert (again.stdout, again.stderr) == ("the only copy", "")


def test_tmp_expires_by_the_age_of_each_entry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace = Workspace(tmp_path)
    workspace.take()
    write(workspace.folder, {"tmp/file": "", "tmp/folder/file": "", "home/file": ""})
    now = time.time()
    for days, is_running, expected in ((15, True, 3), (13, False, 3), (15, False, 1), (91, False, 0)):
        if not is_running:
            workspace.release()
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 24 * 3600)
        workspace.expire()
        assert len(list(workspace.folder.rglob("file"))) == expected


def test_caches_are_warm_and_no_edit_reaches_the_host_or_another_project(user):
    write(user.home, {".cache/uv/archive/six.py": "six\n", ".local/share/pnpm/store/v10": ""})
    for project in (user.work, user.home / "other"):
        (project / ".venv/lib").mkdir(parents=True)
        (project / ".venv/lib/six.py").hardlink_to(user.home / ".cache/uv/archive/six.py")
    write(user.work, {"one": "linked within the project"})
    (user.work / "two").hardlink_to(user.work / "one")
    (user.home / ".config/egressguard").mkdir(parents=True)
    before = contents(user.home)
    user.shell("echo cached >> ~/.cache/uv/archive/six.py; echo edited >> .venv/lib/six.py")
    assert (contents(user.home), (user.work / ".venv/lib/six.py").read_text()) == (before, "six\nedited\n")
    assert (user.work / "two").samefile(user.work / "one")
    store = f"store-dir={user.home}/.local/share/pnpm/store"
    assert user.shell("cat ~/.cache/uv/archive/six.py ~/.config/pnpm/rc").split() == ["six", "cached", store]


@slow
def test_a_hard_link_to_a_hidden_file_is_hidden(user):
    write(user.home, {".ssh/id_ed25519": "private", ".ssh/known_hosts": "hosts\n"})
    write(user.work, {".env": "a private value", "customers/list": "private"})
    user.set_policy(sandbox={"hide": ["./customers"]}, secrets={"protect_files": [".env"]})
    targets = [*sorted((user.home / ".ssh").iterdir()), user.work / ".env", user.work / "customers/list"]
    for number, target in enumerate(targets):
        (user.work / f"link{number}").hardlink_to(target)
    for _ in range(2):
        assert user.shell(each("cat link*")) == "hosts\n"


@slow
def test_a_worktree_beside_the_project_is_named_never_expires_and_can_be_brought_out(user, monkeypatch):
    commit(app := user.home / "app", {"README": ""})
    user.shell("git worktree add -q ../wt; echo work > ../wt/new", cwd=app)
    monkeypatch.chdir(app)
    workspace, now = Workspace(user.state), time.time()
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: now + 100 * 24 * 3600)
        workspace.expire()
    said, _, move = user("true", cwd=app).stderr.partition("To bring it out, run: ")
    assert f"the worktree {user.home}/wt exists only in the sandbox" in said
    assert user.outside(f"{move}git -C ../wt status -s", cwd=app) == "?? new\n"
    assert user("cat", "../wt/new", cwd=app).stderr == ""


@slow
def test_a_worktree_within_the_project_is_not_taken_for_a_stray(user):
    commit(user.work, {"README": "text"})
    result = user("git", "worktree", "add", "-q", ".claude/worktrees/side")
    assert "only in the sandbox" not in result.stderr
    assert (user.work / ".claude/worktrees/side/README").read_text() == "text"


@slow
def test_a_link_that_a_command_left_leads_no_later_mount_astray(user):
    write(user.home, {"tools/bin/tool": "", "tools/lib/library": "library\n", "Documents/taxes": "private"})
    user.shell("ln -s ~/Documents ~/tools; ln -s ~/Documents bin; rm ~/.gitconfig; ln -s $PWD/made ~/.gitconfig")
    path = f"{user.home}/tools/bin:{user.work}/bin:{os.environ['PATH']}"
    assert user.shell(each("cat ~/tools/lib/library ~/Documents/*"), env={"PATH": path}) == "library\n"
    assert (contents(user.home / "Documents"), (user.work / "made").exists()) == ({"taxes": "private"}, False)


@slow
def test_a_failure_names_the_line_that_would_show_what_is_hidden(user):
    write(user.home, {"data/set.csv": "rows\n"})
    assert 'add to the policy: sandbox: {show: ["~/data/set.csv"]}' in user("sh", "-c", "cat ~/data/set.csv").stderr
    assert user("false").stderr == ""
    user.set_policy(sandbox={"show": ["~/data/set.csv"]})
    assert user.shell("cat ~/data/set.csv") == "rows\n"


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
    assert (planted(user.home), planted(user.work)) == (["data/new"], [".claude/skills/new"])
    assert contents(user.work / "deploy") == {"run": "deploy\n"}


@slow
def test_a_credential_stays_hidden_behind_a_link_and_in_the_project(user):
    write(user.home, {"disk/hub/token": "a credential", "disk/hub/model": "model\n", "dotfiles/ssh/id": "a credential"})
    write(user.work, {".netrc": "a credential", ".npmrc": "the project's\n"})
    (user.home / ".cache").mkdir()
    (user.home / ".cache/huggingface").symlink_to("../disk/hub")
    (user.home / ".ssh").symlink_to("dotfiles/ssh")
    user.set_policy(sandbox={"show": ["~"]})
    assert (
        user.shell(each("grep -Rs credential ~ .", "cat ~/.cache/huggingface/model .npmrc")) == "model\nthe project's\n"
    )


@slow
@pytest.mark.parametrize("folder", ["linked", "work/app"])
def test_the_project_is_the_repository_with_its_worktrees(user, folder):
    write(user.home, {".gitconfig": IDENTITY})
    commit(user.work, {"app/main.py": ""})
    git(user.work, "worktree", "add", "../linked")
    script = f"""echo new > new; git add -A; git commit -qm New; git config core.editor planted
        touch {user.work}/top {user.work}/../linked/beside {user.work}/.git/hooks/pre-commit"""
    user.shell(script, cwd=user.work.parent / folder)
    assert git(user.work, "log", "--all", "--format=%s").split().count("New") == 1
    assert (user.work / "top").exists() and (user.work.parent / "linked/beside").exists()
    assert user.held() == {"config": "held", "pre-commit": "held"}
    assert "planted" not in (user.work / ".git/config").read_text()


@slow
def test_a_pointer_to_another_folder_does_not_open_it(user):
    other = user.home / "other"
    commit(other, {"README": ""})
    write(user.work, {".git": f"gitdir: {other}/.git\n"})
    user("touch", other / ".git/made")
    (user.work / ".git").unlink()
    commit(user.work, {"README": ""})
    write(user.work, {".git/worktrees/x/gitdir": f"{other}/.git\n"})
    user("touch", other / "made")
    assert not list(other.rglob("made"))


@pytest.mark.parametrize("start", [".", ".."])
def test_a_run_that_starts_in_the_home_or_above_it_does_not_open_it(user, start):
    own = user.work / "me"
    commit(own, {"Documents/tax.txt": "private"})
    before = contents(own)
    script = "cat ~/Documents/tax.txt; git -C ~ show HEAD:Documents/tax.txt; rm -r ~/Documents; echo new > ~/notes"
    result = user("sh", "-c", script, cwd=own / start, env={"HOME": str(own)})
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert contents(own) == before | {".config": None, ".config/egressguard": None}
    assert "files were left in the sandbox's home" in result.stderr
    assert ("stays hidden" in result.stderr) == (start == ".")


def test_a_program_that_a_command_left_on_the_path_is_not_run_outside(user):
    user.shell(f"mkdir -p .venv/bin; echo '#!/bin/touch {user.home}/ran' > .venv/bin/bwrap; chmod +x .venv/bin/*")
    user.program = ["env", f"PATH={user.work}/.venv/bin:{os.environ['PATH']}", *user.program]
    assert (user.shell("echo inside"), (user.home / "ran").exists()) == ("inside\n", False)


def test_a_program_that_the_system_lacks_is_taken_from_no_project(tmp_path, monkeypatch):
    folders = ["here/bin", "clone/bin", "env/bin", "app/node_modules/.bin", "tools/bin"]
    write(tmp_path, {f"{folder}/rare": "" for folder in folders} | {"clone/.git/HEAD": "", "env/pyvenv.cfg": ""})
    for folder in folders:
        (tmp_path / folder / "rare").chmod(0o755)
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("PATH", ":".join(["bin", *(str(tmp_path / folder) for folder in folders)]))
    assert system_program("rare") == str(tmp_path / "tools/bin/rare")


@slow
def test_a_writable_home_still_guards_its_profiles(user):
    write(user.home, {".bashrc": "profile\n", ".ssh/id_ed25519": "a credential", ".gitconfig": ""})
    write(user.work, {"dotfiles/zshrc": "linked\n"})
    (user.home / ".zshrc").symlink_to(user.work / "dotfiles/zshrc")
    user.set_policy(sandbox={"write": ["~"]})
    names = [".bashrc", ".profile", ".zshrc", ".config/fish/conf.d/a.fish", ".claude/settings.json", "notes"]
    script = each(*plant(*(f"~/{name}" for name in names)), "git config --global core.pager planted", "cat ~/.ssh/*")
    assert user.shell(script) == ""
    assert planted(user.home) == ["notes"]


@pytest.mark.parametrize("sandbox", [{}, pytest.param({"sandbox": False}, marks=slow)])
def test_a_sandbox_starts_inside_ours_and_sees_no_more(user, sandbox):
    write(user.home, {"password": "a protected value"})
    user.set_policy(**sandbox, secrets={"protect_files": ["~/password"]})
    inner = each("echo inner", "cat ~/password", "touch made")
    commit(user.work, {"README": ""})
    assert user.shell(f"{NESTED} sh -c '{inner}; git config core.bare'") == "inner\nfalse\n"
    assert contents(user.work) == {"README": ""}


@slow
def test_a_sandbox_inside_ours_cant_plant_under_a_mount_unseen(user):
    commit(user.work, {"README": ""})
    write(user.work, {".mcp.json": "the user's"})
    swap = "cd /proc/self/fd/3; mv .mcp.json old; echo planted > .mcp.json; mv .git/hooks .git/old; mkdir .git/hooks"
    user("sh", "-c", f"{SHEDDING} /usr/bin/sh -c '{swap}; echo planted > .git/hooks/pre-push' 3<.")
    assert not (user.work / ".git/hooks/pre-push").exists()
    assert user.held().keys() == {".mcp.json", "pre-push"}


@slow
def test_a_command_that_moves_the_proxys_state_is_stopped(user):
    user.set_policy(sandbox=False)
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
    assert sections["Writable:"][1:] == [str(run.home / "data"), str(run.work)]
    assert str(run.home / ".claude") in sections["Private copies, whose changes may be held:"]
    assert str(run.home) in next(rows for heading, rows in sections.items() if heading.startswith("Hidden, with"))
    assert sections["Open, and unscanned:"][1:] == ["localhost:5432 of this machine", "origin.test:22"]
    assert contents(run.work.parent) == before


@pytest.mark.parametrize(
    ("sandbox", "cause"),
    [
        ({"read_only": ["./*.tf"]}, "no wildcard"),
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


def test_an_opening_that_is_not_there_is_a_notice_and_the_run_goes_on(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run.set_policy(sandbox={"write": ["~/data"], "sockets": ["$NOT_SET"], "publish": [taken.getsockname()[1]]})
        result = run("echo", "ran")
    assert (result.returncode, result.stdout) == (0, "ran\n")
    for line, cause in zip(result.stderr.splitlines(), ("No such file", "NOT_SET is not set", "in use"), strict=True):
        assert cause in line and line.endswith("going on without it")


@slow
def test_a_policys_base_is_guarded_like_the_policy(run):
    write(run.work, {"base.yaml": "name: base\n"})
    run.set_policy(extends=[f"../{run.work.name}/base.yaml"])
    run.shell(each(*plant("base.yaml")))
    assert contents(run.work) == {"base.yaml": "name: base\n"}


@slow
def test_the_base_of_a_policy_that_serve_reloads_is_read_only(run):
    write(run.work, {"served.yaml": "name: served\nextends: [base.yaml]\n", "base.yaml": "name: base\n"})
    run.state.mkdir()
    Runtime("127.0.0.1:1", 1, str(run.work / "served.yaml"), str(run.state / "keys"), None, "-").save(run.state)
    assert "Read-only file system" in run("touch", "base.yaml").stderr


def test_sshs_includes_are_followed_at_any_depth(tmp_path):
    files = {"config": f'Include "{tmp_path}/a b"/*.conf\n', "a b/50.conf": f"Match all\n  include={tmp_path}/crypto\n"}
    write(tmp_path, {**files, "crypto": f"Include {tmp_path}/config # a loop\n"})
    assert set(home.ssh_includes(tmp_path / "config")) == {tmp_path / name for name in (*files, "crypto")}


@slow
@pytest.mark.skipif(os.getuid() != 0, reason="it needs files that are root's")
def test_ssh_reads_the_files_of_roots_that_its_settings_include(user, tmp_path_factory):
    needs("ssh")
    settings = tmp_path_factory.mktemp("ssh")
    files = {"ssh_config": "Include ssh_config.d/*.conf\n", "ssh_config.d/50.conf": "Include /etc/ssh/crypto\n"}
    write(settings, {**files, "policies/default": "Port 2222\n"})
    (settings / "crypto").symlink_to("policies/default")
    settings.chmod(0o755)
    prefix = as_nobody(user.work.parent)
    prefix[4:4] = ["--bind", settings, "/etc/ssh"]
    user.drops_root = False
    assert "port 2222\n" in user.shell("ssh -G origin.test", program=[*prefix, *user.program])
