"""How the proxy, the console and `run` report on themselves, on standard error. The audit trail is another matter.

    log.warning(f"keeping the CA in use: {error}", path=str(path))

A message is a whole sentence for a person, and is all that the console format shows. Fields are for the JSON format.
structlog is imported with the first message, since it takes as long to load as a short `run` takes to start.
"""

import sys
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}
FORMATS = ("console", "json")

_Entry = MutableMapping[str, Any]


@dataclass(slots=True)
class _Options:
    level: str = "info"
    format: str = "console"
    mask: Callable[[str], str] = str
    divert: Callable[[str], bool] | None = None


_options = _Options()
_bound: ContextVar[Mapping[str, Any]] = ContextVar("bound")


def configure(level: str, format: str) -> None:
    _options.level, _options.format = level, format


def mask_with(mask: Callable[[str], str]) -> None:
    """`mask` replaces the secrets in a text. The policy in force knows which they are."""
    _options.mask = mask


def divert_with(divert: Callable[[str], bool]) -> None:
    """`divert` is offered each message, and says whether it has taken it."""
    _options.divert = divert


def bind(**fields: Any) -> None:
    """Add fields to all that this task logs from now on, and the tasks that it starts."""
    _bound.set({**_bound.get({}), **fields})


def is_on(level: str) -> bool:
    return LEVELS[level] >= LEVELS[_options.level]


def debug(message: str, **fields: Any) -> None:
    _write("debug", message, fields)


def info(message: str, **fields: Any) -> None:
    _write("info", message, fields)


def warning(message: str, **fields: Any) -> None:
    _write("warning", message, fields)


def error(message: str, **fields: Any) -> None:
    _write("error", message, fields)


def fatal(message: str) -> None:
    """Why a command ends. A message of several lines, such as a policy's errors, keeps them."""
    if _options.format == "json":
        error(message)
    else:
        _StandardError().msg("\n".join(map(printable, f"egressguard: {_options.mask(message)}".split("\n"))))


def crash(message: str, cause: BaseException) -> None:
    """An error that ends a process, with its traceback."""
    import traceback

    error(message, traceback="".join(traceback.format_exception(cause)).splitlines())


def show(lines: Sequence[str], message: str, **fields: Any) -> None:
    """A block laid out for a person, such as the greeting. In JSON, the message and its fields stand for it.

    The lines are not masked, since the link to the console must keep its token.
    """
    if _options.format == "json":
        info(message, **fields)
    elif lines and is_on("info"):
        _StandardError().msg("\n".join(map(printable, lines)))


def load() -> None:
    """For a server, which may have no descriptor left for an import when it first has something to report."""
    _logger()


def adopt_libraries() -> None:
    """Report what asyncio, uvicorn and others give to the standard library's `logging`."""
    import logging

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            message = record.getMessage().strip().partition("\n")[0]  # asyncio's further lines quote its objects
            if record.exc_info and record.exc_info[1]:
                message += f": {describe(record.exc_info[1])}"
            if record.levelno >= logging.ERROR:
                error(message, logger=record.name)
            else:
                warning(message, logger=record.name)

    logging.basicConfig(handlers=[Forward()], level=logging.WARNING, force=True)


def describe(cause: BaseException) -> str:
    """An unexpected error's type and place. Its message is left out, because it could quote the traffic."""
    import traceback

    frames = traceback.extract_tb(cause.__traceback__)
    if not frames:
        return type(cause).__name__
    last = frames[-1]
    return f"{type(cause).__name__} in {last.name} ({last.filename.rpartition('/')[2]}:{last.lineno})"


def printable(text: str) -> str:
    """The text with control characters, direction marks and the like written as escapes."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _write(level: str, message: str, fields: dict[str, Any]) -> None:
    if is_on(level):
        getattr(_logger(), level)(message, **{**_bound.get({}), **fields})


@cache
def _logger() -> Any:
    """A logger of our own, so that a program that embeds the library keeps its own structlog configuration."""
    import structlog
    from structlog.processors import JSONRenderer, TimeStamper, add_log_level

    as_json = JSONRenderer(separators=(",", ":"))

    def render(logger: Any, level: str, entry: _Entry) -> str | bytes:
        if _options.format == "json":
            return as_json(logger, level, entry)
        return _as_sentence(entry)

    processors: list[Any] = [_mask_secrets, add_log_level, TimeStamper("iso", key="ts"), render]
    return structlog.BoundLogger(_StandardError(), processors, {})


def _mask_secrets(_logger: Any, _level: str, entry: _Entry) -> _Entry:
    return {name: _masked(value) for name, value in entry.items()}


def _masked(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {_masked(name): _masked(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item) for item in value]
    return _options.mask(str(value))


def _as_sentence(entry: _Entry) -> str:
    sentence = f"egressguard: {entry['event']}"
    if "decision" in entry:
        sentence += f"  [{entry['decision']}]"
    return "\n".join(map(printable, [sentence, *entry.get("traceback", ())]))


class _StandardError:
    """It takes no lock, which a fork could leave held. One write keeps the lines of several processes apart."""

    def msg(self, text: str) -> None:
        if sys.stderr is None or (_options.divert and _options.divert(text)):
            return
        with suppress(OSError):  # it may sit on the full disk that is being reported
            sys.stderr.write(text + "\n")
            sys.stderr.flush()

    debug = info = warning = error = msg
