"""The secrets that `run` finds in its variables and in the project's settings files, which it follows."""

import os
import re
import stat
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import chain, filterfalse
from pathlib import Path

from egressguard.catalog.profiles import Profile, shipped_profiles
from egressguard.checkpoints.store import CheckpointError, run_git
from egressguard.content.errors import ContentError
from egressguard.content.secrets.homes import Neighbours
from egressguard.content.secrets.kinds.catalog import GENERIC
from egressguard.content.secrets.known import Known, KnownValues
from egressguard.content.secrets.scanner import Scanner
from egressguard.content.secrets.settings import Entry, entries_in, secrets_in
from egressguard.content.settings_files import holds_secret_settings, is_template
from egressguard.core import log

MAX_FILE_BYTES, MAX_FOLDERS = 4 * 1024 * 1024, 100_000
_VARIABLES = "the environment"
# The tool rules let an agent read these, since they are mostly harmless.
_MAY_HOLD_SECRETS = re.compile(
    r"(?:\.npmrc|\.pypirc|.*\.tfvars(?:\.json)?|(?:local|gradle|application.*)\.properties"
    r"|(?:.*[._-])?(?:secrets?|credentials|local|override)(?:\.\w+)?\.(?:json|ya?ml|toml|ini)"
    r"|(?:app)?settings(?:\.\w+)?\.json|(?:database|config|application.*)\.(?:ya?ml|toml|ini|json))"
)
_NAMES_A_LOGIN = re.compile(r".*(?:_CREDENTIALS|_CREDENTIALS_FILE|_TOKEN_FILE|_KEY_FILE)")
_SOURCE_CODE = tuple(".py .pyc .js .ts .tsx .jsx .map .go .rs .c .h .o .java .class .rb .md .png .html".split())  # noqa: SIM905
_FORMATS = (".json", ".yml", ".yaml", ".toml")
_OF_OTHERS = frozenset(
    {".git", ".hg", "node_modules", "site-packages", "__pycache__", ".cache", ".mypy_cache", ".terraform", ".gradle"}
)
_TRANSLATIONS = frozenset({"locale", "locales", "i18n", "l10n", "lang", "translations"})  # of the word "password"
_SEARCH_SHARE = 0.05  # of the time, at most, goes to looking for new files
_ALWAYS_SECONDS = 0.1  # a search that is this quick is made for every request to a model
_SETTLED_NS = 50_000_000  # a change within the clock's last tick would leave a file's time as it is

_Stamp = tuple[int, ...]


