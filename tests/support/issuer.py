"""An OIDC issuer on loopback. Its tokens have the claims that GitHub's and Kubernetes' docs show."""

import json
import ssl
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

JOB = {
    "sub": "repo:acme/shop:ref:refs/heads/main",
    "repository": "acme/shop",
    "repository_owner": "acme",
    "repository_owner_id": "65",
    "actor": "octocat",
    "run_id": "4711",
    "run_attempt": "1",
    "ref": "refs/heads/main",
    "ref_protected": "true",
    "event_name": "push",
    "job_workflow_ref": "acme/shop/.github/workflows/agent.yml@refs/heads/main",
}
POD = {
    "aud": ["egressguard"],
    "iss": "https://kubernetes.default.svc.cluster.local",
    "sub": "system:serviceaccount:default:builder",
    "kubernetes.io": {
        "namespace": "default",
        "node": {"name": "node-1", "uid": "58456cb0"},
        "pod": {"name": "agent", "uid": "778a530c"},
        "serviceaccount": {"name": "builder", "uid": "a087d5a0"},
    },
}


class Issuer:
    def __init__(self, ca=None):
        self.fetches, self.may_answer = 0, threading.Event()
        self.may_answer.set()
        self.rotate()
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetches += 1
                issuer.may_answer.wait()
                discovery = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(issuer.jwks if self.path == "/keys" else discovery).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        if ca:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(ca.cert, ca.key)
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
            self.url = self.url.replace("http", "https")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()

    def rotate(self):
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), uuid.uuid4().hex
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        self.jwks = {"keys": [{**public, "kid": self.key_id, "use": "sig", "alg": "RS256"}]}

    def entry(self, **keys):
        names = {"session": "{repository}/{run_id}", "user": "{actor}"}
        return {"url": self.url, "audience": "egressguard", "claims": {"repository_owner": "acme"}, **names, **keys}

    def token(self, claims=JOB, *, key=None, key_id=None, algorithm="RS256", **changed):
        now = int(time.time())
        usual = {"iss": self.url, "aud": "egressguard", "iat": now, "nbf": now - 300, "exp": now + 3600}
        payload = {name: value for name, value in {**usual, **claims, **changed}.items() if value is not None}
        return jwt.encode(payload, self.key if key is None else key or None, algorithm, {"kid": key_id or self.key_id})
