"""The roots that are trusted beside the proxy's own CA: the system's, and those that the user's variables name."""

import os
import re
import ssl
from contextlib import suppress
from pathlib import Path

from egressguard.catalog.profiles import shipped_profiles

BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    *(name for profile in shipped_profiles().values() for name in profile.ca_variables),
)
# Where distributions keep their bundle. Python's own setting names a copy if it came from conda or uv.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")


def system_roots() -> Path:
    """In a shell that `env` has set up, SSL_CERT_FILE names our own bundle, which is no source of roots."""
    chosen, pythons = os.environ.get("SSL_CERT_FILE"), ssl.get_default_verify_paths().openssl_cafile
    for path in map(Path, filter(None, (chosen, *SYSTEM_BUNDLES, pythons))):
        if not _is_our_bundle(path) and path.is_file() and path.stat().st_size:
            return path
    import certifi

    return Path(certifi.where())


def named_roots(known: bytes) -> list[bytes]:
    """As PEM, each certificate that a variable names and `known` lacks. As in Node, what is unreadable is left out."""
    found: dict[bytes, None] = {}
    for path in map(Path, dict.fromkeys(filter(None, map(os.environ.get, BUNDLE_VARIABLES)))):
        with suppress(OSError):
            # requests also takes a folder.
            for file in filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path]):
                ours = _bodies(file.with_name("ca.pem").read_bytes()) if _is_our_bundle(file) else {}
                found |= {body: None for body in _bodies(file.read_bytes()) if body not in ours}
    had = _bodies(known)
    return [pem for body in found if body not in had and (pem := _as_pem(body))]


def _is_our_bundle(path: Path) -> bool:
    return path.name == "bundle.pem" and path.with_name("ca.pem").exists()


def _bodies(content: bytes) -> dict[bytes, None]:
    return dict.fromkeys(b"".join(body.split()) for body in _CERTIFICATE.findall(content))


def _as_pem(body: bytes) -> bytes | None:
    """One damaged certificate would make a client reject the whole bundle."""
    lines = [body[start : start + 64] for start in range(0, len(body), 64)]
    pem = b"\n".join([b"-----BEGIN CERTIFICATE-----", *lines, b"-----END CERTIFICATE-----", b""])
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode("ascii"))
    except (ssl.SSLError, ValueError):
        return None
    return pem


def trusted_roots() -> bytes:
    system = system_roots().read_bytes().rstrip() + b"\n"
    return system + b"".join(named_roots(system))
