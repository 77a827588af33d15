"""A policy's view of secrets: what is protected, and where a secret may go."""

import copy
import hmac
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Self, TypeVar, cast

from egressguard.content.secrets.kinds.catalog import GENERIC, home_hosts
from egressguard.content.secrets.known import KnownValues
from egressguard.content.secrets.scanner import Hit, Scanner
from egressguard.core.decision import Finding, finding
from egressguard.destinations import HostList, parse_url
from egressguard.policy import Policy, PolicyError, Ruleset
from egressguard.policy.schema import CredentialEntry
from egressguard.traffic import protected
from egressguard.traffic.lending.leases import Leases, files_of, value_for
from egressguard.traffic.lending.placeholders import Credential, prefix_of

_Source = TypeVar("_Source", str, Path)


@cache
def _home(kind: str) -> HostList:
    return HostList(home_hosts(kind), all_ports=True)


def is_issued_by(kind: str, host: str) -> bool:
    """Whether a secret of this kind could be that host's own. Many issuers' tokens are JWTs, or have no mark at all."""
    return kind in (GENERIC, "jwt") or ("*" not in home_hosts(kind) and _home(kind).matches(host))


def belongs_at(hit: Hit, host: str, ruleset: Ruleset) -> bool:
    """Whether a secret may be the login at this host."""
    if _home(hit.kind).matches(host):
        return True
    if hit.home is None:
        return False
    if host in hit.home.hosts:
        return True
    # Anyone can name a host after a setting, or in a repository, so the rest is for one that the policy spells out.
    is_an_index = any(index.url.host == host for index in ruleset.downloads.indexes)
    servers = [name for name, url in cast(Policy, ruleset.policy).mcp.servers.items() if parse_url(url).host == host]
    if not (is_an_index or servers or any(item.host == host for item in ruleset.hosts.allowed.patterns)):
        return False
    if host in hit.home.likely_hosts:
        return True
    return any(hit.home.is_named_after(name, is_an_index=is_an_index) for name in (host, *servers))


