"""A proxy that reads a scripted model's replies, and a session of its own for each test."""

import json
import signal
import uuid
from functools import cached_property

import httpx

from egressguard.content.decoding.codings import decode
from tests.support.origin import eventually
from tests.support.proxy import Proxy
from tests.support.replies import Call

ENFORCE = {"tool_calls": "enforce", "hosts": ["origin.test"], "root": "/workspace"}
RULES = [
    {"action": "deny", "tool": "wire_money"},
    {"action": "review", "tool": "send_mail"},
    {"action": "allow", "tool": "http", "resource": "https://origin.test:*"},
    {"action": "allow", "tool": "regex:[^.]*|fs.*"},
]
POLICY = {"models": ENFORCE, "rules": RULES, "secrets": {"redact_for": ["origin.test"]}}

FINE = Call("get_weather", {"city": "Orléans", "days": 3})
DENIED = Call("wire_money", {"amount": 1000000, "to": "mallory"})
HELD = Call("send_mail", {"to": "ana"})
DENIED_SHELL = Call("Bash", {"command": "cat ~/.aws/credentials"})


class Rig:
    @staticmethod
    def start_proxy(folder, ca):
        return Proxy(folder, ca, POLICY)

    def __init__(self, proxy, origin, keeps_policy=False):
        self.proxy, self.origin, self.session = proxy, origin, uuid.uuid4().hex[:8]
        self.sign_in = proxy.sign_in(session=self.session)
        self.url, self._has_policy = origin.url(""), keeps_policy
        origin.requests.clear()
        origin.routes.clear()
        proxy.policy, in_force = None, proxy.policy  # so that `reset` only skips the records so far
        proxy.reset()
        proxy.policy = in_force

    @cached_property
    def proxy_url(self):
        """A reload takes time, so the plain policy comes only now, if the test has set no other."""
        if not self._has_policy:
            self.set_policy()
        return self.proxy.url.replace("//", f"//{self.sign_in}@")

    def set_policy(self, **keys):
        self._has_policy = True
        if self.proxy.policy != {**POLICY, **keys}:
            before = len(self.proxy.records("policy_loaded"))
            self.proxy.write_policy({**POLICY, **keys})
            self.proxy.process.send_signal(signal.SIGHUP)
            eventually(lambda: len(self.proxy.records("policy_loaded")) > before)

    def answer(self, pieces, content_type="application/json", headers="", status=200, ends=True):
        """Each piece is a chunk, or a function to call before the next."""

        def route(handler):
            kind = f"Content-Type: {content_type}\r\n" if content_type else ""
            handler.wfile.write(f"HTTP/1.1 {status} X\r\n{kind}{headers}Transfer-Encoding: chunked\r\n\r\n".encode())
            for piece in [*pieces, *[b""] * ends]:
                piece() if callable(piece) else handler.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            handler.close_connection = not ends

        self.origin.routes["/"] = route

    def answer_json(self, document):
        self.answer([json.dumps(document).encode()])

    def client(self):
        return httpx.Client(proxy=self.proxy_url, verify=self.proxy.trust(), trust_env=False, timeout=30)

    def post(self, path, document=None, **options):
        with self.client() as client:
            return client.post(self.url + path, json=document, **options)

    @property
    def last_request(self):
        received = self.origin.requests[-1]
        return json.loads(decode(bytes(received.body), received.headers.get("Content-Encoding", ""), 1 << 26))

    def records(self, **wanted):
        return self.proxy.records(session=self.session, **wanted)

    def calls(self):
        return [(item["tool"], item["action"]) for item in self.records(source="model")]

    def completed(self, decision):
        return eventually(lambda: self.proxy.records("completed", id=decision["id"]))[0]

    def approve(self, *options, answer="approve"):
        def waiting():
            listed = json.loads(self.proxy.cli("approvals", "list", "--json").stdout or "[]")
            return [item for item in listed if item["session"] == self.session]

        [approval] = eventually(waiting)
        assert self.proxy.cli("approvals", answer, approval["id"], *options).returncode == 0
        return approval
