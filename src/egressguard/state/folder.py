"""The state folder: its keys, and the note that a running proxy leaves for other commands."""

import hmac
import json
import os
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from types import GenericAlias
from typing import Any, Self
from urllib.parse import urlsplit

import platformdirs

from egressguard.core.errors import UsageError
from egressguard.core.files import write_whole

_MASTER_KEY = "master.key"
_RUNTIME = "proxy.json"
_KEY_BYTES = 32


def default_state_dir() -> Path:
    return Path(os.environ.get("EGRESSGUARD_STATE_DIR") or platformdirs.user_state_dir("egressguard"))


def state_dir_option(folder: Path) -> list[str]:
    """The words by which a command that we suggest finds this state folder."""
    if folder == default_state_dir():
        return []
    return ["--state-dir", str(folder)]


@dataclass(frozen=True, slots=True, repr=False)
class Keys:
    """One key for each purpose, all derived from one file."""

    token: bytes
    audit: bytes
    fingerprint: bytes
    admin: bytes

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Makes the key on first use."""
        if keys := cls.find(folder):
            return keys
        write_whole(folder / _MASTER_KEY, os.urandom(_KEY_BYTES).hex().encode() + b"\n", 0o600, replace_existing=False)
        return cls._read(folder / _MASTER_KEY)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        try:
            (folder / _MASTER_KEY).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise UsageError(f"the keys in {folder} can't be read: {error.strerror}") from None
        return cls._read(folder / _MASTER_KEY)

    @classmethod
    def _read(cls, path: Path) -> Self:
        try:
            master = bytes.fromhex(path.read_text("utf-8-sig"))
        except OSError as error:
            raise UsageError(f"the key {path} can't be read: {error.strerror}") from None
        except ValueError:
            master = b""
        if len(master) < _KEY_BYTES:
            raise UsageError(f"the key {path} is damaged: expected {2 * _KEY_BYTES} hexadecimal digits")
        return cls(*(hmac.digest(master, purpose.name.encode(), "sha256") for purpose in fields(cls)))


@dataclass(frozen=True, slots=True)
class Runtime:
    """How the last proxy to use this state folder was started."""

    listen: str
    pid: int
    policy: str | None
    keys_dir: str
    store: str | None
    audit_log: str
    placeholders: dict[str, str] = field(default_factory=dict)
    console: str | None = None  # the page's URL, without a token
    resolve: list[str] = field(default_factory=list)

    def save(self, state_dir: Path) -> None:
        shown = replace(self, store=self.store and without_password(self.store))
        write_whole(state_dir / _RUNTIME, json.dumps({"v": 1, **asdict(shown)}, indent=2).encode(), 0o644)

    @classmethod
    def load(cls, state_dir: Path) -> Self | None:
        path = state_dir / _RUNTIME
        try:
            saved = {"console": None, "resolve": [], **json.loads(path.read_bytes())}  # the first release had neither
            for item in fields(cls):
                kind: Any = item.type.__origin__ if isinstance(item.type, GenericAlias) else item.type
                if not isinstance(saved[item.name], kind):
                    raise TypeError
            return cls(**{item.name: saved[item.name] for item in fields(cls)})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise UsageError(f"{path} can't be read: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{path} is damaged; starting the proxy writes it again") from None


def without_password(url: str) -> str:
    parts = urlsplit(url)
    query = "&".join(part for part in parts.query.split("&") if "password" not in part.partition("=")[0])
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}{'?' if query else ''}{query}"
