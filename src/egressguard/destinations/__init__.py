"""Hosts, URLs and addresses. Every layer normalises and matches them here."""

from egressguard.destinations.addresses import is_metadata, is_public
from egressguard.destinations.hostlist import HostList, HostPattern
from egressguard.destinations.hosts import (
    BadDestination,
    authority,
    bracketed,
    is_address,
    normalize_host,
    registrable_domain,
)
from egressguard.destinations.services import is_exfil_service
from egressguard.destinations.urls import DEFAULT_PORTS, Url, parse_url

__all__ = [
    "DEFAULT_PORTS",
    "BadDestination",
    "HostList",
    "HostPattern",
    "Url",
    "authority",
    "bracketed",
    "is_address",
    "is_exfil_service",
    "is_metadata",
    "is_public",
    "normalize_host",
    "parse_url",
    "registrable_domain",
]
