"""A real redis-server on loopback."""

import socket
import subprocess
import tempfile
from pathlib import Path

import redis

from tests.support.origin import eventually
from tests.support.programs import needs


class RedisServer:
    def __init__(self, folder):
        needs("redis-server")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.socket = Path(tempfile.gettempdir()) / f"redis-{self.port}.sock"  # a test's own folder has too long a path
        self._folder = folder

    def client(self):
        return redis.Redis("127.0.0.1", self.port)

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self._folder, "--appendonly", "yes"]
        options += ["--unixsocket", self.socket]
        self._process = subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL)
        eventually(self._answers)
        return self

    def stop(self, *_):
        self._process.terminate()
        self._process.wait()

    __enter__, __exit__ = start, stop

    def _answers(self):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
            probe.sendall(b"PING\r\n")
            return probe.recv(64).startswith(b"+PONG")
