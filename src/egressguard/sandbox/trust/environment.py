"""The variables that make common clients use a proxy and trust its CA."""

import hashlib
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from egressguard.core.errors import UsageError
from egressguard.core.files import write_whole
from egressguard.state.roots import BUNDLE_VARIABLES, named_roots

CERTIFICATE = "ca.pem"
BUNDLE = "bundle.pem"
JAVA_TRUST_STORE = "truststore.p12"

# An IPv6 address in brackets or an IPv6 CIDR here crashes httpx.
_DIRECT_HOSTS = "localhost,127.0.0.1,::1"
_JAVA_DIRECT_HOSTS = "localhost|127.0.0.1|[::1]"
# In a sandbox, each of these is the command's own. The usual ones are named for clients that read no ranges.
_SANDBOX_HOSTS = f"{_DIRECT_HOSTS},0.0.0.0,127.0.0.2,127.0.0.3,127.0.1.1,127.0.0.0/8"
_JAVA_SANDBOX_HOSTS = "localhost|*.localhost|127.*|0.0.0.0|[::1]"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "npm_config_proxy", "npm_config_https_proxy")
_JAVA_OPTION = re.compile(r"""(?:[^\s"']|"[^"]*"|'[^']*')+""")
_REPLACED_JAVA_OPTION = re.compile(r"""["']?-D(?:https?\.(?:proxy|nonProxy)|javax\.net\.ssl\.trustStore)""")


@dataclass(frozen=True, slots=True)
class ProxyAddress:
    host: str
    port: int
    session: str | None = None
    token: str = ""
    is_in_sandbox: bool = False

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        # A bare "~" would start the tool call's label.
        user = quote(self.session or "", safe="", errors="surrogateescape").replace("~", "%7E")
        return f"http://{user}:{self.token}@{host}:{self.port}" if user else f"http://{host}:{self.port}"


def new_session(prefix: str) -> str:
    return f"{prefix}-{os.urandom(4).hex()}"


def client_environment(proxy: ProxyAddress, trust_dir: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables to set. `trust_dir` holds the bundle and the Java trust store, as the client sees it."""
    variables = {}
    direct = _SANDBOX_HOSTS if proxy.is_in_sandbox else _DIRECT_HOSTS
    for name in _PROXY_VARIABLES:
        variables[name] = variables[name.upper()] = proxy.url
    return {
        **variables,
        "no_proxy": direct,
        "NO_PROXY": direct,
        **dict.fromkeys(BUNDLE_VARIABLES, str(trust_dir / BUNDLE)),
        "GIT_HTTP_PROXY_AUTHMETHOD": "basic",  # git would otherwise send its session only after a 407
        "NODE_USE_ENV_PROXY": "1",
        "JAVA_TOOL_OPTIONS": _java_options(proxy, trust_dir / JAVA_TRUST_STORE, inherited.get("JAVA_TOOL_OPTIONS", "")),
    }


def _java_options(proxy: ProxyAddress, trust_store: Path, inherited: str) -> str:
    """No token goes here: the JVM prints this variable each time it starts."""
    kept = [option for option in _JAVA_OPTION.findall(inherited) if not _REPLACED_JAVA_OPTION.match(option)]
    properties = {
        "http.proxyHost": proxy.host,
        "http.proxyPort": proxy.port,
        "https.proxyHost": proxy.host,
        "https.proxyPort": proxy.port,
        "http.nonProxyHosts": _JAVA_SANDBOX_HOSTS if proxy.is_in_sandbox else _JAVA_DIRECT_HOSTS,
        "javax.net.ssl.trustStore": _java_quote(str(trust_store)),
        "javax.net.ssl.trustStoreType": "PKCS12",
    }
    return " ".join([*kept, *(f"-D{name}={value}" for name, value in properties.items())])


def _java_quote(text: str) -> str:
    """The JVM knows both kinds of quote, and no escapes."""
    return '"' + text.replace('"', '"\'"\'"') + '"' if re.search(r"""[\s"']""", text) else text


def default_trust_dir(state_dir: Path) -> Path:
    """The state folder, unless this shell names a CA that the bundle there lacks."""
    with suppress(OSError):  # `write_trust_files` reports it
        if roots := named_roots((state_dir / BUNDLE).read_bytes()):
            return state_dir / f"trust-{hashlib.sha256(b''.join(roots)).hexdigest()[:16]}"
    return state_dir


def write_trust_files(state_dir: Path, trust_dir: Path) -> None:
    """Put the proxy's certificates in `trust_dir`, as PEM and in the form that Java reads. The two may be one."""
    try:
        files = {name: (state_dir / name).read_bytes() for name in (CERTIFICATE, BUNDLE)}
    except OSError as error:
        raise UsageError(f"can't read {error.filename}: {error.strerror}") from None
    if trust_dir.resolve() != state_dir.resolve():
        files[BUNDLE] += b"".join(named_roots(files[BUNDLE]))
    try:
        files[JAVA_TRUST_STORE] = _java_trust_store(files[BUNDLE])
    except ValueError:
        raise UsageError(f"{state_dir / BUNDLE} holds no certificates; restart the proxy to write it again") from None
    try:
        trust_dir.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            path = trust_dir / name
            if not path.exists() or path.read_bytes() != content:
                write_whole(path, content)
    except OSError as error:
        raise UsageError(f"can't write to {trust_dir}: {error.strerror}; choose a folder with --trust-dir") from None
    except UsageError as error:
        raise UsageError(f"{error}; choose a folder with --trust-dir") from None


def _java_trust_store(bundle: bytes) -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    with warnings.catch_warnings(action="ignore"):  # some system roots have serial numbers that are now frowned on
        certificates = x509.load_pem_x509_certificates(bundle)
    entries = [pkcs12.PKCS12Certificate(item, b"root-%d" % number) for number, item in enumerate(certificates)]
    return pkcs12.serialize_java_truststore(entries, NoEncryption())
