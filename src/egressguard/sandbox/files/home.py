"""What a job needs of a hidden home: toolchains, package caches, and settings without their credentials."""

import glob
import os
import pwd
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from egressguard.catalog import git_settings as known_to_git
from egressguard.catalog import home as known
from egressguard.catalog.credentials import CREDENTIAL_FILES, CredentialFile
from egressguard.catalog.profiles import shipped_profiles
from egressguard.sandbox.files import git
from egressguard.sandbox.files.mounts import real

_USER_IN_URL = re.compile(r"(?<=://)[^/\s]*@")


@cache
def _moves() -> list[tuple[str, str]]:
    """Each place that a variable has moved, and where to."""
    named = [(start, place) for start, name in known.MOVED_BY.items() for place in os.environ.get(name, "").split(":")]
    for profile in shipped_profiles().values():
        named += [(start, os.path.expandvars(moved)) for start, moved in profile.moved_by.items() if _is_set(moved)]
    found = dict.fromkeys((start, place) for start, place in named if os.path.isabs(place))
    return sorted(found, key=lambda move: -len(move[0]))


def _is_set(moved: str) -> bool:
    return bool(os.environ.get(moved[1:].partition("/")[0]))


def locate(path: str) -> list[Path]:
    """Where a path that starts with `~/` may be. The first is where a program would look now."""
    moved = [place + path.removeprefix(start) for start, place in _moves() if f"{path}/".startswith(f"{start}/")]
    return [*map(Path, moved), Path(os.path.expanduser(path))]


def homes() -> list[Path]:
    """ssh and Java go by the account's home, whatever HOME says."""
    found = [Path.home()]
    with suppress(KeyError, OSError):
        account = Path(pwd.getpwuid(os.getuid()).pw_dir)
        if account.stat().st_uid == os.getuid():
            found.append(account)
    return [home for home in dict.fromkeys(found) if os.path.isdir(home) and real(home) != real(home).parent]


def _existing(names: str) -> list[Path]:
    return [path for name in names.split() if os.path.exists(path := locate(f"~/{name}")[0])]


def caches() -> list[Path]:
    return _existing(known.CACHES)


def toolchains() -> list[Path]:
    named = [Path(value) for name in known.TOOLCHAIN_VARIABLES if os.path.isabs(value := os.environ.get(name, ""))]
    return _existing(known.TOOLCHAINS) + [path for path in named if _is_a_prefix(path)]


def installation_of(folder: Path) -> Path | None:
    """What the programs in a folder need beside them."""
    if "node_modules" in folder.parts:
        return Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    if folder.name in ("bin", "sbin", "condabin", "shims"):
        folder = folder.parent
    return folder if _is_a_prefix(folder) else None


def _is_a_prefix(folder: Path) -> bool:
    if any(real(folder) in (real(home), real(home / ".local")) for home in homes()):
        return False
    return not os.path.lexists(folder / ".git") and any(
        os.path.exists(folder / mark) for mark in known.MARKS_OF_A_PREFIX
    )


def package_settings() -> Iterator[tuple[Path, str]]:
    for name, keys in known.PACKAGE_SETTINGS.items():
        if text := _text(path := locate(name)[0]):
            yield path, harmless_lines(text, keys)
    for home in homes():
        if text := _text(path := home / ".m2/settings.xml"):
            parts = [found[0] for found in re.finditer(known.MAVEN_PARTS, re.sub(r"(?s)<!--.*?-->", "", text))]
            yield path, _USER_IN_URL.sub("", f"<settings>{''.join(parts)}</settings>\n")
    # No hard link crosses a mount, and pnpm would then start a second store in the project.
    if (store := locate("~/.local/share/pnpm/store")[0]).is_dir():
        path = locate("~/.config/pnpm/rc")[0]
        yield path, f"store-dir={store}\n{harmless_lines(_text(path), known.NPM_KEYS)}"


