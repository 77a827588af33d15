"""A real `egressguard serve` in a subprocess, and ways to talk through it."""

import json
import os
import re
import socket
import ssl
import subprocess
import sys
import uuid
from http.client import HTTPResponse
from pathlib import Path

import httpx
import psutil
import yaml

from egressguard.sessions.tokens import issue_token
from egressguard.state.folder import Keys, Runtime
from tests.support.origin import OriginCa, eventually

EGRESSGUARD = [sys.executable, "-m", "egressguard"]
POLICY = {
    "name": "test",
    "allowed_domains": ["origin.test:*", "*.origin.test:*"],
    "private_hosts": ["origin.test", "*.origin.test"],
}
# Every name that the tests use is static, so no test asks DNS or reaches past loopback.
RESOLVE = ["--resolve", "*.test=127.0.0.1", "--resolve", "*.com=127.0.0.1"]


def clean_environment(**extra):
    """This process's environment without the proxy settings of the machine that runs the tests."""
    kept = {
        name: value for name, value in os.environ.items() if not re.search("_proxy$|^EGRESSGUARD_|^OTEL_", name, re.I)
    }
    if "HOME" in extra:
        kept.pop("XDG_CONFIG_HOME", None)  # the settings are then that home's
    return {**kept, "EGRESSGUARD_NO_CHECKPOINTS": "1", **extra}  # they add a line to what a run prints


class Proxy:
    """`policy` holds keys to lay over POLICY; `options` are further arguments for `serve`."""

    def __init__(self, folder: Path, ca: OriginCa | None = None, policy=None, options=(), env=None, command=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.state, self.policy_file, self._errors = folder / "state", folder / "policy.yaml", folder / "stderr"
        self.ca_file, self.audit_file = self.state / "ca.pem", self.state / "audit.jsonl"
        self._skipped_bytes = 0
        self._workers = int(options[options.index("--workers") + 1]) if "--workers" in options else 1
        self.write_policy(policy or {})
        arguments = command or [
            *EGRESSGUARD,
            *("serve", "--policy", self.policy_file, "--state-dir", self.state, "--listen", "127.0.0.1:0"),
            *("--drain-seconds", "5", *RESOLVE, *(("--upstream-ca", ca.ca) if ca else ()), *options),
        ]
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(arguments, stdout=errors, stderr=errors, env=clean_environment(**env or {}))
        ready = eventually(lambda: self._listening() or self.process.poll() is not None, 60)
        assert ready is not True, self.stderr
        self.port = int(ready[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def _listening(self):
        return re.search(r'(?:listening on http://|listening at |"listen":")[\d.*]+:(\d+)', self.stderr)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()

    @property
    def stderr(self):
        return self._errors.read_text()

    def write_policy(self, policy):
        """Replace the file by rename. `policy` is keys to lay over POLICY, or the file's whole text."""
        self.policy = policy
        draft = self.policy_file.with_suffix(".draft")
        draft.write_text(policy if isinstance(policy, str) else yaml.safe_dump({**POLICY, **policy}))
        draft.replace(self.policy_file)

    def set_policy(self, policy):
        """Replace the policy, and wait until every worker has taken or rejected it."""

        def reloads():
            return sum(len(self.records(f"policy_{what}")) for what in ("loaded", "rejected", "unchanged"))

        before = reloads()
        self.write_policy(policy)
        eventually(lambda: reloads() >= before + self._workers)

    def lend_credential(self, **extra):
        """Have the proxy send its variable REAL_TOKEN to origin.test. Returns the placeholder."""
        entry = {"placeholder_env": "API_TOKEN", "from_env": "REAL_TOKEN", "to": ["origin.test"], **extra}
        self.set_policy({"credentials": [entry]})
        return eventually(lambda: Runtime.load(self.state).placeholders.get("API_TOKEN"))

    def reset(self):
        if self.policy:
            self.set_policy({})
        self._skipped_bytes = self.audit_file.read_bytes().rfind(b"\n") + 1 if self.audit_file.exists() else 0

    def records(self, event="decision", **wanted):
        lines = self.audit_file.read_bytes()[self._skipped_bytes :].split(b"\n") if self.audit_file.exists() else []
        records = [json.loads(line) for line in lines[:-1]]
        return [item for item in records if item.items() >= {"event": event, **wanted}.items()]

    def cli(self, *arguments):
        command = [*EGRESSGUARD, *arguments, "--state-dir", self.state]
        return subprocess.run(command, capture_output=True, text=True, env=clean_environment(), timeout=60)

    def sign_in(self, agent=None, ttl=600, session=None):
        """The user name and password of a proxy URL, for a new session unless one is given."""
        session = session or uuid.uuid4().hex[:8]
        return f"{session}:{issue_token(Keys.load(self.state / 'keys').token, session, agent, ttl)}"

    def trust(self):
        return ssl.create_default_context(cafile=self.ca_file)

    def client(self, userinfo="", **options):
        """An httpx client of the proxy. `userinfo` is SESSION[~TOOL_CALL]:[TOKEN]."""
        url = self.url.replace("//", f"//{userinfo}@") if userinfo else self.url
        return httpx.Client(proxy=url, verify=self.trust(), trust_env=False, timeout=30, **options)

    def rule_against(self, url):
        """The rule that refuses `url` now, if any. Safe while a reload lands: a HEAD has no body for it to cut."""
        with self.client() as client:
            response = client.head(url)
        assert response.is_success or response.is_client_error
        return response.headers.get("X-Egressguard-Rule")

    def wait_until_busy(self):
        """Count CPU seconds and not a share, which depends on what else the machine runs."""
        process = psutil.Process(self.process.pid)
        before = process.cpu_times().user
        eventually(lambda: process.cpu_times().user > before + 0.1)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def tunnel(self, port, host="origin.test", *, tls=True, sni=None, alpn=None, trust=None):
        """A socket inside a CONNECT tunnel."""
        peer = self.connect()
        peer.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
        assert peer.recv(4096).startswith(b"HTTP/1.1 200")
        if not tls:
            return peer
        context = trust or self.trust()
        if alpn:
            context.set_alpn_protocols(alpn)
        return context.wrap_socket(peer, server_hostname=sni or host)


def exchange(peer, request: bytes) -> HTTPResponse:
    """Send raw bytes and read one response's head."""
    peer.sendall(request)
    response = HTTPResponse(peer)
    response.begin()
    return response
