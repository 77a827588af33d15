"""The one spelling of a host."""

import ipaddress
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import ada_url

_MAX_NAME_LENGTH = 253
_MAX_TYPED_LENGTH = 1024
_NOT_IN_A_HOST = re.compile(r"[\x00-\x20\x7f/?#@\\]")
_NAME = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")


class BadDestination(ValueError):
    """The message gives the cause and quotes nothing, since a destination can hold a secret."""


def normalize_host(text: str) -> str:
    """A lower-case ASCII name without its final dot, or an address in its usual form, without brackets."""
    if len(text) > _MAX_TYPED_LENGTH:
        raise BadDestination("the host is too long")
    return _normalize(text)


@lru_cache(maxsize=4096)
def _normalize(text: str) -> str:
    if _NOT_IN_A_HOST.search(text):
        raise BadDestination("the host has a space, a control character or one of / ? # @ \\")
    enclosed = f"[{text.removeprefix('[').removesuffix(']')}]" if ":" in text else text
    try:
        host = ada_url.URL(f"http://{enclosed}/").hostname
    except ValueError:
        raise BadDestination("the host is not a valid name or address") from None
    if host.startswith("["):
        address = ipaddress.IPv6Address(host[1:-1])
        return str(address.ipv4_mapped or address)
    host = host.removesuffix(".")
    if len(host) > _MAX_NAME_LENGTH or not _NAME.fullmatch(host):
        raise BadDestination("the host is not a valid name or address")
    # The parser passes ASCII as it is, and what is not valid Punycode is read differently from client to client.
    if "xn--" in host and any(label.startswith("xn--") for label in ada_url.idna_to_unicode(host).split(".")):
        raise BadDestination("the host has a label that is not valid Punycode")
    return host


def is_address(host: str) -> bool:
    """For a normalised host. WHATWG parsing leaves no name whose last label is a number."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def registrable_domain(host: str) -> str | None:
    """The part that one owner registers, such as example.co.uk. None for an address or a public suffix."""
    if is_address(host):
        return None
    parts = _extractor()(host)
    if parts.suffix:
        return parts.top_domain_under_public_suffix or None
    # An ending that the list lacks, such as .internal, counts as a suffix of one label.
    return ".".join(host.split(".")[-2:]) if "." in host else None


@cache
def _extractor() -> Callable[[str], Any]:
    import tldextract

    return tldextract.TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)


def bracketed(host: str) -> str:
    """A normalised host as a URL has it."""
    return f"[{host}]" if ":" in host else host


def authority(host: str, port: int) -> str:
    return f"{bracketed(host)}:{port}"
