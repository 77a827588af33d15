"""The notice and the question, as bytes for the terminal. Each comes with the bytes that take it away again."""

import textwrap

from pyte.screens import Cursor
from rich.cells import cell_len, chop_cells, set_cell_size

from egressguard.core.log import printable
from egressguard.sandbox.terminal.channel import Question
from egressguard.sandbox.terminal.model import Model, styled

_SAVE, _RESTORE = "\x1b7", "\x1b8"
# The command may have left on another character set, a moved origin or hidden text. A restore undoes all of this.
_PLAIN = "\x1b(B\x1b[?6l\x1b[0m"
# End an unfinished sequence, side margins, and a synchronized update, which would freeze the command's own picture.
_TAKE_OVER = "\x18\x1b\\\x0f\x1b[?2026l\x1b[?69l"
_SINGLE_WIDTH = "\x1b#5"
_ENTER_ALTERNATE, _LEAVE_ALTERNATE = "\x1b[?1049h", "\x1b[?1049l"
_BOLD, _REVERSE = "\x1b[1m", "\x1b[1;7m"
_MAX_WIDTH = 120


class Notice:
    def __init__(self, model: Model, waiting: list[Question]) -> None:
        more = f" (and {len(waiting) - 1} more)" if waiting[1:] else ""
        start, end = " egressguard asks: ", f"{more}  Ctrl-] answers "
        if not waiting[0].choices:
            start = end = " "
        title, room = printable(waiting[0].title[: model.columns]), model.columns - 1 - len(start + end)
        if cell_len(title) > room:
            title = set_cell_size(title, max(0, room - 1)) + "…"
        y = model.lines - 1
        if model.cursor.y == y and model.cursor.x and model.row(y - 1):
            y -= 1  # the user may be typing there
        self._model, self._below_cursor, self._covered = model, y - model.cursor.y, model.row(y)
        self.drawing = _aside(model, _on_row(y, _REVERSE + (start + title + end)[: model.columns - 1]))
        self.undoing = _aside(model, _on_row(y, self._covered))

    def undoing_after_a_resize(self) -> bytes:
        """The terminal has moved its rows, and the cursor with them."""
        move = {1: f"\x1b[{self._below_cursor}B", 0: "", -1: "\x1b[A"}[max(-1, min(1, self._below_cursor))]
        return f"{_SAVE}{move}\r\x1b[0m\x1b[2K{self._covered}{_RESTORE}".encode()


class Panel:
    """On the terminal's alternate screen, over a copy of the command's, unless the command is there already."""

    def __init__(self, model: Model, question: Question) -> None:
        self._model, self.question = model, question
        self._top = model.lines  # of all that it has covered
        self.scrolled = 0

    def opening(self) -> bytes:
        text = _TAKE_OVER + _SAVE
        if not self._model.is_alternate:
            text += _ENTER_ALTERNATE + _PLAIN + self._rows_from(0)
        return text.encode()

    def drawing(self) -> bytes:
        lines = self._lines()[-self._model.lines :]
        top = self._model.lines - len(lines)
        self._top = min(self._top, top)
        return (_PLAIN + "".join(_on_row(y, _SINGLE_WIDTH + line) for y, line in enumerate(lines, top))).encode()

    def closing(self) -> bytes:
        model = self._model
        text = self._rows_from(self._top)
        if not model.is_alternate:
            text += _LEAVE_ALTERNATE
        return (text + _RESTORE + _saved_again(model)).encode() + model.unfinished

    def _rows_from(self, top: int) -> str:
        return "".join(_on_row(y, self._model.row(y)) for y in range(top, self._model.lines))

    def _lines(self) -> list[str]:
        """What the command wrote has a bar before it, so that it can't pass for our own lines."""
        question, width = self.question, max(20, min(self._model.columns, _MAX_WIDTH) - 4)
        body = [_BOLD + line for line in _in_words(question.reasons, width)]
        if question.call:
            body += ["", *_quoted(question.call, width)]
        if question.change:
            body += ["", *_in_words(question.change, width)]
        choices = [f"{_REVERSE} {key} \x1b[0m {meaning}" for key, meaning in question.offered.items()]
        foot = ["", "  ".join(choices)]
        room = max(2, self._model.lines - len(foot) - 2)
        if len(body) > room:
            self.scrolled = max(0, min(self.scrolled, len(body) - room))
            foot[0] = (
                f"{_BOLD}Lines {self.scrolled + 1} to {self.scrolled + room} of {len(body)}. Space and ↑ ↓ scroll."
            )
            body = body[self.scrolled : self.scrolled + room]
        head = "╭─ egressguard asks ".ljust(width + 3, "─")
        return [head, *(f"│ {line}" for line in body + foot), "╰─ Esc goes back ".ljust(width + 3, "─")]


def _quoted(text: str, width: int) -> list[str]:
    return [f"┃ {part}" for line in text.split("\n") for part in chop_cells(printable(line), width - 2) or [""]]


def _in_words(lines: list[str], width: int) -> list[str]:
    rows = []
    for line in lines:
        indent = " " * 8 if line.startswith(" ") else ""
        rows += textwrap.wrap(printable(line), width, subsequent_indent=indent, break_on_hyphens=False)
    return [part for row in rows for part in chop_cells(row, width)]


def _on_row(y: int, text: str) -> str:
    return f"\x1b[{y + 1};1H\x1b[0m\x1b[2K{text}"


def _aside(model: Model, text: str) -> bytes:
    return (_SAVE + _PLAIN + text + _RESTORE + _saved_again(model)).encode()


def _saved_again(model: Model) -> str:
    """A terminal saves one cursor, and ours has replaced the command's."""
    if not model.saved:
        return ""
    return _placed(model.saved) + _SAVE + _placed(model.cursor)


def _placed(cursor: Cursor) -> str:
    return f"\x1b[{cursor.y + 1};{cursor.x + 1}H{styled(cursor.attrs.fg)}"
