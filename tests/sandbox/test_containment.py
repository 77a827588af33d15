"""What a command under `run` can't reach. Every socket and file that it tries is made by the test."""

import json
import os
import select
import socket
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import pytest

import egressguard
from tests.support.tokens import fake

# Prints the names of the statements that ran without an OSError.
ATTEMPTS = """
import json, os, pathlib, socket, sys
from socket import *
worked = []
for name, statement in json.loads(sys.argv[1]).items():
    try:
        exec(statement)
        worked.append(name)
    except OSError:
        pass
print(json.dumps(worked))
"""


@pytest.fixture
def listeners():
    """A socket of each kind outside the sandbox, by the statement that would reach it."""
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())  # a unix socket's path must be short

        def bound(family, kind, address):
            listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if family == socket.AF_UNIX and address[0] == "/":  # only the sandbox is to stand in the way
                os.chmod(folder, 0o755)
                os.chmod(address, 0o777)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            return listener

        inet, unix, stream, datagram = socket.AF_INET, socket.AF_UNIX, socket.SOCK_STREAM, socket.SOCK_DGRAM
        query = b"\0\1\1\0\0\1\0\0\0\0\0\0\6origin\4test\0\0\1\0\1"
        kinds = {
            "tcp": (bound(inet, stream, ("127.0.0.1", 0)), "socket().connect(%r)"),
            "udp": (bound(inet, datagram, ("127.0.0.1", 0)), "socket(AF_INET, SOCK_DGRAM).sendto(b'x', %r)"),
            "dns": (bound(inet, datagram, ("127.0.0.1", 0)), f"socket(AF_INET, SOCK_DGRAM).sendto({query!r}, %r)"),
            "unix": (bound(unix, stream, f"{folder}/engine.sock"), "socket(AF_UNIX).connect(%r)"),
            "abstract": (bound(unix, stream, f"\0{folder}"), "socket(AF_UNIX).connect(%r)"),
            "pair": (bound(unix, datagram, f"{folder}/log"), "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', %r)"),
        }
        yield {name: (listener, code % (listener.getsockname(),)) for name, (listener, code) in kinds.items()}


def reached(listeners):
    return [name for name, (listener, _) in listeners.items() if select.select([listener], [], [], 0)[0]]


@pytest.mark.parametrize("user", [None, 0, pytest.param(4, marks=pytest.mark.slow)], indirect=True)
def test_without_root_the_proxy_is_the_only_socket_outside_in_reach(user, origin, listeners):
    attempts = {name: code for name, (_, code) in listeners.items()} | {
        "not root": "os.getuid() or open('')",
        "proxy": f"import urllib.request; urllib.request.urlopen('{origin.url()}')",
        "own tcp": "s = create_server(('127.0.0.1', 8080)); create_connection(('localhost', 8080))",
        "own pair": "a, b = socketpair(); a.send(b'x'); b.recv(1)",
        "own unix": "s = create_server('own.sock', family=AF_UNIX); socket(AF_UNIX).connect('own.sock')",
    }
    worked = user.python(ATTEMPTS, json.dumps(attempts))
    assert reached(listeners) == []
    # A datagram is sent without complaint, into the sandbox's own loopback.
    assert worked == ["udp", "dns", "not root", "proxy", "own tcp", "own pair", "own unix"]
    assert [record["resource"] for record in user.decisions()] == [origin.url()]


def test_env_only_leaves_those_sockets_in_reach(run, listeners):
    run.python(ATTEMPTS, json.dumps({name: code for name, (_, code) in listeners.items()}), options=["--env-only"])
    assert reached(listeners) == list(listeners)


def test_the_proxys_files_are_out_of_reach_and_others_are_not(run, tmp_path):
    keys, log, protected = tmp_path / "keys", tmp_path / "logs" / "audit.jsonl", run.work / "password"
    log.parent.mkdir()
    protected.write_text("a protected value")
    run.set_policy(sandbox=False, secrets={"protect_files": [str(protected)]})
    policy = run.policy.read_text()
    attempts = {
        "read a key": f"[open(key) for key in pathlib.Path('{keys}').iterdir()] or open('{keys}/none')",
        "see the state": f"os.listdir('{run.state}') or open('{run.state}/none')",
        "read a protected file": f"open('{protected}')",
        "write the policy": f"open('{run.policy}', 'a')",
        "remove the policy": f"os.remove('{run.policy}')",
        "move the policy's folder": f"os.rename('{run.policy.parent}', '{tmp_path}/moved')",
        "write the log": f"open('{log}', 'a')",
        "move the log": f"os.rename('{log}', '{log}.old')",
        "move the log's folder": f"os.rename('{log.parent}', '{tmp_path}/moved')",
        "write the bundle": "open(os.environ['SSL_CERT_FILE'], 'a')",
        "write the proxy's code": f"open('{egressguard.__file__}', 'a')",
        "see the proxy's process": f"os.stat('/proc/{os.getpid()}')",
        "read the policy": f"open('{run.policy}')",
        "write and move its own files": f"open('made', 'w'); os.rename('made', '{tmp_path}/made')",
    }
    worked = run.python(ATTEMPTS, json.dumps(attempts), options=["--keys-dir", keys, "--audit-log", log])
    assert worked == ["read the policy", "write and move its own files"]
    assert run.policy.read_text() == policy
    assert any(keys.iterdir())
    assert (tmp_path / "made").exists()


def test_the_command_holds_a_placeholder_and_the_origin_gets_the_credential(run, origin):
    real = fake("github_token")
    run.set_policy(credentials=[{"placeholder_env": "API_TOKEN", "from_env": "REAL_TOKEN", "to": ["origin.test"]}])
    script = f'curl -sS -H "Authorization: Bearer $API_TOKEN" {origin.url()}; env; cat /proc/*/environ /proc/*/cmdline'
    result = run("sh", "-c", script, env={"REAL_TOKEN": real, "A_COPY": f"https://me:{real}@origin.test", "KEPT": "1"})
    assert origin.requests[0].headers["Authorization"] == f"Bearer {real}"
    assert f"API_TOKEN={real[:4]}egressguard-placeholder-" in result.stdout
    assert "KEPT=1" in result.stdout and "PYDANTIC" not in result.stdout
    assert real not in result.stdout + result.stderr
