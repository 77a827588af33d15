"""The one table of files that something runs later, or takes commands from, without being asked to.

The tool rules hold a write to one, and the sandbox keeps the command's changes to it from reaching the real file.

A row is a glob. It starts with `~/` or `/`, or else counts in any folder. `*` stays within one name, `**/` is any
number of folders, and a folder counts whole.
"""

import re
from collections.abc import Iterable

from egressguard.catalog.profiles import Profile, shipped_profiles

_RUNS_LATER = " decides what runs later"


def _below(folders: str, names: str) -> list[str]:
    return [f"{folder}/{name}" for folder in folders.split() for name in names.split()]


# `*.git` is also a bare repository.
_GIT_FOLDERS = "*.git .git/worktrees/* .git/modules/**/*"
GIT_SETTINGS = (*_below(_GIT_FOLDERS, "config config.worktree"), "~/.gitconfig", "~/.config/git/config")
_GIT = (*GIT_SETTINGS, *_below(_GIT_FOLDERS, "hooks commondir"), ".husky")

_AT_LOGIN = (
    *_below("~", """
        .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bashrc.d .profile .pam_environment .zshrc .zshenv
        .zprofile .zlogin .zlogout .kshrc .cshrc .tcshrc .login .xinitrc .xprofile .xsessionrc .tmux.conf .vimrc
        .ssh/config .ssh/rc .ssh/authorized_keys .ssh/authorized_keys2 .config/fish .config/zsh .config/systemd
        .config/autostart .config/environment.d .local/share/systemd .local/bin bin
    """),
    "Library/LaunchAgents",
    "Library/LaunchDaemons",
    "Start Menu/Programs/Startup",
    "PowerShell/*profile.ps1",
    "WindowsPowerShell/*profile.ps1",
)  # fmt: skip

_MACHINE = (
    *_below("/etc", """
        cron* anacron* systemd init.d rc?.d rc.* profile profile.d bash.bashrc bashrc zsh* environment ld.so.preload
        sudoers sudoers.d xdg/autostart update-motd.d udev/rules.d
    """),
    *_below("/lib /usr/lib /usr/local/lib", "systemd"),
    "/var/spool/cron",
)  # fmt: skip

_EDITORS = (".vscode/mcp.json", ".vscode/tasks.json")
# An agent's settings may name any script beside them.
_SCRIPTS = "hooks scripts bin *.sh *.py *.js *.cjs *.mjs *.ts"


def autorun_of(profile: Profile) -> list[str]:
    folders = {row.partition("/")[0] for row in profile.autorun if "/" in row} - {"~", ".github"}
    return [*profile.autorun, *profile.private, *_below(" ".join(sorted(folders)), _SCRIPTS)]


_AGENTS = [row for profile in shipped_profiles().values() for row in autorun_of(profile)]

AUTORUN: tuple[str, ...] = (*_GIT, *_AT_LOGIN, *_MACHINE, *_EDITORS, *_AGENTS)


class Autorun:
    """Matches paths against rows, in any case of letters."""

    def __init__(self, rows: Iterable[str] = AUTORUN) -> None:
        self.rows = tuple(dict.fromkeys(rows))
        at_start, anywhere = [], []
        for row in self.rows:
            if row.startswith("/"):
                at_start.append("(?:/private)?" + _regex(row))  # macOS keeps /etc there
            elif row.startswith("~/."):
                anywhere.append(_regex(row[2:]))  # we may not know which folder is the agent's home
            elif row.startswith("~/"):
                at_start.append(_regex(row))
            else:
                anywhere.append(_regex(row))
        self._at_start = re.compile(f"(?:{'|'.join(at_start) or '(?!)'})(?:/|$)")
        self._anywhere = re.compile(f"/(?:{'|'.join(anywhere) or '(?!)'})(?:/|$)")

    def matches(self, path: str) -> bool:
        """`path` is absolute and normalised, with `~` for the home folder."""
        path = path.lower()
        return bool(self._at_start.match(path) or self._anywhere.search(path))


def message_about(path: str) -> str:
    """For the `persistence` finding about a write to `path`."""
    return f"{path}{_RUNS_LATER}, outside this task"


def path_in(message: str) -> str | None:
    """The reverse of `message_about`, by which the sandbox learns which write a person has approved."""
    path, _, _ = message.rpartition(_RUNS_LATER)  # later checks may have added words at the end
    return path or None


def _regex(glob: str) -> str:
    escaped = re.escape(glob.lower())
    return escaped.replace(r"\*\*/", "(?:[^/]+/){0,8}").replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
