"""The ways to read a host name that carries data in its labels."""

import base64
import re

_BASE32 = re.compile(rb"[A-Z2-7]{16,}")
_ORDINARY_LABEL = 12


def host_readings(host: str) -> bytes:
    """As written, with its labels joined, in capitals since case is often lost, and as base32."""
    name = host.encode(errors="replace")
    labels = name.split(b".")
    if len(name) < 32 and max(map(len, labels)) < _ORDINARY_LABEL:
        return name
    # The last labels are the domain, and would run on from the end of a token.
    joined = [b"".join(labels[:count]) for count in range(max(1, len(labels) - 4), len(labels) + 1)]
    readings = [name, name.upper(), *joined, *(text.upper() for text in joined)]
    for digits in _BASE32.findall(joined[-1].upper()):
        for skipped in range(8):
            text = digits[skipped:]
            readings.append(base64.b32decode(text + b"A" * (-len(text) % 8)))
    return b"\0".join(readings)
