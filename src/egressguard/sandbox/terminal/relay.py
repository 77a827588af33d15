"""Stands between the user's terminal and the job's, and shows what waits."""

import os
import re
import select
import signal
import socket
import termios
import time
import tty
from contextlib import suppress
from typing import Any

from egressguard.sandbox.terminal import is_in_foreground, keys
from egressguard.sandbox.terminal.channel import Channel, Question
from egressguard.sandbox.terminal.job import RELAYED, copy_size, exit_code, size_of
from egressguard.sandbox.terminal.model import SEQUENCE, Model
from egressguard.sandbox.terminal.overlay import Notice, Panel

_TICK_SECONDS = 0.1
_IDLE_SECONDS = 0.005
_POSITION_SECONDS = 0.3  # a terminal may never say where its cursor is
_LAST_POSITION_SECONDS = 1
_CHUNK, _MAX_HELD, _LAST_BYTES = 65536, 4 * 1024 * 1024, 16384
_NOTE_SECONDS, _MAX_NOTES = 4, 20
_POSITION = re.compile(rb"\x1b\[(\d{1,4});\d+R")
_SCROLLS = {keys.UP: -1, keys.DOWN: 1, " ": 10}


class Relay:
    def __init__(self, job: int, leader: int, channel: Channel, notes: socket.socket) -> None:
        self.notes: dict[str, None] = {}  # our own messages, each once
        self._notes, self._note_ends = notes, 0.0
        self._job, self._leader, self._channel = job, leader, channel
        self._waiting: list[Question] = []
        self._user = os.open("/dev/tty", os.O_RDWR)
        self._usual_mode: list[Any] | None = None  # set while the terminal is ours
        self._model, self._keys = Model(*self._dimensions()), keys.Keys()
        self._typed = self._held = b""  # on their way to the job, and from it
        self._notice: Notice | None = None
        self._panel: Panel | None = None
        self._announced: list[str] = []
        self._positions_due, self._waits_until = 0, 0.0
        self._last_key, self._last_output = "", b""
        self._status: int | None = None

    def run(self) -> int:
        signals, alarm = os.pipe()
        os.set_blocking(alarm, False)
        os.set_blocking(self._job, False)
        signal.set_wakeup_fd(alarm)
        for number in RELAYED:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, RELAYED)
        try:
            while self._status is None:
                self._step(signals)
        except (EOFError, OSError, termios.error):  # the terminal has hung up, so the job's does too
            os.close(self._job)
            if self._status is None:
                self._status = exit_code(os.waitpid(self._leader, 0)[1])
        finally:
            with suppress(termios.error):
                self._give_terminal_back()
        return self._status

    @property
    def last_text(self) -> str:
        """The end of what the job wrote, without its escape sequences."""
        return SEQUENCE.sub(b"", self._last_output).decode(errors="replace")

    def _step(self, signals: int) -> None:
        self._take_terminal()
        readers = [signals, self._notes.fileno()]
        if not self._channel.is_closed:
            readers.append(self._channel.end.fileno())
        if self._usual_mode and len(self._typed) < _MAX_HELD:
            readers.append(self._user)
        if len(self._held) < _MAX_HELD:
            readers.append(self._job)
        writers = [self._job] if self._typed else []
        readable, writable, _ = select.select(
            readers, writers, [], _IDLE_SECONDS if self._model.backlog else _TICK_SECONDS
        )
        if self._job in readable:
            self._read_output()
        if self._user in readable and is_in_foreground(self._user):
            self._on_input(os.read(self._user, _CHUNK))
        elif self._user in readable:
            os.tcgetpgrp(self._user)  # it fails after a hang-up
            self._usual_mode = None
        if self._channel.end.fileno() in readable:
            for waiting in self._channel.receive(0):
                self._waiting = [Question(**fields) for fields in waiting]
        if self._notes.fileno() in readable:
            self._take_note()
        if writable:
            with suppress(BlockingIOError):
                self._typed = self._typed[os.write(self._job, self._typed[:_CHUNK]) :]
        if not (readable or writable):
            self._model.catch_up(4096)
        self._update()
        if signals in readable:
            for number in os.read(signals, 64):
                self._on_signal(number)

    def _take_note(self) -> None:
        for line in self._notes.recv(_CHUNK).decode(errors="replace").splitlines():
            self.notes.pop(line, None)
            self.notes[line] = None
            if len(self.notes) > _MAX_NOTES:
                del self.notes[next(iter(self.notes))]
            self._note_ends = time.monotonic() + _NOTE_SECONDS

    def _to_show(self) -> list[Question]:
        if not self._usual_mode:
            return []
        if self._waiting or time.monotonic() > self._note_ends:
            return self._waiting
        note = next(reversed(self.notes))
        return [Question(note, note, [], "", choices={})]

    def _read_output(self) -> bool:
        with suppress(BlockingIOError):
            self._held += os.read(self._job, _CHUNK)
            return True
        return False

    def _on_input(self, data: bytes) -> None:
        if not data:
            raise EOFError
        while self._positions_due and (position := _POSITION.search(data)):
            self._positions_due -= 1
            if not self._positions_due and time.monotonic() < self._waits_until:
                self._model.align(int(position[1]) - 1)
                self._waits_until = 0
            data = data.replace(position[0], b"", 1)
        if self._last_key:
            data = keys.without_echoes(data, self._last_key)
        key = self._keys.pressed(data)
        if self._panel:
            self._typed += keys.replies_in(data)
            if key:
                self._on_key(self._panel, key)
        elif key == keys.OPEN and self._waiting:
            self._model.catch_up()
            self._panel = Panel(self._model, self._waiting[0])
            self._write(self._without_notice() + self._panel.opening() + self._panel.drawing())
        elif data:
            self._typed += data
            self._last_key = ""

    def _on_key(self, panel: Panel, key: str) -> None:
        if key in _SCROLLS:
            panel.scrolled += _SCROLLS[key]
            self._write(panel.drawing())
            return
        if key == "p" and not panel.question.is_drafted:
            return
        if key in panel.question.offered:
            self._channel.send([panel.question.id, key])
            self._waiting = [item for item in self._waiting if item.id != panel.question.id]
            self._last_key = key
        self._close_panel()

    def _update(self) -> None:
        """Pass the job's output on, with the notice over it if anything waits."""
        waiting = self._to_show()
        if self._panel:
            current = next((item for item in waiting if item.id == self._panel.question.id), None)
            if current and current != self._panel.question:
                self._panel.question = current
                self._write(self._panel.drawing())
            if current:
                return
            self._close_panel()  # it was answered elsewhere
        ids = [item.id for item in waiting]
        if set(ids) - set(self._announced) and not self._model.unfinished:
            self._model.catch_up()
            bell = b"\a" if self._waiting else b""
            self._write(self._without_notice() + bell + b"\x1b[6n")
            self._positions_due, self._waits_until = self._positions_due + 1, time.monotonic() + _POSITION_SECONDS
            self._announced = ids
        if time.monotonic() < self._waits_until:
            return
        output = b""
        if self._held or set(self._announced) - set(ids):
            output = self._without_notice() + self._released()
            self._announced = [id for id in self._announced if id in ids]
        if self._announced and not (self._notice or self._model.unfinished):
            self._model.catch_up()
            self._notice = Notice(self._model, waiting)
            output += self._notice.drawing
        self._write(output)

    def _released(self) -> bytes:
        output, self._held = self._held, b""
        self._model.note(output)
        self._last_output = (self._last_output + output)[-_LAST_BYTES:]
        return output

    def _without_notice(self) -> bytes:
        notice, self._notice = self._notice, None
        return notice.undoing if notice else b""

    def _close_panel(self) -> None:
        if self._panel:
            self._write(self._panel.closing())
            self._panel = None

    def _on_signal(self, number: int) -> None:
        if self._status is not None:
            return
        if number == signal.SIGCHLD:
            self._on_change_of_job()
        elif number == signal.SIGWINCH and size_of(self._user) != size_of(self._job):
            self._resize()
        else:
            os.kill(self._leader, number)

    def _on_change_of_job(self) -> None:
        changed, status = os.waitpid(self._leader, os.WNOHANG | os.WUNTRACED)
        if not changed:
            return
        if not os.WIFSTOPPED(status):
            self._status = exit_code(status)
        while len(self._held) < 2 * _MAX_HELD and self._read_output():
            pass
        while select.select([self._notes], [], [], 0)[0]:
            self._take_note()
        self._close_panel()
        self._write(self._without_notice() + self._released())
        self._announced = []
        self._collect_positions()
        self._give_terminal_back()
        if os.WIFSTOPPED(status):
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.killpg(0, signal.SIGTSTP)  # as the terminal would have, and here we stay until `fg` or `bg`
            signal.signal(signal.SIGTSTP, handler)
            self._take_terminal()
            os.kill(self._leader, signal.SIGCONT)

    def _collect_positions(self) -> None:
        """A reply that is still on its way would be typed into the user's shell."""
        deadline = time.monotonic() + _LAST_POSITION_SECONDS
        while self._positions_due and self._usual_mode and time.monotonic() < deadline:
            if select.select([self._user], [], [], _TICK_SECONDS)[0]:
                self._on_input(os.read(self._user, _CHUNK))
        self._close_panel()
        self._positions_due = 0

    def _resize(self) -> None:
        self._close_panel()
        if self._notice:
            self._write(self._notice.undoing_after_a_resize())
        self._notice, self._announced = None, []
        self._model.catch_up()
        columns, lines = self._dimensions()
        self._model.align(min(self._model.cursor.y, lines - 1))
        self._model.lines, self._model.columns, self._model.margins = lines, columns, None
        copy_size(self._user, self._job)

    def _take_terminal(self) -> None:
        """No signal says that a running job has come to the foreground."""
        if self._usual_mode is None and is_in_foreground(self._user):
            self._usual_mode = termios.tcgetattr(self._user)
            tty.setraw(self._user, termios.TCSANOW)
            if size_of(self._user) != size_of(self._job):
                self._resize()

    def _give_terminal_back(self) -> None:
        if self._usual_mode:
            termios.tcsetattr(self._user, termios.TCSANOW, self._usual_mode)
            self._usual_mode = None

    def _dimensions(self) -> tuple[int, int]:
        columns, lines = os.get_terminal_size(self._user)
        return columns or 80, lines or 24

    def _write(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._user, data) :]
