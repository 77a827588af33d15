"""Tells a secret from something that only has its shape."""

import base64
import binascii
import json
import re
import zlib

from egressguard.content.decoding.escapes import unescape

# The last two begin the keys that Azure publishes for its storage and Cosmos DB emulators.
_PLACEHOLDER = re.compile(rb"(?i:example|placeholder|redacted|your[_-]|changeme|x{10})|0{24}|Eby8vdM02xNO|C2y6yDjf5/R")
_BASE36 = b"0123456789abcdefghijklmnopqrstuvwxyz"
_BASE62 = _BASE36.upper() + _BASE36[10:]
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{16,}")
_BECH32 = b"QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L"
_BECH32_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)
_SAMPLE_SUBJECT = "1234567890"  # of the token that JWT tutorials share


def is_placeholder(text: bytes) -> bool:
    """Such as a manual's `xxxxxxxx`, or a key that ends in EXAMPLE."""
    distinct = set(text)
    if len(distinct) < 5 or (len(distinct) < 16 and max(map(text.count, distinct)) * 3 > len(text) * 2):
        return True
    return bool(_PLACEHOLDER.search(text))


def key_material(pem: bytes) -> bytes:
    """A key's base64 alone, the same however its lines were broken, indented or escaped."""
    for _ in range(3):
        pem = unescape(pem)
    return b"".join(_KEY_LINE.findall(pem))


def is_key_material(pem: bytes) -> bool:
    material = key_material(pem)
    return len(material) >= 60 and len(set(material)) > 20


def is_bech32(key: bytes) -> bool:
    """The checksum of BIP 173."""
    prefix, _, digits = key.rpartition(b"1")
    values = [*(byte >> 5 for byte in prefix.lower()), 0, *(byte & 31 for byte in prefix), *map(_BECH32.find, digits)]
    state = 1
    for value in values:
        top, state = state >> 25, (state & 0x1FFFFFF) << 5 ^ value
        for bit, term in enumerate(_BECH32_GENERATOR):
            state ^= term * (top >> bit & 1)
    return state == 1 and min(values) >= 0


def _crc32_digits(text: bytes, alphabet: bytes, width: int) -> bytes:
    crc, base = zlib.crc32(text), len(alphabet)
    return bytes(alphabet[crc // base**place % base] for place in reversed(range(width)))


def has_github_checksum(token: bytes) -> bool:
    """The CRC-32 of the random part alone, in base 62. npm's tokens have the same."""
    return token[-6:] == _crc32_digits(token[:-6].partition(b"_")[2], _BASE62, 6)


def has_gitlab_checksum(token: bytes) -> bool:
    """A routable token ends with the CRC-32 of all that comes before, in base 36."""
    return token[-7:] == _crc32_digits(token[:-7], _BASE36, 7)


def has_grafana_checksum(token: bytes) -> bool:
    key, _, checksum = token.rpartition(b"_")
    return checksum == binascii.hexlify(zlib.crc32(key).to_bytes(4, "little"))


def is_live_jwt(token: bytes) -> bool:
    """A signed token, other than the well-known sample. Expiry is ignored, so that a verdict never changes."""
    try:
        header, claims = (json.loads(base64.urlsafe_b64decode(part + b"==")) for part in token.split(b".")[:2])
    except (ValueError, binascii.Error, RecursionError):
        return False
    return "alg" in header and not (claims.get("sub") == _SAMPLE_SUBJECT and claims.get("iat") == 1516239022)


def has_a_digit(token: bytes) -> bool:
    return re.search(rb"\d", token) is not None


def has_both_cases(token: bytes) -> bool:
    """Unlike a digest that happens to begin with the prefix."""
    return not (token.islower() or token.isupper())


def is_not_encoded_data(token: bytes) -> bool:
    """For a prefix that is also the base64 of a small number. Binary data goes on with more zeros."""
    return b"AAA" not in token[8:] and has_both_cases(token)