class Secrets:
    def __init__(self, policy: Policy, key: bytes, leases: Leases | None = None) -> None:
        """Without `leases`, no credential's command is run."""
        self.leases = leases
        self.max_body_bytes = policy.limits.max_body_bytes
        self.warnings: list[str] = []
        self.notices: list[str] = []  # what is missing and may be
        self.placeholders: dict[str, str] = {}
        self.credentials: list[Credential] = []
        self.withheld_variables: set[str] = set()
        self.withheld_files: set[Path] = set()
        self.command_files: set[Path] = set()
        self._values: dict[str, bytes] = {}
        for name in policy.secrets.protect_env:
            self._protect_variable("secrets.protect_env", name)
        for path in policy.secrets.protect_files:
            self._protect_path("secrets.protect_files", path)
        for entry in policy.credentials:
            self._add_credential(entry, key, leases)
        self._key, self._patterns = key, {pattern.id: pattern.regex for pattern in policy.secrets.patterns}
        self._use(Scanner(key, self._patterns, self._values))

    @classmethod
    def load(cls, policy: Policy, key: bytes, *, strict: bool, leases: Leases | None = None) -> Self:
        """Read the policy's values. One that is missing is an error if `strict`, and otherwise a warning."""
        secrets = cls(policy, key, leases)
        if strict and secrets.warnings:
            raise PolicyError(secrets.warnings[0])
        return secrets

    def renewed(self, leases: Leases) -> Self:
        """With what the commands last printed. Nothing else is read again, so nothing else can stand in the way."""
        fresh = copy.copy(self)
        fresh._values, fresh.warnings, fresh.credentials = dict(self._values), [], []
        for item in self.credentials:
            if item.entry.command:
                value, previous, expires = fresh._leased(item.entry, leases)
                item = replace(item, value=value, previous=previous, expires=expires) if value else item
            fresh.credentials.append(item)
        fresh._use(Scanner(self._key, self._patterns, fresh._values))
        return fresh.knowing(self.scanner.known) if self.scanner.known else fresh

    def knowing(self, known: KnownValues) -> Self:
        """The same for one session, with the values that are known in it."""
        secrets = copy.copy(self)
        secrets._use(self.scanner.knowing(known))
        return secrets

    def are_those_of(self, other: "Secrets") -> bool:
        return self._values == other._values and [c.expires for c in self.credentials] == [
            c.expires for c in other.credentials
        ]

    def label(self, text: str) -> str:
        """Mask a short text that recurs in every record, such as a session's name."""
        return self._mask_label(text, self.scanner.known_count) if len(text) <= 256 else self.scanner.mask(text)

    def credentials_for(self, host: str, port: int) -> list[Credential]:
        return [credential for credential in self.credentials if credential.hosts.matches(host, port)]

    def findings(
        self, hits: Iterable[Hit], ruleset: Ruleset, host: str | None, port: int | None, *, as_credential: bool = False
    ) -> list[Finding]:
        """The hits that may not go to this host. `as_credential` says that they sit where a credential belongs."""
        findings = []
        for hit in hits:
            if hit.protected:
                rule, what = "protected_value", f"the protected value {hit.kind}"
            elif host and (
                (as_credential and belongs_at(hit, host, ruleset))
                or ruleset.allows_secret(hit.kind, hit.fingerprint, host, port)
            ):
                continue
            elif hit.public:
                rule, what = "public_key_in_egress", f"a web page's key of the kind {hit.kind}"
            else:
                rule, what = "secret_in_egress", f"a secret of the kind {hit.kind}"
            where = self.scanner.mask(hit.where)
            message = f"{what} (fingerprint {hit.fingerprint}) is in the {where}"
            findings.append(finding(rule, message, where, kind=hit.kind, fingerprint=hit.fingerprint))
        return findings

    def _use(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self._mask_label = lru_cache(1024)(lambda text, _known_count: scanner.mask(text))

    def _add_credential(self, entry: CredentialEntry, key: bytes, leases: Leases | None) -> None:
        variable, hosts = entry.placeholder_env, HostList(entry.to, all_ports=True)
        tag = hmac.digest(key, b"placeholder " + variable.encode(), "sha256").hex()[:12]
        placeholder = self.placeholders[variable] = f"egressguard-placeholder-{tag}"
        expires, previous = math.inf, b""
        if entry.from_env:
            value = self._protect_variable("credentials", entry.from_env)
        elif entry.from_file:
            value = self._protect_file("credentials", entry.from_file)
        else:
            self.command_files |= files_of(entry)
            value, previous, expires = self._leased(entry, leases) if leases else (None, b"", 0)
        if leases and entry.aws_part == "SECRET_ACCESS_KEY" and not find_spec("botocore"):
            self.warnings.append(f"credentials: signing with {variable} needs `pip install 'egressguard[aws]'`")
        elif value and any(byte < 0x20 for byte in value):
            self.warnings.append(f"credentials: the value for {variable} has a line break or a control character")
        elif value:
            self.placeholders[variable] = prefix_of(value).decode() + placeholder
            self.credentials.append(Credential(entry, placeholder.encode(), value, hosts, expires, previous))

    def _leased(self, entry: CredentialEntry, leases: Leases) -> tuple[bytes | None, bytes, float]:
        variable, previous = entry.placeholder_env, b""
        try:
            lease = leases.of(entry)
            self._values[variable] = value_for(entry, lease.output)
            if lease.previous:
                self._values[f"{variable}:previous"] = previous = value_for(entry, lease.previous)
        except protected.Unusable as error:
            if entry.from_login:
                self.notices.append(f"you are not signed in to {entry.from_login} with gh or git, so no login is lent")
                self.placeholders.pop(variable, None)
            else:
                self.warnings.append(f"credentials: {variable}: {error}")
            return None, b"", 0
        return self._values[variable], previous, lease.expires

    def _protect_variable(self, section: str, name: str) -> bytes | None:
        self.withheld_variables.add(name)
        return self._protect(section, name, protected.read_variable, name)

    def _protect_path(self, section: str, written: str) -> None:
        folder = Path(written).expanduser().absolute()
        if not os.path.isdir(folder):
            self._protect_file(section, written)
            return
        self.withheld_files.add(folder)
        try:
            for path in protected.files_in(folder):
                self._protect_file(section, os.path.join(written, path.relative_to(folder)))
        except protected.Unusable as error:
            self.warnings.append(f"{section}: {error}")

    def _protect_file(self, section: str, written: str) -> bytes | None:
        path = Path(written).expanduser().absolute()
        self.withheld_files.add(path)
        content = self._protect(section, written, protected.read_file, path)
        for number, part in protected.secret_lines(content or b"").items():
            self._values[f"{written}:{number}"] = part
        return content

    def _protect(self, section: str, label: str, read: Callable[[_Source], bytes], source: _Source) -> bytes | None:
        try:
            self._values[label] = read(source)
        except protected.Unusable as error:
            self.warnings.append(f"{section}: {error}")
            return None
        return self._values[label]
