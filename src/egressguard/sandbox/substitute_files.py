"""Files of the host that the command sees another version of."""

import ipaddress
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from egressguard.core.errors import UsageError
from egressguard.core.files import write_whole
from egressguard.sandbox import home
from egressguard.sandbox.mounts import Access
from egressguard.sandbox.network.dns import SERVERS
from egressguard.sandbox.view import View

_HOSTS, _RESOLVER, _SSH_SETTINGS = Path("/etc/hosts"), Path("/etc/resolv.conf"), Path("/etc/ssh/ssh_config.d")
_CLAUDE_KEEPS = ("hasCompletedOnboarding", "lastOnboardingVersion", "theme", "userID", "oauthAccount")


def replace_network_settings(view: View) -> None:
    view.replace(_RESOLVER, f"nameserver {SERVERS[0]}\n".encode())
    with suppress(OSError):  # any other name is the proxy's to resolve, and to judge as a name
        lines = _HOSTS.read_bytes().splitlines(keepends=True)
        if (local := list(filter(_is_local, lines))) != lines:
            view.replace(_HOSTS, b"".join(local))
    for path in _SSH_SETTINGS.glob("*.conf"):  # ssh refuses these, since root is nobody in a user namespace
        with suppress(OSError):
            view.replace(path, path.read_bytes())


def _is_local(line: bytes) -> bool:
    try:
        address = ipaddress.ip_address(line.split()[0].decode())
    except (ValueError, IndexError):
        return True
    return address.is_loopback or address.is_unspecified


def lend_gemini_its_trust_list(view: View, folder: Path) -> dict[str, str]:
    """The variables to set. Gemini CLI restarts once a folder is trusted, and would ask for ever if that were lost."""
    variable = "GEMINI_CLI_TRUSTED_FOLDERS_PATH"
    real = Path(os.environ.get(variable) or Path.home() / ".gemini/trustedFolders.json").resolve()
    folder.mkdir()
    if view.mounts.is_visible(real) and real.is_file():
        shutil.copyfile(real, folder / real.name)
    view.mounts.put(folder, Access.WRITE)
    return {variable: str(folder / real.name)}


def show_pnpm_its_store(view: View) -> None:
    """No hard link crosses a mount, and in a subfolder pnpm would then start a second store in the project."""
    [store, _], settings = home.places_of(home.CACHES, "pnpm"), home.locate("~/.config/pnpm/rc")[0]
    if store.is_dir() and view.provide(settings.parent):
        view.provide_file(settings, b"")
        with suppress(OSError):  # a line of the user's comes later, and wins
            view.replace(settings, b"store-dir=%s\n%s" % (bytes(store), settings.read_bytes()))


class ClaudeState:
    """Claude Code keeps its bookkeeping and its MCP servers in one file, so the sandbox gets a copy."""

    def __init__(self, view: View) -> None:
        self._path = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json").resolve()
        view.provide_file(self._path, b"{}\n")
        self._copy, self._at_start = None, _load(self._path)
        with suppress(OSError):
            if self._path not in view.listed["write"]:
                self._copy = view.replace(self._path, self._path.read_bytes(), Access.PRIVATE)

    def keep_sign_in(self) -> None:
        """Carry over what spares the user the first-run questions, and can start nothing."""
        now = (self._copy and _load(self._copy)) or {}
        changed = {key: now[key] for key in _CLAUDE_KEEPS if key in now and now[key] != (self._at_start or {}).get(key)}
        if changed and (real := _load(self._path)) is not None:
            with suppress(UsageError):
                write_whole(self._path, json.dumps({**real, **changed}, indent=2).encode(), 0o600)


def _load(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return None
