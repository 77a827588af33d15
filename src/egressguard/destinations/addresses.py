"""Which addresses are public, and which lead to a cloud's metadata service."""

import re
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from egressguard.destinations.hosts import is_address

_METADATA_ADDRESSES = frozenset(
    map(
        ip_address,
        [
            "169.254.169.254",  # most clouds
            "169.254.170.2",  # AWS ECS task credentials
            "169.254.170.23",  # AWS EKS pod identity
            "fd00:ec2::254",
            "fd00:ec2::23",
            "169.254.169.252",  # GKE workload identity
            "fd20:ce::254",  # Google Cloud
            "168.63.129.16",  # Azure WireServer
            "100.100.100.200",  # Alibaba Cloud
            "100.96.0.96",  # Volcano Engine
            "192.0.0.192",  # Oracle Cloud
            "fd00:c1::a9fe:a9fe",
            "169.254.0.23",  # Tencent Cloud
            "169.254.42.42",  # Scaleway
            "fd00:42::42",
            "fd00:a9fe:a9fe::1",  # Akamai
            "fe80::a9fe:a9fe",  # OpenStack
        ],
    )
)
_METADATA_NAMES = frozenset(
    {
        "metadata",
        "metadata.google.internal",
        "metadata.goog",
        "instance-data",
        "instance-data.ec2.internal",
        "metadata.tencentyun.com",
        "metadata.platformequinix.com",
        "metadata.packet.net",
        "api.metadata.cloud.ibm.com",
    }
)
# AWS's regional name, and wildcard DNS services that answer with the address in the name.
_METADATA_IN_NAME = re.compile(r"^instance-data\.[\w-]+\.compute\.internal$|(?:^|[.-])169[.-]254[.-]169[.-]254\.")
# NAT64 (RFC 6052, RFC 8215) and the IPv4-compatible and translated forms keep an IPv4 address in their last bytes.
_CARRY_IPV4 = [ip_network(text) for text in ("64:ff9b::/96", "64:ff9b:1::/48", "::/96", "::ffff:0:0:0/96")]
_LOCAL_NAT64 = ip_network("64:ff9b:1::/48")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Which of these Python calls global depends on its release.
_RESERVED = [ip_network(text) for text in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20")]


def effective_address(host: str) -> IPv4Address | IPv6Address:
    """Where packets end up: the IPv4 address that an IPv6 one carries, if any."""
    address = ip_address(host)
    if isinstance(address, IPv6Address) and int(address) > 1:
        if any(address in network for network in _CARRY_IPV4):
            return IPv4Address(address.packed[-4:])
        return address.ipv4_mapped or address.sixtofour or address
    return address


def effective_addresses(host: str) -> list[IPv4Address | IPv6Address]:
    """Each place where packets may end up. A local NAT64 prefix can have any of four lengths (RFC 6052 section 2.2)."""
    address = ip_address(host)
    if address not in _LOCAL_NAT64:
        return [effective_address(host)]
    packed = address.packed[:8] + address.packed[9:]
    shorter = [IPv4Address(packed[start : start + 4]) for start in (6, 7, 8)]
    return [effective_address(host), *(item for item in shorter if item.packed[0])]  # 0.0.0.0/8 leads nowhere


@lru_cache(maxsize=4096)
def is_public(host: str) -> bool:
    """Whether a normalised host is an address on the public internet."""
    return is_address(host) and all(
        (address.version == 4 or address in _GLOBAL_UNICAST)
        and address.is_global
        and not address.is_multicast
        and not any(address in network for network in _RESERVED)
        for address in effective_addresses(host)
    )


@lru_cache(maxsize=4096)
def is_metadata(host: str) -> bool:
    if is_address(host):
        return not _METADATA_ADDRESSES.isdisjoint(effective_addresses(host))
    return host in _METADATA_NAMES or bool(_METADATA_IN_NAME.search(host))
