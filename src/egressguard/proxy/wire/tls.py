"""OpenSSL connections for both sides, from contexts that are built once."""

import ipaddress
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, cast

from cryptography import x509
from mitmproxy import certs
from OpenSSL import SSL

from egressguard.core.errors import UsageError
from egressguard.destinations import is_address
from egressguard.state.ca import Authority
from egressguard.state.roots import trusted_roots

_CACHED_HOSTS = 1024
_OPENSSL: Any = SSL._lib  # type: ignore[attr-defined]  # pyOpenSSL has no wrapper for checking a host name
_HOST_FLAGS = _OPENSSL.X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | _OPENSSL.X509_CHECK_FLAG_NEVER_CHECK_SUBJECT


def _context(method: int) -> SSL.Context:
    context = SSL.Context(method)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.set_options(SSL.OP_NO_COMPRESSION | SSL.OP_NO_RENEGOTIATION)
    context.set_mode(SSL.MODE_RELEASE_BUFFERS)
    return context


def _choose_protocol(_connection: SSL.Connection, offers: list[bytes]) -> Any:
    # HTTP/1.1 costs less and suits every origin, so HTTP/2 is left to clients that need it, such as gRPC.
    return next((name for name in (b"http/1.1", b"h2") if name in offers), SSL.NO_OVERLAPPING_PROTOCOLS)


class Interception:
    """Presents clients with a certificate for the host that they asked for."""

    def __init__(self, authority: Authority) -> None:
        self.authority = authority
        self._context_for = lru_cache(_CACHED_HOSTS)(self._make_context)

    def accept(self, host: str, day: int) -> SSL.Connection:
        """`day` renews a cached certificate long before it expires."""
        connection = SSL.Connection(self._context_for(host, day))
        connection.set_accept_state()
        return connection

    def _make_context(self, host: str, _day: int) -> SSL.Context:
        """One for each host, since OpenSSL is slow to take a key and a certificate."""
        authority = self.authority
        name = x509.IPAddress(ipaddress.ip_address(host)) if is_address(host) else x509.DNSName(host)
        context = _context(SSL.TLS_SERVER_METHOD)
        context.set_alpn_select_callback(_choose_protocol)
        context.set_session_cache_mode(SSL.SESS_CACHE_OFF)  # tickets resume sessions without our memory
        context.use_certificate(
            certs.dummy_cert(cast(Any, authority.key), authority.cert, host, [name]).to_cryptography()
        )
        context.use_privatekey(authority.key)
        for certificate in authority.chain:
            context.add_extra_chain_cert(certificate)
        return context


class Verification:
    """Opens TLS to origins, always checking the chain and the name."""

    def __init__(self, extra_roots: Path | None) -> None:
        self._context = _context(SSL.TLS_CLIENT_METHOD)
        self._context.set_verify(SSL.VERIFY_PEER)
        self._sessions: dict[tuple[str, int], SSL.Session] = {}
        with NamedTemporaryFile(buffering=0) as roots:  # pyOpenSSL loads a bundle only from a file
            roots.write(trusted_roots())
            self._context.load_verify_locations(roots.name)
        if extra_roots:
            try:
                self._context.load_verify_locations(str(extra_roots))
            except SSL.Error:
                raise UsageError(f"--upstream-ca {extra_roots}: no PEM certificate can be read from it") from None

    def connect(self, host: str, port: int, protocols: Sequence[bytes]) -> SSL.Connection:
        connection = SSL.Connection(self._context)
        parameters = _OPENSSL.SSL_get0_param(connection._ssl)
        _OPENSSL.X509_VERIFY_PARAM_set_hostflags(parameters, _HOST_FLAGS)
        if is_address(host):
            packed = ipaddress.ip_address(host).packed
            accepted = _OPENSSL.X509_VERIFY_PARAM_set1_ip(parameters, packed, len(packed))
        else:
            connection.set_tlsext_host_name(host.encode())
            accepted = _OPENSSL.X509_VERIFY_PARAM_set1_host(parameters, host.encode(), len(host))
        if accepted != 1:
            raise ValueError("OpenSSL did not take the name to verify")
        connection.set_alpn_protos(list(protocols))
        if session := self._sessions.pop((host, port), None):  # RFC 8446 appendix C.4: a ticket is used once
            connection.set_session(session)
        connection.set_connect_state()
        return connection

    def spare_session(self, connection: SSL.Connection) -> None:
        """OpenSSL discards the session of a connection that is freed without a shutdown."""
        connection.set_shutdown(SSL.SENT_SHUTDOWN | SSL.RECEIVED_SHUTDOWN)

    def keep_session(self, host: str, port: int, connection: SSL.Connection) -> None:
        """Call for a verified connection, so that the next one to this origin can resume it."""
        if session := connection.get_session():
            if len(self._sessions) >= _CACHED_HOSTS:
                del self._sessions[next(iter(self._sessions))]
            self._sessions[host, port] = session
