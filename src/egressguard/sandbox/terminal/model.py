"""What the command has drawn, so that a row can be put back. pyte keeps the cells.

pyte's own parser prints parts of the sequences that agents use, so they are split here. A cell's `fg` holds its whole
style as it was sent, since pyte would lose dim text and the terminal's palette.
"""

import re
from contextlib import suppress
from copy import copy

import pyte
from pyte.screens import Margins

SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_^X][^\a\x1b]*(?:\a|\x1b\\)|[ -/]*[0-~])")
_PIECE = re.compile(SEQUENCE.pattern + rb"|[\0-\x1f\x7f]|[^\0-\x1f\x7f]+")
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[\]P_^X][^\a\x1b]*\x1b?|[ -/]*)\Z")
_PART_OF_A_CHARACTER = re.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_CSI = re.compile(r"\x1b\[(\??)([\d;:]{0,200})([@-~])", re.ASCII)
_SWITCH = re.compile(rb"\x1b\[\?(?:1049|1047|47)[hl]")
_ATTRIBUTE = re.compile(r"[345]8;5;\d+|[345]8;2;\d+;\d+;\d+|[\d:]+|(?:^|(?<=;))(?=;|$)")
# Attributes that replace each other. The others are told apart by their last digit, as 3 is ended by 23.
_KINDS = {"text": r"[39]\d\b.*", "background": r"(4|10)\d\b.*", "line": r"5[89]\b.*", "4": r"4:.*"}
_OWN = {"\x1bE": "next_line", "\x1b7": "save", "\x1b8": "restore", "\x1b[s": "save", "\x1b[u": "restore"}
_MAX_UNFINISHED = 4096
_MAX_BACKLOG = 128 * 1024


def unfinished_end(data: bytes) -> bytes:
    """The start of a sequence or character whose end has yet to come."""
    if found := _UNFINISHED.search(data, max(0, data.rfind(b"\x1b", 0, -1))):
        return found[0] if len(found[0]) <= _MAX_UNFINISHED else found[0][:2]
    found = _PART_OF_A_CHARACTER.search(data[-3:])
    return found[0] if found else b""


class Model(pyte.Screen):
    """It reads output when there is time, so that a flood passes at full speed. Only a flood's end is read."""

    def __init__(self, columns: int, lines: int) -> None:
        super().__init__(columns, lines)
        self.unfinished = self.backlog = b""
        self.saved: pyte.screens.Cursor | None = None  # where the command will return to
        self._main: tuple[dict[int, object], pyte.screens.Cursor] | None = None
        self._style: dict[str, str] = {}

    @property
    def is_alternate(self) -> bool:
        return self._main is not None

    def note(self, output: bytes) -> None:
        output = self.unfinished + output
        self.unfinished = unfinished_end(output)
        self.backlog += output.removesuffix(self.unfinished)
        if len(self.backlog) > _MAX_BACKLOG:
            cut = len(self.backlog) - _MAX_BACKLOG // 2
            self.backlog = b"".join(_SWITCH.findall(self.backlog, 0, cut)[-1:]) + self.backlog[cut:]

    def catch_up(self, most: int = _MAX_BACKLOG) -> None:
        done = 0
        for piece in _PIECE.finditer(self.backlog):
            with suppress(TypeError, ValueError, LookupError, UnboundLocalError):  # pyte trusts the parameters
                self._apply(piece[0])
            done = piece.end()
            if done > most:
                break
        self.backlog = self.backlog[done:]

    def align(self, row: int) -> None:
        """The cursor is really on this row. What was above the command's first line is not known."""
        shift = min(row, self.lines - 1) - self.cursor.y
        rows = {y + shift: line for y, line in self.buffer.items() if 0 <= y + shift < self.lines}
        self.buffer.clear()
        self.buffer.update(rows)
        for cursor in filter(None, (self.cursor, self.saved)):
            cursor.y += shift

    def row(self, y: int) -> str:
        """What draws that row on an empty one."""
        cells = [self.buffer[y][x] for x in range(self.columns)]
        while cells and cells[-1] == self.default_char:
            cells.pop()
        text, style = "", ""
        for cell in cells:
            if cell.fg != style:
                style = cell.fg
                text += styled(style)
            text += cell.data
        return text

    def _apply(self, piece: bytes) -> None:
        text = piece.decode(errors="replace")
        if _SWITCH.fullmatch(piece):
            self._switch(to_alternate=text.endswith("h"))
        elif name := _OWN.get(text) or pyte.Stream.basic.get(text):
            getattr(self, name)()
        elif found := _CSI.fullmatch(text):
            self._control(*found.groups())
        elif text[0] == "\x1b":
            getattr(self, pyte.Stream.escape[text[1:]])()
        else:
            for part in re.split("[\u200b-\u200f\ufe00-\ufe0f]", text):  # pyte would drop all after one of these
                self.draw(part)

    def _control(self, private: str, parameters: str, final: str) -> None:
        if final == "m" and not private:
            self._set_style(parameters)
            return
        numbers = [min(int(number or 0), 9999) for number in parameters.split(";")]
        if private:
            if numbers == [7] and final in "hl":  # wrapping
                getattr(self, pyte.Stream.csi[final])(7, private=True)
        elif final in "ST":
            self._scroll(numbers[0] or 1, is_up=final == "S")
        elif final == "r":
            self.set_margins(numbers[0] or 1, [*numbers, 0][1] or self.lines)
        elif (final, numbers) != ("J", [3]):  # that clears only the scrollback
            getattr(self, pyte.Stream.csi[final])(*numbers)

    def _set_style(self, parameters: str) -> None:
        if self.cursor.attrs.fg == "default":
            self._style = {}
        for attribute in _ATTRIBUTE.findall(parameters):
            if not attribute.strip("0"):
                self._style = {}
            elif attribute == "22":
                self._style |= {"1": "", "2": ""}
            else:
                kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, attribute))
                self._style[next(kinds, attribute[-1])] = attribute
        style = ";".join(filter(None, self._style.values()))
        self.cursor.attrs = self.default_char._replace(fg=style or "default")

    def _scroll(self, count: int, *, is_up: bool) -> None:
        margins, y = self.margins or Margins(0, self.lines - 1), self.cursor.y
        self.cursor.y = margins.bottom if is_up else margins.top
        for _ in range(min(count, self.lines)):
            self.index() if is_up else self.reverse_index()
        self.cursor.y = y

    def _switch(self, *, to_alternate: bool) -> None:
        if to_alternate:
            self._main = self._main or (dict(self.buffer), copy(self.cursor))
            self.buffer.clear()
        elif self._main:
            self.buffer.clear()
            self.buffer.update(self._main[0])  # type: ignore[arg-type]
            self.cursor, self._main = self._main[1], None

    def next_line(self) -> None:
        self.carriage_return()
        self.index()

    def save(self) -> None:
        self.saved = copy(self.cursor)

    def restore(self) -> None:
        self.cursor, self.saved = self.saved or self.cursor, None


def styled(style: str) -> str:
    return "\x1b[0m" if style == "default" else f"\x1b[0;{style}m"
