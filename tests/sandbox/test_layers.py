"""`run` with no --policy, and edits while it runs."""

import os
import subprocess

import pytest

from tests.sandbox.helpers import commit
from tests.support.origin import eventually
from tests.support.proxy import EGRESSGUARD, clean_environment

OPEN = 'allowed_domains: ["origin.test:*"]\nprivate_hosts: [origin.test]\n'
BARE = {"PATH": os.defpath, "XDG_CONFIG_HOME": ""}  # fewer package managers to ask


def trust(run, *arguments):
    command = [*EGRESSGUARD, "trust", "--state-dir", run.state, *arguments]
    subprocess.run(command, cwd=run.work, env=clean_environment(), check=True, capture_output=True)


class Shell:
    """A running sandbox that takes one line at a time."""

    def __init__(self, run, origin):
        self._run, self._origin = run, origin
        self.process = run.start("sh", env=BARE)
        assert self.do("echo ready") == "ready"

    def do(self, line):
        print(f"echo $({line})", file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def status(self, options=""):
        return self.do(f"curl {options} -so /dev/null -w '%{{http_code}}' {self._origin.url()}")

    def after(self, event, change):
        before = len(self._run.decisions(event))
        change()
        eventually(lambda: len(self._run.decisions(event)) > before)
        return self.status()

    def end(self):
        return self.process.communicate("", timeout=60)[1]


@pytest.mark.slow
def test_with_no_flags_it_is_safe_and_edits_from_outside_apply_at_once(run, origin):
    run.policy, user, project = None, run.home / ".config/egressguard/policy.yaml", run.work / "egressguard.yaml"
    (run.home / "diary").write_text("private")
    shell = Shell(run, origin)
    assert (shell.do("cat ~/diary"), shell.status()) == ("", "403")
    shell.do(f"mkdir -p {user.parent}; printf '{OPEN}' | tee {user} > {project}")
    assert not user.parent.exists()
    user.parent.mkdir(parents=True)
    assert shell.after("policy_loaded", lambda: trust(run)) == "200"
    assert shell.status("--noproxy '*'") == "200"
    assert shell.after("policy_loaded", lambda: user.write_text("blocked_domains: [origin.test]\n")) == "403"
    assert shell.after("policy_rejected", lambda: user.write_text("blocked: [\n")) == "403"
    assert shell.after("policy_loaded", lambda: user.write_text("sandbox: {publish: [39999]}\n")) == "200"
    errors = shell.end()
    [rejection] = [line for line in errors.splitlines() if str(user) in line]
    assert "keeping the last good policy" in rejection and "the change to sandbox needs a restart" in errors

    project.write_text("mode: monitor\n")
    explained = run(options=["--explain"], env=BARE)
    assert "counts as it was last accepted" in explained.stderr
    for line in ("origin.test:*  (project layer)", "39999, from this machine  (user layer)", "org  (built-in layer)"):
        assert line in explained.stdout


@pytest.mark.slow
@pytest.mark.parametrize("is_tracked", [False, True])
def test_the_commands_own_edit_of_the_policy_does_not_apply(run, origin, is_tracked):
    run.policy = run.work / "policy.yaml"
    run.policy.write_text("name: closed\n")
    if is_tracked:
        commit(run.work, {})
    shell = Shell(run, origin)
    if not is_tracked:
        assert shell.after("policy_loaded", lambda: run.policy.write_text(f"name: open\n{OPEN}")) == "200"
        run.policy.with_name("saved").write_text("name: closed\n")
        run.policy.with_name("saved").replace(run.policy)  # as an editor saves, which takes the mount off
        assert shell.after("policy_loaded", lambda: trust(run, run.policy)) == "403"
        shell.end()
        return
    shell.do(f"printf 'name: its\n{OPEN}' > policy.yaml")
    eventually(lambda: run.held() == {"policy.yaml": "held"})
    assert (shell.status(), run.policy.read_text()) == ("403", "name: closed\n")
    assert shell.after("policy_rejected", lambda: run.policy.write_text(f"name: other\n{OPEN}")) == "403"
    assert "held a change to" in shell.end()


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [False, {"write": ["~"]}])
def test_with_an_open_home_the_command_still_cannot_write_the_users_layer(run, sandbox):
    run.set_policy(sandbox=sandbox)
    script = "mkdir -p ~/.config/egressguard; echo 'mode: monitor' > ~/.config/egressguard/policy.yaml"
    assert "Read-only file system" in run("sh", "-c", script, env=BARE).stderr
    assert list((run.home / ".config/egressguard").iterdir()) == []


@pytest.mark.slow
def test_learning_with_no_policy_adds_to_the_template_and_keeps_its_comments(run, origin):
    run.policy, command = None, ["curl", "-fsS", origin.url("/docs")]
    (run.work / "egressguard.yaml").write_text("private_hosts: [origin.test]\n")
    trust(run)
    assert run(*command, options=["--learn", "learned.yaml"], env=BARE).stdout == "ok"
    run.policy = run.work / "learned.yaml"
    assert "# The first match wins." in run.policy.read_text()
    assert run(*command, env=BARE).stdout == "ok"
