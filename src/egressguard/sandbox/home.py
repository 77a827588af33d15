"""What is in a home folder: credentials, and the places that agents and package managers write to."""

import glob
import os
import pwd
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from egressguard.catalog.credentials import CREDENTIAL_FILES, CredentialFile

# Variables that put a place elsewhere.
_MOVED_BY = {
    "~/.cache/huggingface": "HF_HOME",
    "~/.cache/pip": "PIP_CACHE_DIR",
    "~/.cache/uv": "UV_CACHE_DIR",
    "~/.cache/go-build": "GOCACHE",
    "~/.cache": "XDG_CACHE_HOME",
    "~/.config/gcloud": "CLOUDSDK_CONFIG",
    "~/.config/gh": "GH_CONFIG_DIR",
    "~/.config": "XDG_CONFIG_HOME",
    "~/.local/share/uv/tools": "UV_TOOL_DIR",
    "~/.local/share": "XDG_DATA_HOME",
    "~/.local/state": "XDG_STATE_HOME",
    "~/.aws/credentials*": "AWS_SHARED_CREDENTIALS_FILE",
    "~/.azure": "AZURE_CONFIG_DIR",
    "~/.cargo": "CARGO_HOME",
    "~/.claude": "CLAUDE_CONFIG_DIR",
    "~/.codex": "CODEX_HOME",
    "~/.docker": "DOCKER_CONFIG",
    "~/.gitconfig": "GIT_CONFIG_GLOBAL",
    "~/.gnupg": "GNUPGHOME",
    "~/.gradle": "GRADLE_USER_HOME",
    "~/.kube/config*": "KUBECONFIG",
    "~/.netrc": "NETRC",
    "~/.npm": "npm_config_cache",
    "~/.npmrc": "NPM_CONFIG_USERCONFIG",
    "~/.pgpass": "PGPASSFILE",
    "~/go/pkg/mod": "GOMODCACHE",
}
# These are hidden whole: their tools replace a credential by renaming, which would take a mount off a single file.
_HIDDEN_WHOLE = ("~/.aws", "~/.azure", "~/.kube", "~/.config/gcloud", "~/.config/gh")

# What each program writes to. None of these holds settings, or programs that are on PATH.
CACHES = {
    "bun": "~/.bun/install/cache",
    "cargo": "~/.cargo/registry ~/.cargo/git",
    "ccache": "~/.cache/ccache",
    "composer": "~/.cache/composer",
    "deno": "~/.cache/deno",
    "dotnet": "~/.nuget/packages",
    "go": "~/go/pkg/mod ~/go/pkg/sumdb ~/.cache/go-build",
    "gradle": "~/.gradle/caches ~/.gradle/wrapper ~/.gradle/native ~/.gradle/daemon ~/.gradle/.tmp",
    "mvn": "~/.m2/repository ~/.m2/wrapper",
    "npm": "~/.npm ~/.cache/node-gyp ~/.cache/node",
    "pdm": "~/.cache/pdm",
    "pip3": "~/.cache/pip",
    "pnpm": "~/.local/share/pnpm/store ~/.cache/pnpm",
    "poetry": "~/.cache/pypoetry",
    "uv": "~/.cache/uv",
    "yarn": "~/.cache/yarn ~/.yarn/berry",
}
# Written to as well, but what is there is run or signed in with outside, so the sandbox has its own.
PRIVATE = {
    "npm": "~/.npm/_npx",
    "chromium": "~/.config/chromium ~/.config/chromium-headless",
    "google-chrome": "~/.config/google-chrome ~/.config/google-chrome-headless",
}
# The same, except that what the host has there is needed too.
OVERLAID = {"uv": "~/.local/share/uv/tools"}
AGENT_FOLDERS = {
    "aider": "~/.aider",
    "amp": "~/.local/share/amp",
    "claude": "~/.claude",
    "cline": "~/.cline",
    "codex": "~/.codex",
    "copilot": "~/.copilot",
    "cursor-agent": "~/.cursor",
    "gemini": "~/.gemini",
    "goose": "~/.local/share/goose ~/.local/state/goose",
    "opencode": "~/.local/share/opencode ~/.local/state/opencode",
    "pi": "~/.pi",
    "qwen": "~/.qwen",
}
# Shell code and helper programs that an agent writes for itself, and that one running outside would execute.
AGENT_PRIVATE = {
    "claude": "~/.claude/shell-snapshots ~/.claude/session-env",
    "codex": """~/.codex/shell_snapshots ~/.codex/tmp ~/.codex/.tmp ~/.codex/skills/.system
        ~/.codex/packages/app-server-daemon ~/.codex/app-server-daemon ~/.codex/app-server-control""",
    "gemini": "~/.gemini/tmp/bin",
}
# An agent fills these by itself if they are missing, and all of that would have to be undone.
AGENT_READ_ONLY = {"claude": "~/.claude/plugins", "codex": "~/.codex/plugins"}
_PACKAGES = {"claude-code": "claude", "gemini-cli": "gemini", "qwen-code": "qwen", "opencode-ai": "opencode"}
_LAUNCHERS = re.compile(
    r"env|exec|nice|nohup|timeout|time|stdbuf|setsid|node|npx|npm|pnpm|pnpx|yarn|dlx|bun|bunx|uvx|(?:ba|da|z)?sh"
    r"|-.*|\w+=.*|[\d.]+[smhd]?"  # and their options
)