def read_entries(path: str, *, is_one_value: bool = False) -> list[Entry]:
    """None of a file that is missing, or is a pipe, as a password manager's .env is."""
    with suppress(OSError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                content = file.read(MAX_FILE_BYTES + 1) or b""
            if len(content) <= MAX_FILE_BYTES:
                return entries_in(".key" if is_one_value else os.path.basename(path), content)
            log.warning(f"{path} is larger than {MAX_FILE_BYTES} bytes, so its secrets are known only by their shape")
    return []


def named_logins(is_wanted: Callable[[Path], bool]) -> list[Entry]:
    """Of the files that variables such as GOOGLE_APPLICATION_CREDENTIALS name."""
    entries = []
    for name, path in os.environ.items():
        if _NAMES_A_LOGIN.fullmatch(name) and is_wanted(Path(os.path.abspath(path))):
            entries += read_entries(path, is_one_value=name.endswith(("_TOKEN_FILE", "_KEY_FILE")))
    return entries


class UserSecrets:
    """Made before the command starts. After that, one thread at a time may call `follow`."""

    def __init__(self, own_profiles: Iterable[Profile] = ()) -> None:
        self._of_agents = _settings_of_agents(own_profiles)
        self.known = KnownValues(self._public_among)
        self.top, self._commit = _repository()
        self._paths = os.fsencode(f"{os.getcwd()}\0{Path.home()}")
        self._folders: dict[str, tuple[_Stamp, list[str], list[str]]] = {}  # each with its folders and settings files
        self._files: dict[str, _Stamp] = {}
        self._search_after = self._search_seconds = 0.0
        self._at_start = {_VARIABLES: list(os.environ.items()), **self._changed_files()}
        self._waiting, self._logins_at_start = self._at_start, self._named_logins()
        self.was_added: Callable[[Entry], bool] = lambda _: False  # during an earlier run

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._search_after

    def entries_at_start(self) -> Iterable[Entry]:
        return chain(*self._at_start.values(), self._logins_at_start)

    def variables_of_files(self) -> Iterable[Entry]:
        """Those of the start, in files such as .env."""
        return chain(*(entries for source, entries in self._at_start.items() if holds_secret_settings(source)))

    def entries_now(self) -> Iterable[Entry]:
        """Of the files."""
        self._search()
        return chain(*map(read_entries, self._files), self._named_logins())

    def _named_logins(self) -> list[Entry]:
        return named_logins(lambda path: path.is_relative_to(self.top))

    def own_entries(self) -> list[Entry]:
        """Those of the start, whatever their names, but none that came with the repository, from whomever."""
        self.follow()
        tracked: list[bytes] = []
        if self._commit and len(self._at_start) > 1:
            with suppress(CheckpointError):
                tracked = _git(self.top, "ls-tree", "-rz", "--name-only", self._commit).split(b"\0")
        brought = set(map(os.fsdecode, tracked)) - {_VARIABLES}
        return [
            entry
            for source, entries in self._at_start.items()
            for entry in entries
            if source not in brought or self._is_known(entry)
        ] + self._logins_at_start

    def follow(self) -> None:
        """Bring `known` up to date. A value stays known once it is gone from its file, since it may still be valid."""
        sources, self._waiting = [*self._waiting.values(), *self._changed_files().values()], {}
        self.known.add(_known_among(sources, self._at_start.values(), self.was_added))

    def names(self) -> list[str]:
        """Of the entries whose values are known."""
        self.follow()
        names = [
            f"{name}, in {source}"
            for source, entries in self._at_start.items()
            for name, value in sorted(entries)
            if self._is_known((name, value))
        ]
        return list(dict.fromkeys(names))

    def _is_known(self, entry: Entry) -> bool:
        return any(secret in self.known for secret in secrets_in(*entry))

    def _changed_files(self) -> dict[str, list[Entry]]:
        if self.is_due or self._search_seconds < _ALWAYS_SECONDS:
            self._search()
        changed = {}
        for path, before in self._files.items():
            stamp = self._files[path] = _stamp(path)
            if stamp != before or not stamp:
                changed[os.path.relpath(path, self.top)] = read_entries(path)
        return changed

    def _search(self) -> None:
        """A folder that has not changed is not read again."""
        started = time.thread_time()
        before, self._folders = self._folders, {}
        waiting = deque([self.top])
        while waiting and len(self._folders) < MAX_FOLDERS:
            folder = waiting.popleft()
            stamp, listing = _stamp(folder), before.get(folder)
            if not (stamp and listing and listing[0] == stamp):
                listing = (stamp, *_listed(folder, self._of_agents))
            self._folders[folder] = listing
            waiting += listing[1]
        if waiting and not before:
            log.warning(f"settings files are looked for only in the project's first {MAX_FOLDERS} folders")
        self._files = {path: self._files.get(path, ()) for _, _, paths in self._folders.values() for path in paths}
        if before:  # the first search reads every folder, and so says nothing of the others' cost
            self._search_seconds = time.thread_time() - started
            self._search_after = time.monotonic() + self._search_seconds / _SEARCH_SHARE

    def _public_among(self, values: Collection[bytes]) -> list[bytes]:
        """A local database's password is often the project's name or the user's, without which no path would work."""
        return [value for value in values if value in self._paths] + self._committed_among(values)

    def _committed_among(self, values: Collection[bytes]) -> list[bytes]:
        """In the commit that the run began with, so that the command can't make a secret public by committing it."""
        lines = [value for value in values if not re.search(rb"[\0\r\n]", value)]
        if not (self._commit and lines):
            return []
        options = ("--no-color", "--no-textconv", "--no-recurse-submodules", "-FIoh", "-f", "-", self._commit)
        try:
            found = _git(self.top, "grep", *options, input=b"\n".join(lines))
        except CheckpointError as error:
            log.warning(f"can't tell which passwords the repository holds anyway, so all count as secrets: {error}")
            return []
        return [value for value in lines if value in found]


def values_at_hand() -> KnownValues:
    """Those that a command line may have been given: the variables' and this folder's. It takes no search."""
    known = KnownValues()
    _, files = _listed(os.getcwd(), _settings_of_agents())
    sources = [list(os.environ.items()), *map(read_entries, files)]
    known.add(_known_among(sources, sources))
    return known


def _known_among(
    sources: list[list[Entry]], others: Iterable[list[Entry]], was_added: Callable[[Entry], bool] = lambda _: False
) -> dict[bytes, Known]:
    """`others` may say where a secret of the sources belongs. An address that a command wrote never does."""
    found: dict[bytes, Known] = {}
    all_files = None
    for entries in sources:
        secrets = [(name, value, secret) for name, value in entries for secret in secrets_in(name, value)]
        if not secrets:
            continue
        if all_files is None:
            files = [*others, read_entries(os.path.expanduser("~/.npmrc"))]
            all_files = Neighbours(*(filterfalse(was_added, file) for file in files))
        neighbours = Neighbours(filterfalse(was_added, entries))
        for name, value, secret in secrets:
            first = found.get(secret) or Known(_kind_of(secret, f"{name}={value}"))
            found[secret] = Known(first.kind, first.home.joined(neighbours.home_of(name, all_files)))
    return found


def _kind_of(secret: bytes, entry: str) -> str:
    with suppress(ContentError):
        return Scanner(b"").kinds_in(entry.encode(errors="replace")).get(secret, GENERIC)
    return GENERIC


def _git(folder: str, *arguments: str, input: bytes = b"") -> bytes:
    safely = ("--no-replace-objects", "-c", "core.fsmonitor=", "-c", f"safe.directory={folder}")
    return run_git(folder, {}, *safely, *arguments, input=input, passes=(0, 1))


def _repository() -> tuple[str, str]:
    """The project's top folder and its commit, if it has one. A home folder under git is no project."""
    here = os.getcwd()
    with suppress(CheckpointError):
        answer = _git(here, "rev-parse", "--show-toplevel", "--verify", "--quiet", "HEAD")
        top, _, commit = os.fsdecode(answer).partition("\n")
        if top and (top == here or Path(top) != Path.home()):
            return top, commit.strip()
    return here, ""


def _stamp(path: str) -> _Stamp:
    """Empty if the next change might not show."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    if abs(time.time_ns() - status.st_ctime_ns) < _SETTLED_NS:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns


def _settings_of_agents(own_profiles: Iterable[Profile] = ()) -> set[str]:
    """The names of the files in a project that an agent takes its settings from, which may give it a key."""
    paths = [path for profile in (*shipped_profiles().values(), *own_profiles) for path in profile.autorun]
    return {os.path.basename(path) for path in paths if path[0] != "~" and path.endswith(_FORMATS)}


def _listed(folder: str, of_agents: set[str]) -> tuple[list[str], list[str]]:
    folders, files = [], []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if entry.name in of_agents or _holds_settings(entry):
                    files.append(entry.path)
            elif entry.name not in _OF_OTHERS and entry.name not in _TRANSLATIONS:
                folders.append(entry.path)
    return folders, files


def _holds_settings(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    if name.endswith(_SOURCE_CODE):  # most files, for which the patterns would take too long
        return False
    return holds_secret_settings(entry.path) or bool(_MAY_HOLD_SECRETS.fullmatch(name) and not is_template(name))
