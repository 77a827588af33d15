import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

import egressguard
from egressguard.sandbox.copies.held import list_held
from tests.sandbox.helpers import with_landlock
from tests.support.origin import Origin, OriginCa
from tests.support.programs import needs
from tests.support.proxy import EGRESSGUARD, POLICY, RESOLVE, clean_environment


class Runner:
    """Runs `egressguard run` in `work`, with its state, policy and temporary folder beside that."""

    def __init__(self, folder, ca):
        self.work, self.state, self.temporary = folder / "work", folder / "state", folder / "tmp"
        self.policy = folder / "config" / "policy.yaml"
        self.home = folder / "home"
        for made in (self.work, self.temporary, self.policy.parent, self.home):
            made.mkdir()
        self.set_policy()
        self._ca = ca
        self.program = EGRESSGUARD
        self.drops_root = False

    def set_policy(self, **keys):
        self.policy.write_text(yaml.safe_dump({**POLICY, **keys}))

    def start(self, *command, options=(), env=None, program=None, **popen):
        program = [*(as_nobody(self.work.parent) if self.drops_root else ()), *(program or self.program)]
        own = ["--state-dir", self.state, "--upstream-ca", self._ca.ca, *RESOLVE, *options]
        if self.policy:
            own = ["--policy", self.policy, *own]
        return subprocess.Popen(
            [*program, "run", *own, "--", *command],
            env=clean_environment(**{"TMPDIR": str(self.temporary), "HOME": str(self.home), **(env or {})}),
            text=True,
            **{
                "cwd": self.work,
                "stdin": subprocess.PIPE,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE,
                **popen,
            },
        )

    def __call__(self, *command, input="", **arguments):
        with self.start(*command, **arguments) as process:
            try:
                output = process.communicate(input, timeout=90)
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def python(self, source, *arguments, **options):
        """What a script printed as JSON."""
        result = self(sys.executable, "-c", source, *map(str, arguments), **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def shell(self, script, **options):
        """What a script printed. Each of its commands must pass."""
        result = self("sh", "-ec", script, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def outside(self, script, **options):
        """What a script printed that the same user ran in another terminal."""
        prefix = as_nobody(self.work.parent) if self.drops_root else []
        environment = clean_environment(HOME=str(self.home), TMPDIR=str(self.temporary))
        done = subprocess.run(
            [*prefix, "sh", "-ec", script],
            **{"cwd": self.work, **options},
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def changes(self, *options):
        return self.outside(shlex.join([*EGRESSGUARD, "changes", "--state-dir", str(self.state), *options]))

    def held(self):
        """The state of each change that waits, by the file's name."""
        return {change.path.name: change.state for change in list_held(self.state, self.work)}

    def decisions(self, event="decision"):
        records = map(json.loads, (self.state / "audit.jsonl").read_text().splitlines())
        return [record for record in records if record["event"] == event]


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return OriginCa(tmp_path_factory.mktemp("origin-ca"))


@pytest.fixture
def origin(ca):
    with Origin(ca) as server:
        yield server


@pytest.fixture
def run(tmp_path, ca):
    needs("bwrap", "curl")
    return Runner(tmp_path, ca)


@pytest.fixture(params=[None, pytest.param(4, marks=pytest.mark.slow)], ids=["this kernel", "Landlock 4"])
def user(run, request):
    """`run` for a user who is not root, with Landlock as it is or held to a version."""
    run.program = with_landlock(request.param)
    if os.getuid() == 0:
        needs("setpriv")
        run.drops_root = True
    return run


def as_nobody(folder):
    """A prefix that drops root. Python and the test's files may lie in folders that only root can enter, so in a
    mount namespace of its own each of those is replaced by an open one that holds just what is needed."""
    for path in (folder, *folder.rglob("*")):
        with suppress(OSError):  # a run may be going on
            if path.lstat().st_uid != 65534:
                os.lchown(path, 65534, 65534)
    needed = [Path(sys.base_prefix), Path(sys.prefix), Path(egressguard.__file__).parents[2], folder.parent]
    closed = {parent for path in needed for parent in (path, *path.parents) if not parent.stat().st_mode & 1}
    mounts = []
    for parent in sorted(closed):
        mounts += ["--perms", "755", "--tmpfs", parent]
    for path in (*needed[:-1], *folder.parent.glob("origin-ca*/origin-ca.pem"), folder):
        for parent in reversed(path.parents):
            mounts += ["--dir", parent]
        mounts += ["--bind", path, path]
    drop = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--bounding-set=-all", "--inh-caps=-all"]
    return ["bwrap", "--dev-bind", "/", "/", *mounts, "--cap-add", "ALL", *drop]
