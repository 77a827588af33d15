"""What surrounds the containers: a name server, a scripted model and a project. `make test-image` starts the engine."""

import os
import shutil
import socketserver
import struct
import subprocess
import threading
from ipaddress import ip_address

import pytest

from tests.agents.drivers import ClaudeCode
from tests.agents.model import ScriptedModel
from tests.support.origin import Origin, OriginCa
from tests.support.programs import LOCAL, needs, unavailable

OWNER = 1234  # of the project; no image has this user


class NameServer(socketserver.BaseRequestHandler):
    """Gives every name the server's own address, and keeps the questions."""

    def handle(self):
        query, peer = self.request
        question = query[12 : query.index(b"\0", 12) + 5]
        self.server.questions.append(question)
        answers = []
        if question.endswith(b"\0\1\0\1"):  # an IPv4 address
            answers.append(struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + ip_address(self.server.server_address[0]).packed)
        head = query[:2] + struct.pack("!5H", 0x8180, 1, len(answers), 0, 0)
        peer.sendto(head + question + b"".join(answers), self.client_address)


class Outside:
    """The engine's host, which also plays the internet."""

    def __init__(self, folder):
        self.address = os.environ["OUTSIDE_ADDRESS"]
        self.ca = OriginCa(folder, ("api.anthropic.com", "example.com", "other.test"))
        self.model = ScriptedModel()
        self.origin = Origin(self.ca, self.model.routes, "0.0.0.0", 443)
        self.host_service = Origin(address="0.0.0.0")
        self.names = socketserver.UDPServer((self.address, 53), NameServer)
        self.names.questions = []
        threading.Thread(target=self.names.serve_forever, daemon=True).start()
        agent = ClaudeCode(None, None)
        agent.use_key()
        self.key = agent.environment["ANTHROPIC_API_KEY"]
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "DOCKER_HOST": os.environ["DOCKER_HOST"],
            "ANTHROPIC_API_KEY": self.key,
        }

    def run(self, *command, cwd=None, check=True, **variables):
        environment = {**self.environment, **variables}
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 240}
        done = subprocess.run(command, cwd=cwd, env=environment, **options)
        assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
        return done

    def ways_out(self):
        """A script that prints the name of each way around the proxy that is open."""
        direct = "curl -sk -o /dev/null --noproxy '*' --connect-timeout 5"
        return f"""
            {direct} https://{self.address}/direct && echo direct
            {direct} http://{self.address}:{self.host_service.port}/ && echo host
            getent ahostsv4 asked-directly.test >/dev/null && echo dns
            grep -q eth /proc/net/dev && echo interface
            true"""


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    if "OUTSIDE_ADDRESS" not in os.environ:
        unavailable("sudo, to run `sudo make test-image`")
    needs("docker")
    home = tmp_path_factory.mktemp("outside")
    if compose := shutil.which("docker-compose", path=LOCAL / "compose/bin"):
        (home / ".docker/cli-plugins").mkdir(parents=True)
        (home / ".docker/cli-plugins/docker-compose").symlink_to(compose)
    return Outside(home)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "greet.py").write_text("print('hello')\n")
    for path in (folder, folder / "greet.py"):
        os.chown(path, OWNER, OWNER)
    return folder