def harmless_lines(text: str, keys: str) -> str:
    """Headings, and the listed keys with values that end on their line."""
    setting = rf"(?i:{keys}) *[=:] *(?:\[[^?\n]*\]|[^\s\[{{?][^?\n]*)"
    kept = re.findall(rf"(?m)^[ \t]*(?:\[[^=\n]*\]|{setting})[ \t]*$", _USER_IN_URL.sub("", text))
    return "".join(f"{line}\n" for line in kept)


def _text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            return path.read_text("utf-8-sig", "replace")
    return ""


def git_settings(folder: Path) -> tuple[str, list[Path]]:
    """The user's own as they apply in a folder, in one file with no credential, and the files that they name."""
    files = [locate("~/.config/git/config")[0], locate("~/.gitconfig")[0]]
    text, named = "", _existing(".config/git/ignore .config/git/attributes")
    for file in filter(os.path.isfile, files):
        for key, value in git.settings_in(file, folder) or ():
            if not known_to_git.is_shown(key, value):
                continue
            section, _, name = key.rpartition(".")
            section, has_subsection, subsection = section.partition(".")
            if has_subsection:
                section += f" {_quoted(subsection)}"
            text += f"[{section}]\n\t{name} = {_quoted(value)}\n"
            path = Path(os.path.expanduser(value))
            if path.is_absolute() and known_to_git.names_a_file(key, value):
                named.append(path)
    return text, named


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def login_profile() -> str:
    """A login shell takes its PATH from /etc/profile, and the user's profile would have mended that."""
    return f"export PATH={shlex.quote(os.environ.get('PATH', os.defpath))}\n"


def ssh_includes(file: Path, depth: int = 8) -> list[Path]:
    """The files that a file of ssh's settings includes."""
    found: list[Path] = []
    base = Path("/etc/ssh") if file.is_relative_to("/etc") else Path.home() / ".ssh"
    for line in re.findall(r"(?im)^[ \t]*include[ \t=]+(.+)$", _text(file)):
        with suppress(ValueError):
            for pattern in shlex.split(line, comments=True):
                found += map(Path, sorted(glob.glob(str(base / os.path.expanduser(pattern)))))
    if depth:
        found += [inner for path in found for inner in ssh_includes(path, depth - 1)]
    return found


def credentials(tops: Sequence[Path], own: Sequence[str] = ()) -> Iterator[tuple[Path, list[Path] | None]]:
    """Each credential at home or atop the project, with what is public in it."""
    whole = [CredentialFile(path, only_there=True) for path in known.HIDDEN_WHOLE]
    at_home = homes()
    for entry in (*whole, *CREDENTIAL_FILES, *map(CredentialFile, own)):
        patterns = {entry.path}
        if entry.path.startswith("~"):
            folders = at_home if entry.only_there else [*at_home, *tops]
            patterns = {glob.escape(str(folder)) + entry.path[1:] for folder in folders}
            if _moves():
                patterns |= set(map(str, locate(entry.path)[:-1]))
        for path in [match for pattern in patterns for match in glob.glob(pattern)]:
            public = [Path(match) for name in entry.public for match in glob.glob(f"{glob.escape(path)}/{name}")]
            yield Path(path), public if entry.public else None


def likely_needs(command: Sequence[str]) -> Iterator[Path]:
    """What a command may have missed: the paths in its words, and the settings of the programs that it names."""
    for word in re.findall(r"""[^\s'"=;&|<>()`]+""", " ".join(command))[:200]:
        if "/" in word:
            yield Path(os.path.abspath(os.path.expanduser(os.path.expandvars(word))))
        elif re.fullmatch(r"[a-z][\w-]+", word) and (name := known.FOLDER_OF_PROGRAM.get(word, word)):
            yield from (locate(f"~/.{name}")[0], locate(f"~/.config/{name}")[0])
    with suppress(OSError):
        yield from (real(entry) for entry in os.scandir() if entry.is_symlink())
        yield real(".venv/bin/python")
