"""GitHub under `run`: which of the project's remotes are the user's own, and how git reaches them.

A remote is the user's unless it appeared while a command was running.
"""

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from egressguard.core import log
from egressguard.core.programs import system_program
from egressguard.policy import Policy
from egressguard.policy.accounts import Accounts, plain_name
from egressguard.sandbox.terminal import confirm
from egressguard.state.run_watch import RunWatch

_HOST = "github.com"
_URL = re.compile(
    r"(?P<start>(?P<scheme>https?|ssh|git\+ssh)://(?:[^@/]+@)?(?P<host>[\w.-]+)(?::\d+)?/|(?:[\w.-]+@)?(?P<ssh>[\w.-]+):/?)"
    r"(?P<name>[\w-]+/[\w.-]+)/?",
    re.ASCII,
)
_SECONDS = 10
_ADDED = "the remote {} was added during a run"


class Remote(NamedTuple):
    name: str  # OWNER/REPOSITORY, as it is written
    ssh_start: str  # what comes before that in its URL, if that is for ssh


class Remotes:
    def __init__(self, state_dir: Path) -> None:
        self._watch = RunWatch(state_dir / "remotes/runs", self._note_added)
        self._doubted = state_dir / "remotes/added"
        self.found = _remotes_in(os.getcwd())
        self._names = list(dict.fromkeys(plain_name(remote.name) for remote in self.found))

    def trusted(self, policy: Policy, *, may_ask: bool) -> list[str]:
        """The names of those that the user made, or has accepted."""
        self._watch.catch_up()
        listed, names = Accounts(policy.accounts.github), []
        for name in self._names:
            if listed.covers(name) or not self._mark(name).exists() or (may_ask and self._is_accepted(name)):
                names.append(name)
            else:
                log.warning(f"{_ADDED.format(name)}, so a write to it needs review unless accounts.github lists it")
        return names

    def watched(self) -> AbstractContextManager[None]:
        return self._watch.watched({"folder": os.getcwd(), "remotes": self._names})

    def _note_added(self, run: dict[str, Any]) -> None:
        for name in {plain_name(remote.name) for remote in _remotes_in(run["folder"])} - set(run["remotes"]):
            self._doubted.mkdir(exist_ok=True)
            self._mark(name).touch()

    def _is_accepted(self, name: str) -> bool:
        mark = self._mark(name)
        if mark.read_text():
            return False
        if not confirm(f"{_ADDED.format(name)}. May agents write to it?"):
            mark.write_text("declined")
            return False
        mark.unlink(missing_ok=True)
        return True

    def _mark(self, name: str) -> Path:
        """Not by project, since its worktrees and copies share its remotes. It has text once it was declined."""
        return self._doubted / name.replace("/", "+")


def git_variables(
    remotes: list[Remote], policy: Policy, placeholders: Mapping[str, str], *, is_isolated: bool
) -> dict[str, str]:
    """Have git sign in with a lent login, and use HTTPS for an ssh remote, so that the proxy can read a push."""
    settings = []
    for entry in policy.credentials:
        if entry.from_login and (placeholder := placeholders.get(entry.placeholder_env)):
            key = f"credential.https://{entry.from_login}.helper"
            # The empty value drops the user's own helpers, which can't reach their stores from here.
            settings += [f"{key}=", f'{key}=!printf "username=x-access-token\\npassword={placeholder}\\n" #']
    # With no sandbox ssh still works, whereas HTTPS needs a login.
    if (is_isolated or settings) and not policy.ruleset().hosts.tcp.matches(_HOST, 22):
        starts = [f"git@{_HOST}:", f"ssh://git@{_HOST}/", *(remote.ssh_start for remote in remotes if remote.ssh_start)]
        settings += [f"url.https://{_HOST}/.insteadOf={start}" for start in dict.fromkeys(starts)]
        # The longest match wins, so these undo a setting of the user's that turns HTTPS into ssh.
        for start in dict.fromkeys(f"https://{_HOST}/{remote.name.partition('/')[0]}/" for remote in remotes):
            settings += [f"url.{start}.insteadOf={start}", f"url.{start}.pushInsteadOf={start}"]
    # One variable, since an agent that drops GIT_CONFIG_KEY_0 for its name would leave git unable to start.
    words = [os.environ.get("GIT_CONFIG_PARAMETERS", ""), *(f"'{setting}'" for setting in settings)]
    return {"GIT_CONFIG_PARAMETERS": " ".join(words).strip()} if settings else {}


def _remotes_in(folder: str) -> list[Remote]:
    remotes = []
    for url in dict.fromkeys(re.findall(r"\t(\S+) \(", _output("git", "-C", folder, "remote", "-v"))):
        if not (found := _URL.fullmatch(url)):
            continue
        host, is_ssh = (found["host"] or found["ssh"]).lower(), not (found["scheme"] or "").startswith("http")
        if is_ssh and host != _HOST:  # people with two accounts give the host another name
            named = re.search(r"^hostname (\S+)", _output("ssh", "-G", "--", host), re.MULTILINE)
            host = named[1] if named else host
        if host in (_HOST, f"ssh.{_HOST}", f"www.{_HOST}"):
            remotes.append(Remote(found["name"], found["start"] if is_ssh else ""))
    return remotes


def _output(name: str, *arguments: str) -> str:
    command = [system_program(name) or os.devnull, *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
