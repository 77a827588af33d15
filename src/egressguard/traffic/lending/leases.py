"""Credentials that a command prints. Each is kept for its lifetime, and fetched again shortly before that ends."""

import json
import math
import os
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from egressguard.policy import Policy
from egressguard.policy.schema import CredentialEntry
from egressguard.traffic.protected import MAX_FILE_BYTES, MIN_BYTES, Unusable

DEFAULT_SECONDS = 900
COMMAND_SECONDS = 30
_RENEW_AT = 0.75  # of the lifetime
_RETRY_SECONDS = 10
_AWS_FIELDS = {"ACCESS_KEY_ID": "AccessKeyId", "SECRET_ACCESS_KEY": "SecretAccessKey", "SESSION_TOKEN": "SessionToken"}

_Key = tuple[tuple[str, ...], int]  # the command and the lifetime


@dataclass(slots=True)
class Lease:
    output: bytes = field(repr=False)
    expires: float
    renew_at: float
    previous: bytes = field(default=b"", repr=False)  # it may still be valid, so it stays protected


class Leases:
    """Only the proxy and `run` have one, so no other command or hook runs what a policy names."""

    def __init__(self, writable: Sequence[Path] = ()) -> None:
        self._path = search_path(writable)
        self._leases: dict[_Key, Lease] = {}
        self._lock = threading.Lock()

    @classmethod
    def under_run(cls, policy: Policy, project: Sequence[Path] = ()) -> Self:
        if not (section := policy.containment):
            return cls()
        return cls(
            [*project, *(Path(os.path.expanduser(os.path.expandvars(entry))) for entry in (".", *section.write))]
        )

    def of(self, entry: CredentialEntry) -> Lease:
        """Entries with one command share its output. Raises Unusable if it has never succeeded."""
        key = _key(entry)
        with self._lock:
            if key not in self._leases:
                lease = _fetch(key, self._path)
                value_for(entry, lease.output)
                self._leases[key] = lease
            return self._leases[key]

    def are_due(self, entries: list[CredentialEntry]) -> bool:
        leases = (self._leases.get(_key(entry)) for entry in entries if entry.command)
        return time.time() > min((lease.renew_at for lease in leases if lease), default=math.inf)

    def is_current(self, entry: CredentialEntry, expires: float) -> bool:
        return not entry.command or self._leases[_key(entry)].expires == expires

    def renew(self, entries: list[CredentialEntry]) -> list[str]:
        """Returns what failed. A value that could not be renewed stays until it expires."""
        failures = []
        for entry in entries:
            if not self.are_due([entry]):
                continue
            old = self._leases[key := _key(entry)]
            try:
                new = _fetch(key, self._path)
                for sharing in (item for item in entries if _key(item) == key):
                    value_for(sharing, new.output)
            except Unusable as error:
                old.renew_at = time.time() + min(_RETRY_SECONDS, key[1] * (1 - _RENEW_AT) / 2)
                failures.append(f"{entry.placeholder_env}: {error}")
            else:
                new.previous = old.output if old.output != new.output else old.previous
                self._leases[key] = new
        return failures


def search_path(writable: Sequence[Path]) -> str:
    """PATH without the folders in `writable`, where an agent could put a program of its own."""
    folders, entries = [folder.resolve() for folder in writable], []
    for entry in filter(os.path.isabs, os.get_exec_path()):
        forms = (Path(entry), Path(entry).resolve())
        if not any(form.is_relative_to(folder) for form in forms for folder in folders):
            entries.append(entry)
    return os.pathsep.join(entries) or os.devnull


def value_for(entry: CredentialEntry, output: bytes) -> bytes:
    """The parts of an AWS key must come from one call, in the JSON of AWS's `credential_process`."""
    if entry.aws_part and output.startswith(b"{"):
        try:
            output = json.loads(output)[_AWS_FIELDS[entry.aws_part]].encode()
        except (ValueError, LookupError, AttributeError):
            raise Unusable(f"its command printed no {_AWS_FIELDS[entry.aws_part]}") from None
    if len(output) < MIN_BYTES or any(byte < 0x20 for byte in output):
        raise Unusable(f"its command must print one line of at least {MIN_BYTES} bytes")
    return output


def files_of(entry: CredentialEntry) -> set[Path]:
    """The program and the files that the command names. Whoever can change them can run code as the proxy."""
    words = list(_key(entry)[0])
    with suppress(ValueError):
        words += [inner for word in words for inner in shlex.split(word)]
    found = (shutil.which(word) or word for word in map(os.path.expanduser, map(os.path.expandvars, words)))
    return {Path(path) for path in found if os.path.isabs(path) and os.path.isfile(path)}


def _key(entry: CredentialEntry) -> _Key:
    command = entry.command or ()
    words = ("/bin/sh", "-c", command) if isinstance(command, str) else tuple(map(os.path.expanduser, command))
    return words, entry.lifetime or DEFAULT_SECONDS


def _fetch(key: _Key, path: str) -> Lease:
    """It runs in /, since an agent can write in the working folder. Its output is never quoted."""
    (command, lifetime), started = key, time.time()
    nothing = subprocess.DEVNULL
    try:
        process = subprocess.Popen(
            command,
            cwd="/",
            env={**os.environ, "PATH": path},
            stdin=nothing,
            stdout=subprocess.PIPE,
            stderr=nothing,
            start_new_session=True,
        )
    except OSError as error:
        raise Unusable(f"{command[0]} can't be run from / ({error.strerror}); give its whole path") from None
    with process:
        try:
            output, _ = process.communicate(timeout=COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise Unusable(f"its command gave no answer within {COMMAND_SECONDS} seconds") from None
    if process.returncode:
        raise Unusable(f"its command ended with status {process.returncode}; run it from / to see why")
    if len(output) > MAX_FILE_BYTES:
        raise Unusable(f"its command printed more than {MAX_FILE_BYTES} bytes")
    seconds = min(lifetime, _expiration(output) - started)
    if seconds <= 0:
        raise Unusable("its command printed a key that has expired")
    return Lease(
        output.strip(), started + seconds, started + max(seconds * _RENEW_AT, min(lifetime, _RETRY_SECONDS) / 2)
    )


def _expiration(output: bytes) -> float:
    """AWS's tools print a cached key, which may have less time left than the entry's lifetime."""
    try:
        moment = datetime.fromisoformat(json.loads(output)["Expiration"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return math.inf
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
