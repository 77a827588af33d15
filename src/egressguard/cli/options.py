"""Options that several commands share, and what they come to."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from egressguard.core.durations import duration
from egressguard.core.errors import UsageError
from egressguard.state.folder import Keys, Runtime, default_state_dir

if TYPE_CHECKING:
    from egressguard.audit.read import cursor
    from egressguard.audit.writer import AuditLog
    from egressguard.state.store import Store

StateDir = Annotated[Path | None, Option(metavar="DIR", help="The proxy's state. Default: your user's state folder.")]
KeysDir = Annotated[Path | None, Option(metavar="DIR", help="The proxy's keys. Default: keys in the state folder.")]
StoreUrl = Annotated[str | None, Option(metavar="URL", help="A Redis to share. Default: SQLite in the state folder.")]
Logs = Annotated[
    list[Path] | None,
    Argument(metavar="[LOG...]", help="Default: the proxy's log with its rotated files. - is standard input."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
OutputFile = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="A new file. Default: print it.")]

_MAX_SECONDS = 10 * 366 * 86400


def seconds(text: str, option: str) -> int:
    """A length of time such as 90, 15m or 1h30m."""
    total = duration(text) or 0
    if not 0 < total <= _MAX_SECONDS:
        raise UsageError(f"{option} {text}: expected a time from 1s to ten years, such as 90s, 15m, 12h or 7d")
    return total


class State:
    """A state folder, used in the way that the last proxy to run there used it."""

    def __init__(self, state_dir: Path | None, keys_dir: Path | None = None, store: str | None = None) -> None:
        self.folder = state_dir or default_state_dir()
        self.runtime = runtime = Runtime.load(self.folder)
        self.keys_dir = keys_dir or self._recorded(runtime.keys_dir if runtime else None, "keys")
        self.store_url = store or (runtime.store if runtime else None)
        self.log = self._recorded(runtime.audit_log if runtime else None, "audit.jsonl")

    def _recorded(self, path: str | None, default_name: str) -> Path:
        # A folder that was copied, or mounted elsewhere, still names its old place.
        default = self.folder / default_name
        if (
            not path
            or path == "-"
            or not Path(path).exists()
            or (Path(path).name == default_name and self._is_a_copy(path))
        ):
            return default
        return Path(path)

    def _is_a_copy(self, path: str) -> bool:
        log = Path(self.runtime.audit_log if self.runtime else "-")
        if log.is_absolute() and log.parent.resolve() == self.folder.resolve():
            return False  # it is where it was, and shares another proxy's keys
        return (self.folder / Path(path).name).exists() and Path(path).with_name("proxy.json").exists()

    def logs(self, given: list[Path] | None) -> "cursor.Logs":
        from egressguard.audit.read.cursor import Log, log_files, oldest_first

        if not (given or log_files(self.log)):
            raise UsageError(f"there is no audit log at {self.log}; name one, or give --state-dir")
        return oldest_first(given) if given else Log(self.log)

    def open_store(self) -> "Store":
        from egressguard.state.stores import open_store

        if not self.store_url and not self.folder.is_dir():
            raise UsageError(f"there is no state folder at {self.folder}; give the proxy's --state-dir")
        if not self.store_url:
            self.warn_if_unused()
        return open_store(self.store_url, self.folder)

    def warn_if_unused(self) -> None:
        """A mistyped folder would otherwise look like an idle proxy's. `run` leaves a log and keys, and no note."""
        if not (self.runtime or os.path.exists(self.log) or os.path.exists(self.keys_dir)):
            print(f"egressguard: no proxy has run in {self.folder}; check --state-dir", file=sys.stderr)

    def check_role(self, role: str) -> None:
        from egressguard.policy import Policy

        if self.runtime is None:
            return
        try:
            policy = Policy.from_file(self.runtime.policy) if self.runtime.policy else Policy.builtin()
        except UsageError:  # the proxy has a policy that we can't see, and checks the role itself
            return
        policy.ruleset(role)

    def open_audit_log(self) -> "AuditLog":
        from egressguard.audit.writer import AuditLog

        if self.runtime and not Keys.find(self.keys_dir):  # a record sealed with a new key would fail `verify` for good
            raise UsageError(
                f"the proxy's keys are not in {self.keys_dir}, so nothing can be recorded; give --keys-dir"
            )
        return AuditLog(self.log, Keys.load(self.keys_dir).audit, state_dir=self.folder)


def operator() -> str:
    """Who runs this command, for the audit trail."""
    import getpass

    try:
        return f"cli:{getpass.getuser()}"
    except (OSError, KeyError):  # a container's user may have no name
        return f"cli:{os.getuid()}"


def write_new(text: str, output: Path | None) -> None:
    if output is None or str(output) == "-":
        print(text, end="")
        return
    try:
        if output.is_file() and output.stat().st_size:
            raise UsageError(f"{output} exists already; choose another name, or remove it first")
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{output} can't be written: {error.strerror}") from None
    print(f"wrote {output}")