def locate(path: str) -> list[Path]:
    """Where a path that starts with `~/` may be. The first is where a program would look now."""
    moved = [
        Path(place + path.removeprefix(start))
        for start, variable in _MOVED_BY.items()
        if f"{path}/".startswith(f"{start}/")
        for place in os.environ.get(variable, "").split(os.pathsep)
        if os.path.isabs(place)
    ]
    return [*moved, Path(os.path.expanduser(path))]


def places_of(table: dict[str, str], program: str) -> list[Path]:
    return [locate(path)[0] for path in table.get(program, "").split()]


def installed_places(table: dict[str, str]) -> Iterator[tuple[Path, bool]]:
    """Each place, and whether its program is installed."""
    for program in table:
        places = places_of(table, program)
        is_wanted = not all(map(os.path.exists, places)) and shutil.which(program) is not None
        yield from ((place, is_wanted) for place in places)


def running_agent(command: Sequence[str]) -> str | None:
    """The agent that a command starts: `claude`, `npx @openai/codex@latest` or `sh -c 'gemini ...'`."""
    words = [command[0], *(word for argument in command[1:] for word in argument.split())]
    for word in words:
        name = re.sub(r"@[^/]*$|\.[cm]?js$", "", word.rpartition("/")[2])
        package = re.search(r"node_modules/(?:@[^/]+/)?([^/.][^/]*)/", word)
        for candidate in (name, package[1] if package else ""):
            if (agent := _PACKAGES.get(candidate, candidate)) in AGENT_FOLDERS:
                return agent
        if not (_LAUNCHERS.fullmatch(name) or _LAUNCHERS.fullmatch(word)):
            return None
    return None


def credentials(agent: str | None, project: Path) -> Iterator[tuple[Path, list[Path] | None]]:
    """Each credential at home or atop the project, with what is public in it. The agent's own login is left out."""
    homes = {os.path.expanduser("~")}
    with suppress(KeyError):  # ssh goes by the account's home, whatever HOME says
        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    for entry in (*(CredentialFile(path, only_there=True) for path in _HIDDEN_WHOLE), *CREDENTIAL_FILES):
        if entry.agent == agent:
            continue
        tops = homes if entry.only_there else {*homes, str(project)}
        patterns = {glob.escape(top) + entry.path[1:] for top in tops} if entry.path[0] == "~" else {entry.path}
        for path in [match for pattern in (*patterns, *locate(entry.path)[:-1]) for match in glob.glob(str(pattern))]:
            public = [Path(match) for name in entry.public for match in glob.glob(f"{glob.escape(path)}/{name}")]
            yield Path(path), public if entry.public else None


def without_credentials(path: Path) -> bytes | None:
    """Harmless content for a credential file whose tools fail when they can't read it."""
    if path.name == ".npmrc":
        with suppress(OSError):
            return b"".join(re.findall(rb"(?m)^(?:@[\w.-]+:)?registry *= *[^@?\s]+\s*$\n?", path.read_bytes()))
    if path.name == "config.json" and path.parent.name == ".docker":
        return b"{}"
    return b"" if path.parent.name in ("huggingface", ".cargo", "pypoetry") else None
