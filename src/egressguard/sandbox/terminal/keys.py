"""Tells a key that a person pressed from a paste, and from the terminal's own replies."""

import re

from egressguard.sandbox.terminal.model import SEQUENCE, unfinished_end

OPEN, UP, DOWN, OTHER = "\x1d", "up", "down", "other"
_PASTE_MARK = re.compile(rb"\x1b\[20([01])~")
# Agents ask for kitty's keyboard protocol, or for xterm's modifyOtherKeys.
_KITTY = re.compile(rb"\x1b\[(?P<code>\d{1,7})[:\d]*(?:;(?P<held>\d{0,3})(?::(?P<event>\d))?[;:\d]*)?u")
_XTERM = re.compile(rb"\x1b\[27;(?P<held>\d{1,3});(?P<code>\d{1,7})~(?P<event>)")
_ARROW = re.compile(rb"\x1b(?:O|\[(?:1;\d+(?::[12])?)?)([AB])")
_REPLY = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[RcntyIO]|\[\?\d+u|[\]P_].+)", re.DOTALL)
_CONTROL, _LOCKS = 4, 64 | 128


class Keys:
    def __init__(self) -> None:
        self._unfinished = b""
        self._is_pasting = False

    def pressed(self, data: bytes) -> str | None:
        """The key, if it is all that one read brought. Give it every read."""
        joined = self._unfinished + data
        if self._unfinished == b"\x1b" and data[:1] not in b"[]P_\\":
            joined = data  # that was the Escape key
        self._unfinished = unfinished_end(joined)
        if marks := _PASTE_MARK.findall(joined):
            self._is_pasting = marks[-1] == b"0"
        if self._is_pasting:
            return None
        if self._unfinished == b"\x1b":  # it can only close the question, so it need not be alone
            return OTHER
        if marks:
            return None
        if data == OPEN.encode():  # no reply holds it, and Alt-] looks like the start of one
            self._unfinished = b""
            return OPEN
        if len(joined) == 1:
            return chr(joined[0])
        if arrow := _ARROW.fullmatch(joined):
            return UP if arrow[1] == b"A" else DOWN
        return _encoded_key(joined)


def _encoded_key(data: bytes) -> str | None:
    found = _KITTY.fullmatch(data) or _XTERM.fullmatch(data)
    if not found or found["event"] in (b"2", b"3") or int(found["code"]) > 127:  # repeats, releases, and Ctrl itself
        return None
    key, modifiers = chr(int(found["code"])), (int(found["held"] or 1) - 1) & ~_LOCKS
    if (key, modifiers) == ("]", _CONTROL):
        return OPEN
    return OTHER if modifiers else key


def replies_in(data: bytes) -> bytes:
    """What the terminal says to the command, which may be waiting for it."""
    return b"".join(filter(_REPLY.fullmatch, SEQUENCE.findall(data)))


def without_echoes(data: bytes, key: str) -> bytes:
    """Without the reports that a key was held down or let go."""
    return re.sub(rb"\x1b\[%d[:\d]*;\d*:[23][;:\d]*u" % ord(key), b"", data)
