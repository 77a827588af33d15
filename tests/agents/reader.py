"""Types a page's shell examples as its reader would, line by line, with one server playing every host."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.agents.conftest import HOSTS
from tests.agents.install import PREFIX
from tests.support.manual import ROOT, blocks
from tests.support.origin import eventually
from tests.support.programs import LOCAL

# What needs root, a network, an engine or a cluster is checked as far as it can be without.
STAND_INS = f"""
make() {{ command make --dry-run -C {ROOT} "$@" >/dev/null; }}
pip() {{ command pip install --help >/dev/null; }}
sudo() {{ case $1 in apt*) shift 2; dpkg --validate-pkgname "$1" ;; tee) cat >/dev/null ;; esac; }}
docker() {{ test "$1 $2" = "compose -f" &&
    docker-compose -f "$3" config --services | grep -wFf <(printf '%s\\n' "$@"); }}
kubectl() {{ for word; do case $word in --from-file=*|*.yaml) test -e "${{word#*=}}" || return 1 ;; esac; done; }}
"""
SERVERS = re.compile(r"egressguard serve|^mitmdump")
VARYING = r"[0-9a-f]{12,}|\d{4}-\d\d-\d\dT[\d:.]+Z|/home/you"


class Reader:
    def __init__(self, rig):
        self._rig, self._shell_state, self._count = rig, rig.folder / "shell-state", 0
        self._background = []
        self.output = ""  # of the last block
        tools = [
            PREFIX / "bin",
            Path(sys.executable).parent,
            LOCAL / "compose/bin",
            *os.environ["PATH"].split(os.pathsep),
        ]
        self._environment = {
            "HOME": rig.home,
            "TMPDIR": rig.folder / "tmp",
            "PATH": os.pathsep.join(map(str, tools)),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "EGRESSGUARD_RESOLVE": f"*={rig.origin.server_address[0]}",
            "EGRESSGUARD_UPSTREAM_CA": rig.ca.ca,
            **rig.agent.environment,
        }
        own = rig.home / ".config/egressguard/policy.yaml"
        own.parent.mkdir(parents=True)
        own.write_text(f"private_hosts: {list(HOSTS)}\n")
        self._shell_state.write_text(f"cd {rig.project}")

    def follow(self, page, exits_1=(), fill=lambda line: line):
        """`exits_1` has patterns for lines that do so. `fill` puts in what the reader must.

        Returns how many lines ran.
        """
        found, before = blocks(page), self._count
        for previous, block in zip([None, *found], found, strict=False):
            if block.file:
                (self._rig.project / block.file).write_text(block.text)
            elif block.language in ("sh", "console"):
                lines = block.text.replace("\\\n", "").splitlines()
                commands = [line[2:] for line in lines if line.startswith("$ ")] or lines
                self.output = ""
                for line in commands:
                    status = any(re.search(pattern, line) for pattern in exits_1)
                    self.type(fill(line), int(status))
            elif block.language == "text" and previous and previous.language == "sh":
                for line in filter(lambda line: line != "...", block.text.splitlines()):
                    assert re.search(r"\S+".join(map(re.escape, re.split(VARYING, line))), self.output), self.output
        return self._count - before

    def type(self, line, status=0):
        if SERVERS.search(line):
            self.stop()
        self._tell_policies_of_loopback()
        self._count += 1
        log = self._rig.folder / f"output-{self._count}"
        keep = f"{{ export -p; declare -p state 2>/dev/null; printf 'cd %q' \"$PWD\"; }} > {self._shell_state}"
        script = f"{STAND_INS}\n. {self._shell_state}\nset -o pipefail\n{line}\nstatus=$?\n"
        script += "exit $status" if SERVERS.search(line) else f"{keep}\nexit $status"
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(["bash", "-c", script], env=self._environment, start_new_session=True, **streams)
        if SERVERS.search(line):
            self._background.append(process)
            eventually(lambda: "listening" in log.read_text() or process.poll() is not None, 60)
            assert process.poll() is None, f"{line}\n{log.read_text()}"
        else:
            assert process.wait(100) == status, f"{line}\n{log.read_text()}"
        self.output += log.read_text()

    def ask(self, line):
        """What a command that is not on the page prints."""
        shown, self.output = self.output, ""
        self.type(line)
        answer, self.output = self.output, shown
        return answer.strip()

    def stop(self):
        while self._background:
            if (process := self._background.pop()).poll() is None:
                os.killpg(process.pid, 15)
                process.wait(40)
                eventually(lambda: subprocess.run(["pgrep", "-g", str(process.pid)], capture_output=True).returncode)

    def _tell_policies_of_loopback(self):
        for file in self._rig.home.glob("*/policy.yaml"):
            if "\nprivate_hosts:" not in (text := file.read_text()):
                file.write_text(f"{text}private_hosts: {list(HOSTS)}\n")
