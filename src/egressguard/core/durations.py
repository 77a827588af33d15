"""Lengths of time as people write them."""

import re

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def duration(text: str) -> int | None:
    """The seconds in a text such as 90, 15m or 1h30m."""
    written = text.strip().lower()
    if not re.fullmatch(r"[0-9]{1,9}|(?:[0-9]{1,9}[smhdw])+", written):
        return None
    return sum(int(count) * _UNIT_SECONDS[unit or "s"] for count, unit in re.findall(r"(\d+)(\D?)", written))
