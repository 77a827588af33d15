import json
import subprocess
import sys

import pytest
import yaml

from tests.support.origin import Origin, OriginCa
from tests.support.programs import needs
from tests.support.proxy import EGRESSGUARD, POLICY, RESOLVE, clean_environment


class Runner:
    """Runs `egressguard run` in `work`, with its state, policy and temporary folder beside that."""

    def __init__(self, folder, ca):
        self.work, self.state, self.temporary = folder / "work", folder / "state", folder / "tmp"
        self.policy = folder / "config" / "policy.yaml"
        for made in (self.work, self.temporary, self.policy.parent):
            made.mkdir()
        self.set_policy()
        self._ca = ca

    def set_policy(self, **keys):
        self.policy.write_text(yaml.safe_dump({**POLICY, **keys}))

    def start(self, *command, options=(), env=None, program=EGRESSGUARD, **popen):
        own = ["--policy", self.policy, "--state-dir", self.state, "--upstream-ca", self._ca.ca, *RESOLVE, *options]
        return subprocess.Popen(
            [*program, "run", *own, "--", *command],
            env=clean_environment(TMPDIR=str(self.temporary), **env or {}),
            cwd=self.work,
            text=True,
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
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

    def decisions(self):
        records = map(json.loads, (self.state / "audit.jsonl").read_text().splitlines())
        return [record for record in records if record["event"] == "decision"]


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
