"""Servers for the proxy benchmarks: nginx as the origin, and the proxies that are compared. All on loopback."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path

import psutil

from tests.support.origin import OriginCa, eventually
from tests.support.proxy import Proxy, clean_environment

POLICY = {"allowed_domains": ["localhost:*"], "private_hosts": ["localhost"]}
# It also reads each reply, and judges the tool calls in it and the results in each request.
JUDGING_POLICY = {
    **POLICY,
    "models": {"tool_calls": "enforce", "hosts": ["localhost"]},
    "rules": [{"action": "allow", "tool": "shell"}],
}
OPTIONS = ["--resolve", "localhost=127.0.0.1"]


@dataclass
class Running:
    name: str
    pid: int
    port: int
    trust: ssl.SSLContext

    def connect(self, origin_port: int, session: str = "benchmark") -> HTTPSConnection:
        if not self.port:
            return HTTPSConnection("localhost", origin_port, context=self.trust, timeout=120)
        connection = HTTPSConnection("127.0.0.1", self.port, context=self.trust, timeout=120)
        connection.set_tunnel("localhost", origin_port, {"X-Agent-Session": session})
        return connection

    def cpu_seconds(self) -> float:
        """By each process's CPU clock, as clock_getcpuclockid(3) names it. /proc counts in steps of 10 ms."""
        process = psutil.Process(self.pid)
        return sum(time.clock_gettime(~member.pid << 3 | 2) for member in (process, *process.children(recursive=True)))

    def resident_megabytes(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 1e6


def program(name: str, package: str) -> str:
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/usr/lib/squid")
    return found or sys.exit(f"{name} is missing: install Debian's {package}")


def model_request(size: int) -> bytes:
    """A conversation of about `size` bytes whose turns are source files of Python's standard library."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    turns, length = [], 0
    while length < size:
        text = sources[len(turns) % len(sources)].read_text(encoding="utf-8")[: min(16_000, size - length)]
        turns.append({"role": "user", "content": text})
        length += len(json.dumps(turns[-1]))
    return json.dumps({"model": "any", "messages": turns}).encode()


def fetch(
    connection: HTTPSConnection, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
) -> int:
    """The size of the response, which must be a 200."""
    connection.request(
        "POST" if body else "GET", path, body, headers or ({"Content-Type": "application/json"} if body else {})
    )
    response, size = connection.getresponse(), 0
    if response.status != 200:
        sys.exit(f"{path}: status {response.status}: {response.read(500)!r}")
    while chunk := response.read(1 << 20):
        size += len(chunk)
    return size


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _listening(command: list[str], port: int) -> Iterator[int]:
    def accepts() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.DEVNULL) as process:
        try:
            eventually(accepts, 60)
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def nginx(folder: Path, ca: OriginCa, files: dict[str, int]) -> Iterator[int]:
    """Serves files of the given sizes, and answers any POST to /model. Gives its port."""
    for name, size in files.items():
        with (folder / name).open("wb") as file:
            file.truncate(size)
    port = _free_port()
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr error;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; keepalive_requests 1000000; client_max_body_size 0; {temporary}
            server {{
                listen 127.0.0.1:{port} ssl; root {folder};
                ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate {ca.cert}; ssl_certificate_key {ca.key};
                # Squid would keep its connection to the origin whatever its client asks.
                location /closing {{ keepalive_timeout 0; }}
                # A proxied location makes nginx read the whole body before it answers.
                location /model {{ client_body_buffer_size 1m; proxy_pass http://unix:{folder}/done.sock;
                                   proxy_pass_request_body off; proxy_set_header Content-Length ""; }}
            }}
            server {{ listen unix:{folder}/done.sock; return 200 "done"; }}
        }}
    """)
    with _listening([program("nginx", "nginx-light"), "-e", "stderr", "-c", str(folder / "nginx.conf")], port):
        yield port


def direct(ca: OriginCa) -> Running:
    """No proxy at all."""
    return Running("direct", os.getpid(), 0, ssl.create_default_context(cafile=ca.ca))


@contextmanager
def egressguard(folder: Path, ca: OriginCa, policy: Mapping[str, object] = POLICY) -> Iterator[Running]:
    with Proxy(folder / "egressguard", ca, policy, OPTIONS) as proxy:
        yield Running("egressguard", proxy.process.pid, proxy.port, proxy.trust())


@contextmanager
def mitmdump(folder: Path, ca: OriginCa) -> Iterator[Running]:
    """No addon. It streams large bodies, or a download would be compared with buffering it whole."""
    port = _free_port()
    command = [str(Path(sys.executable).with_name("mitmdump")), "-q", "--listen-host", "127.0.0.1", "-p", str(port)]
    for option in (f"confdir={folder}/mitm", f"ssl_verify_upstream_trusted_ca={ca.ca}", "stream_large_bodies=1m"):
        command += ["--set", option]
    with _listening(command, port) as pid:
        yield Running("mitmdump", pid, port, ssl.create_default_context(cafile=folder / "mitm/mitmproxy-ca-cert.pem"))


@contextmanager
def squid(folder: Path, ca: OriginCa) -> Iterator[Running]:
    """Intercepts TLS at its best: a P-256 CA, cached certificates and no peeking. It logs each request, as we do."""
    port, home = _free_port(), folder / "squid"
    home.mkdir()
    subject = ["-subj", "/CN=squid", "-addext", "keyUsage=critical,keyCertSign"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", home / "ca.key"]
    subprocess.run(
        ["openssl", "req", "-x509", *subject, *key, "-out", home / "ca.pem"], check=True, capture_output=True
    )
    # As root, Squid drops to a user of its own, who must be able to read all this.
    for path, mode in ((folder, 0o755), (home, 0o777), (home / "ca.key", 0o644)):
        path.chmod(mode)
    bumping = f"tls-cert={home}/ca.pem tls-key={home}/ca.key generate-host-certificates=on"
    (home / "squid.conf").write_text(f"""
        http_port 127.0.0.1:{port} ssl-bump {bumping} dynamic_cert_mem_cache_size=16MB
        sslcrtd_program {program("security_file_certgen", "squid-openssl")}
        ssl_bump bump all
        tls_outgoing_options cafile={ca.ca}
        http_access allow localhost
        http_access deny all
        cache deny all
        access_log stdio:{home}/access.log
        cache_log {home}/cache.log
        pid_filename none
        pinger_enable off
        netdb_filename none
        dns_nameservers 127.0.0.1
        visible_hostname localhost
        shutdown_lifetime 0 seconds
    """)
    with _listening([program("squid", "squid-openssl"), "-N", "-f", str(home / "squid.conf")], port) as pid:
        trust = ssl.create_default_context(cafile=home / "ca.pem")
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Squid's certificates lack a key identifier
        yield Running("squid", pid, port, trust)
