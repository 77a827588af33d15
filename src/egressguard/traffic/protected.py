"""Reads the values that a policy protects, from the environment and from files."""

import os
import re
from contextlib import suppress
from pathlib import Path

from egressguard.core.files import as_utf8

MIN_BYTES = 8  # anything shorter turns up in ordinary text by chance
MAX_FILE_BYTES = 1024 * 1024
MAX_FOLDER_FILES = 1000

_ENTRY = re.compile(rb"""\s*(?:export\s+)?["']?([\w.-]+)["']?\s*[=:]\s*["']?([^\s"'=][^"']*?)["']?,?\s*""")
_SECRET_NAME = re.compile(rb"(?:pass(?:word|wd|phrase)?|secret|token|key|auth)$", re.IGNORECASE)
_RANDOM_LINE = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{20,}")


class Unusable(Exception):
    """The message names the source and the cause, never the value."""


class _NoValue(Unusable):
    pass


def read_variable(name: str) -> bytes:
    if name not in os.environ:
        raise Unusable(f"the variable {name} is not set")
    return _long_enough(os.fsencode(os.environ[name]), f"the variable {name}")


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Unusable(f"the file {path} can't be read ({error.strerror})") from None
    if len(content) > MAX_FILE_BYTES:
        raise _NoValue(f"the file {path} is larger than {MAX_FILE_BYTES} bytes")
    return _long_enough(content.removeprefix(b"\xef\xbb\xbf"), f"the file {path}")


def files_in(folder: Path) -> list[Path]:
    """At any depth. A file that is too short or too large to be a value is passed over."""

    def fail(error: OSError) -> None:
        raise Unusable(f"the folder {error.filename} can't be read ({error.strerror})")

    files = (Path(parent, name) for parent, _, names in os.walk(folder, onerror=fail) for name in names)
    usable = []
    for count, path in enumerate(files, 1):
        if count > MAX_FOLDER_FILES:
            raise Unusable(f"the folder {folder} has more than {MAX_FOLDER_FILES} files; sandbox.hide has no limit")
        with suppress(_NoValue):
            if path.is_file() and read_file(path):
                usable.append(path)
    return sorted(usable)


def _long_enough(value: bytes, source: str) -> bytes:
    value = value.strip()
    if len(value) < MIN_BYTES:
        raise _NoValue(f"{source} is shorter than {MIN_BYTES} bytes")
    return value


def secret_lines(content: bytes) -> dict[int, bytes]:
    """The parts of a file that are secret by themselves, by line number. `NODE_ENV=production` is not one."""
    parts, text = {}, as_utf8(content)
    if text != content and len(text.strip()) >= MIN_BYTES:
        parts[0] = text.strip()  # all of it, as a program would read it
    for number, line in enumerate(text.splitlines(), 1):
        entry = _ENTRY.fullmatch(line) if len(line) < 8192 else None
        value = entry[2] if entry else line.strip()
        named_secret = entry and len(value) >= MIN_BYTES and _SECRET_NAME.search(entry[1])
        if value != content and (named_secret or _RANDOM_LINE.fullmatch(value)):
            parts[number] = value
    return parts
