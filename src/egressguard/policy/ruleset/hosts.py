"""What a policy's host lists and the built-in address rules say about a destination."""

from collections.abc import Iterable, Sequence

from egressguard.core.decision import Finding, finding
from egressguard.core.rules import NOT_LISTED
from egressguard.destinations import HostList, HostPattern, is_exfil_service, is_metadata, is_public


class HostRules:
    def __init__(
        self,
        allowed: Sequence[str],
        blocked: Sequence[str],
        private: Sequence[str],
        is_open: bool,
        tcp: Sequence[str] = (),
    ) -> None:
        self.allowed, self.tcp = HostList(allowed), HostList(tcp)
        self._restricts = bool(allowed) and not is_open
        by_name = [entry for entry in blocked if HostPattern.parse(entry) != HostPattern("*")]
        self._blocks_the_rest = len(by_name) < len(blocked) and not is_open
        self._blocked = HostList(by_name, all_ports=True)
        self._private = HostList(private, all_ports=True)
        # "*.app" covers such a service without naming it.
        named = [entry for entry in (*allowed, *tcp) if is_exfil_service(HostPattern.parse(entry).host)]
        self._named_services = HostList(named, all_ports=True)

    def judge(self, host: str, port: int | None) -> list[Finding]:
        findings = []
        if is_metadata(host):
            findings.append(finding("egress_metadata_endpoint", f"{host} is a cloud metadata endpoint", "host"))
        if self._blocked.matches(host, port):
            findings.append(finding("egress_blocked_domain", f"{host} is in blocked_domains", "host"))
        if is_exfil_service(host) and not self._named_services.matches(host):
            message = f"{host} belongs to a tunnel, request-capture or paste service"
            findings.append(finding("egress_exfil_service", message, "host"))
        is_listed = self.allowed.matches(host, port) or self.tcp.matches(host, port)
        if (self._restricts or self._blocks_the_rest) and not is_listed:
            what = f"port {port} of {host}" if self.allowed.matches(host) else host
            if self._restricts:
                findings.append(finding("egress_not_allowed", f"{what} {NOT_LISTED}", "host"))
            if self._blocks_the_rest:
                findings.append(finding("egress_blocked_domain", f'{what} falls under "*" in blocked_domains', "host"))
        if is_public(host):
            findings.append(finding("egress_raw_ip", f"{host} is a bare public address", "host"))
        return findings

    def judge_addresses(self, host: str, port: int, addresses: Iterable[str]) -> list[Finding]:
        """Messages leave the name out, since it may hold a secret."""
        findings = []
        for address in addresses:
            if is_metadata(address):
                if address != host:
                    message = f"the host resolves to {address}, a cloud metadata endpoint"
                    findings.append(finding("egress_metadata_endpoint", message, "address", address=address))
                continue
            if address != host and self._blocked.matches(address, port):
                message = f"the host resolves to {address}, which is in blocked_domains"
                findings.append(finding("egress_blocked_domain", message, "address", address=address))
            if not (is_public(address) or self._private.matches(host, port) or self._private.matches(address, port)):
                message = f"the host is at {address}, which is not public, and it is not in private_hosts"
                findings.append(finding("egress_private_address", message, "address", address=address))
        return findings
