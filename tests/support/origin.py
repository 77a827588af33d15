"""Recording HTTP and HTTPS servers on loopback, with certificates from a CA that the tests make."""

import datetime
import ipaddress
import socket
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

NAMES = ("origin.test", "*.origin.test", "other.test", "localhost", "api.github.com", "api.anthropic.com")


def eventually(condition, seconds=20):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class OriginCa:
    """`ca` is for `--upstream-ca`; `cert` and `key` serve `names` and 127.0.0.1."""

    def __init__(self, folder: Path, names=NAMES):
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = folder / "origin-ca.pem", folder / "origin.pem", folder / "origin.key"
        ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        ca = _certificate("test origin CA", ca_key, ca_key, [x509.BasicConstraints(True, None), usage])
        alternatives = [*map(x509.DNSName, names), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        leaf = _certificate("test origin", key, ca_key, [x509.SubjectAlternativeName(alternatives)])
        pem = serialization.Encoding.PEM
        self.ca.write_bytes(ca.public_bytes(pem))
        self.cert.write_bytes(leaf.public_bytes(pem))
        self.key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


def _certificate(name, key, ca_key, extensions):
    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        named("test origin CA"), named(name), key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=not isinstance(extension, x509.SubjectAlternativeName))
    builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    return builder.add_extension(issuer, critical=False).sign(ca_key, hashes.SHA256())


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytearray = field(default_factory=bytearray)
    trailers: Message | None = None
    complete: bool = False


class Handler(BaseHTTPRequestHandler):
    """What a route gets. `received` is the request; answer with `reply`, or write to `wfile`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def reply(self, body=b"ok", status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _serve(self):
        self.received = Received(self.command, self.path, self.headers)
        self.server.requests.append(self.received)
        self._read_body()
        if not self.received.complete:
            self.close_connection = True
            return
        prefix = max((prefix for prefix in self.server.routes if self.path.startswith(prefix)), key=len, default=None)
        self.server.routes.get(prefix, Handler.reply)(self)

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            self.received.complete = self._read(int(self.headers.get("Content-Length", 0)))
            return
        while line := self.rfile.readline():
            if not (size := int(line, 16)):
                self.received.trailers, self.received.complete = parse_headers(self.rfile), True
                return
            self._read(size)
            self.rfile.readline()

    def _read(self, size):
        while size and (data := self.rfile.read1(size)):
            self.received.body += data
            size -= len(data)
        return not size


class Origin(ThreadingHTTPServer):
    """`routes` maps a path prefix to a function of the Handler; anything else gets 200 "ok". HTTPS if given a CA."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, ca: OriginCa | None = None, routes=None, address="127.0.0.1", port=0):
        super().__init__((address, port), Handler)
        self.port = self.server_address[1]
        self.routes = dict(routes or {})
        self.requests: list[Received] = []
        self.connections = 0
        self.resumed = 0
        self._tls = ca and ca.server_context()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, path="/", host="origin.test"):
        return f"{'https' if self._tls else 'http'}://{host}:{self.port}{path}"

    def server_bind(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)  # without HTTPServer's reverse lookup
        self.server_address = self.socket.getsockname()

    def finish_request(self, request: socket.socket, client_address):
        self.connections += 1
        with suppress(OSError), self._tls.wrap_socket(request, server_side=True) if self._tls else request as peer:
            self.resumed += bool(getattr(peer, "session_reused", False))
            Handler(peer, client_address, self)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
