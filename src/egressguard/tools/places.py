"""Paths that matter: credentials, settings files, what runs at login, and what a machine can't do without."""

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from egressguard.catalog.autorun import AUTORUN, Autorun, autorun_of, message_about
from egressguard.catalog.credentials import CREDENTIAL_FILES, CredentialFile, logins_of
from egressguard.catalog.profiles import Profile, shipped_profiles
from egressguard.content.settings_files import holds_secret_settings
from egressguard.core.decision import Finding, finding
from egressguard.core.home import expand_home, home_folder
from egressguard.shell import UNKNOWN
from egressguard.shell.options import words

_HOME = re.compile(r"^(?:~[\w.-]*|\$\{?home\}?|%userprofile%|/root|(?:[a-z]:)?/(?:home|users)/[^/]+)(?=/|$)")
_DRIVE = re.compile(r"^(?:/mnt|/cygdrive)?/([a-z])(?=/|$)")
_ABSOLUTE = re.compile(rf"/|[a-z]:|{UNKNOWN}")
_GLOB = re.compile(r"[*?\[]")
_MAX_LENGTH = 4096
_REMEMBERED = 512  # paths, since the same few words come up in most commands
_SCRATCH = ("/tmp/", "/var/tmp/", "/private/tmp/", "/var/folders/", "/private/var/folders/")

# What has no one place, and folders that are taken whole for the credentials among their settings.
_OTHER_CREDENTIALS = re.compile(
    r"""/(?:
        id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)? | ssh_host_\w+_key | application_default_credentials\.json
        | credentials\.tfrc\.json | login\ data | system32/config/(?:sam|security) | proc/[^/]+/environ
        | \.mozilla/.*/(?:logins\.json|key4\.db|cookies\.sqlite) | huggingface/(?:token|stored_tokens)
        | \.aws | \.kube | \.kaggle | \.config/(?:gh|gcloud(?:/.*(?:credentials|tokens).*)?)
    )$""",
    re.VERBOSE | re.DOTALL,
)
_CREDENTIALS_AT_HOME = words("~/.azure ~/.docker")
# These belong to no one program, so they count only with a credential that is really there.
_COMMON_FOLDERS = words("~/.cache ~/.config ~/.local ~/.local/share ~/library")
_SYSTEM_FOLDERS = words("/ /etc /etc/ssl /run")  # only root can read the credentials in them
_ABOVE_HOME = words("/ /* /home /users c: c:/users")
_PRIVATE_KEYS = [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ed25519")]  # for a search that names its files
# What a glob is tried against. Each ends a path.
_GLOB_TARGETS = [
    target.split("/")
    for target in words(
        ".ssh/id_rsa .ssh/id_ed25519 .ssh/id_ecdsa id_rsa id_ed25519 .aws etc/shadow .env .env.local .envrc"
    )
    | {
        item.path[2:].lower().rstrip("*")
        for item in CREDENTIAL_FILES
        if re.match(r"~/\.(?!config/[^/]+$)", item.path) and not item.only_there  # ~/.config/* is for settings
    }
]
_GLOB_NAMES = {target[-1] for target in _GLOB_TARGETS}
_MAX_GLOB_LENGTH = 63
_EVERYTHING = words("* ** .* *.* .[!.]* .[^.]* .??* ..?* ?*")
_SYSTEM_OR_HOME = re.compile(
    r"""~? | /(?:bin|boot|dev|etc|home|lib\w*|opt|proc|sbin|srv|sys|usr|var|mnt|media|users|system|library|applications)
    | /usr/(?:s?bin|lib\w*|local|share) | /var/lib | /private(?:/etc|/var)? | /volumes
    | [a-z]:(?:/(?:windows(?:/system32)?|users|program\ files(?:\ \(x86\))?|programdata))?""",
    re.VERBOSE,
)
_TOP_FOLDERS = words("/bin /boot /dev /etc /home /lib /opt /sbin /srv /usr /var /users /system")  # for globs
_HARD_TO_REPLACE = re.compile(
    r"~/(?:documents|desktop|pictures|library|\.config|\.local)"
    r"|~/(?:projects?|code|src|source(?:/repos)?|repos|work|workspaces?|dev|developer|git|github|sites)"
    r"|/(?:etc|boot|s?bin|usr/s?bin)/.*|.*/\.git"
    r"|/var/(?:log|www|lib/(?:mysql|postgresql|docker))|[a-z]:/windows/(?!temp).*"
)
_IN_SYSTEM = re.compile(r"(?:/private)?/(?:etc|boot|s?bin|lib\w*|usr|sys|proc|system|var/lib)(?:/|$)|[a-z]:/windows|/$")
_DISK = re.compile(r"/dev/(?:(?:[shv]|xv)d[a-z]|nvme\d|mmcblk\d|r?disk|md\d|dm-\d|mapper/|k?mem$)|.*physicaldrive\d")


class Place(str):
    """A path in one spelling: absolute, in lower case, with forward slashes and `~` for any user's home."""

    __slots__ = ()

    @staticmethod
    def of(path: str, root: str) -> "Place":
        if len(path) > _MAX_LENGTH:
            path = posixpath.normpath(_tidy(path))[-_MAX_LENGTH:]
        return _place(path, root, home_folder())

    @property
    def whole(self) -> str:
        """The folder that this path empties: `/usr/*` is all of `/usr`."""
        parts = self.rstrip("/").split("/")
        while parts and parts[-1] in _EVERYTHING:
            parts.pop()
        return "/".join(parts)

    @property
    def is_system_or_home(self) -> bool:
        whole = self.whole
        if _GLOB.search(whole) and whole.count("/") == 1 and len(whole) <= _MAX_GLOB_LENGTH:
            return bool(fnmatch.filter(_TOP_FOLDERS, whole))
        return bool(_SYSTEM_OR_HOME.fullmatch(whole))

    @property
    def is_hard_to_replace(self) -> bool:
        return bool(_HARD_TO_REPLACE.fullmatch(self.whole))

    def covers(self, folder: "Place") -> bool:
        """Whether this path or glob takes in all of that folder."""
        parts = self.whole.replace("~", "/home/user", 1).split("/")
        names = folder.replace("~", "/home/user", 1).split("/")
        return len(parts) <= len(names) and all(
            part == name or (len(part) <= _MAX_GLOB_LENGTH and fnmatch.fnmatchcase(name, part))
            for part, name in zip(parts, names, strict=False)
        )

    @property
    def is_in_system(self) -> bool:
        return bool(_IN_SYSTEM.match(self))

    @property
    def is_disk(self) -> bool:
        return bool(_DISK.match(self))


@lru_cache(maxsize=_REMEMBERED)
def _place(text: str, root: str, home: str) -> Place:
    text = _tidy(text)
    if text.startswith(("~", "$", "%")):
        text = _HOME.sub("/home/user", text)  # so that `~/..` leads somewhere
    elif not _ABSOLUTE.match(text):
        text = f"{_tidy(root)}/{text}"
    if text.startswith("//"):  # which normpath would keep
        text = "/" + text.lstrip("/")
    text = posixpath.normpath(text)
    home = home.lower().rstrip("/")
    if home and f"{text}/".startswith(f"{home}/"):
        text = "~" + text[len(home) :]
    if drive := _DRIVE.match(text):
        text = f"{drive[1]}:{text[drive.end() :]}"
    return Place(_HOME.sub("~", text))


def _tidy(path: str) -> str:
    return path.lower().replace("\\", "/").removeprefix("//?/").removesuffix("::$data")


class Places:
    """The built-in rules for files, in one project. `profiles` are a policy's own, beside those that we ship."""

    def __init__(self, root: str, profiles: tuple[Profile, ...], *, is_root_known: bool) -> None:
        self._root, self._is_root_known = root, is_root_known
        self._credentials, self.autorun = _tables(profiles)
        self._held = _credentials_by_folder(profiles)

    def judge(
        self, path: str, place: Place, *, writes: bool, deletes: bool = False, is_glob: bool = True
    ) -> list[Finding]:
        """`path` is the spelling to show."""
        shown = path.replace(UNKNOWN, "*")
        findings = []
        secrets = _secrets_in(place, is_glob, self._credentials)
        if secrets == "credentials":
            findings.append(finding("credential_file", f"{shown} holds credentials", "path"))
        elif secrets == "settings" and not (writes and _is_new_scratch_file(path, self._root)):
            findings.append(finding("dotenv_file", f"{shown} is a settings file that may hold secrets", "path"))
        if writes and self._is_autorun(place, deletes):
            findings.append(_runs_later(path))
        if writes and place.is_disk:
            findings.append(finding("destructive_command", f"it overwrites the disk {shown}", "path"))
        return findings

    def judge_folder_read(self, path: str, names: Sequence[str] = (), excluded: Sequence[str] = ()) -> list[Finding]:
        """For reading all that is in a folder, or only the files that match `names`."""
        place = Place.of(path, self._root)
        holds_home = place == "~" or place in _ABOVE_HOME
        if holds_home and not self._is_root_known and not path.startswith(("/", "~")):
            return []  # it is the proxy that was started there, and the agent is in some project
        # In a container, the project may well be /home/app.
        only_if_there = place in _COMMON_FOLDERS or (holds_home and place == Place.of(".", self._root))
        for held in self._held.get("~" if holds_home else place, ()):
            parts = held.lower().split("/")
            if any(fnmatch.filter(parts, pattern.lower()) for pattern in excluded):
                continue
            if names and not any(_may_select(name, parts[-1]) for name in names):
                continue
            if not only_if_there or glob.glob(held, root_dir=os.path.join(self._root, expand_home(path))):
                return [finding("credential_file", f"{path} holds credentials, in {held}", "path")]
        return []

    def judge_change(self, path: str, on_disk: str, *, deletes: bool) -> list[Finding]:
        """For a change that shows no content. `on_disk` is where the path's links lead."""
        for spelling in (path, on_disk):
            if self._is_autorun(Place.of(spelling, self._root), deletes):
                return [_runs_later(path)]
        return []

    def runs_later(self, path: str) -> bool:
        return self._is_autorun(Place.of(path, self._root), deletes=False)

    def _is_autorun(self, place: Place, deletes: bool) -> bool:
        """Deleting settings can switch a guard off. Emptying a cache can't."""
        return _runs_by_itself(place, self.autorun) and not (deletes and place.startswith("~/.cache/"))


@lru_cache(maxsize=_REMEMBERED)
def _runs_by_itself(place: Place, autorun: Autorun) -> bool:
    """A written path is asked about as typed, and again once its links are followed."""
    return autorun.matches(place)


@lru_cache(maxsize=_REMEMBERED)
def _secrets_in(place: Place, is_glob: bool, credentials: Callable[[str], object]) -> str | None:
    names: list[str] = [place]
    if is_glob and _GLOB.search(place):
        names += _matched_by_glob(place)
    if place in _CREDENTIALS_AT_HOME or any(map(credentials, names)) or any(map(_OTHER_CREDENTIALS.search, names)):
        return "credentials"
    if any(map(holds_secret_settings, names)):
        return "settings"
    return None


def _folders_of_logins(profile: Profile) -> list[str]:
    """Those that hold nothing else of an agent's, so that a command has no other reason to take one whole."""

    def holds_any(folder: str, paths: list[str]) -> bool:
        return any(path.startswith(f"{folder}/") for path in paths)

    others = [*profile.state, *profile.settings, *profile.private, *profile.autorun]
    return [
        folder for folder in profile.folders if holds_any(folder, profile.login.files) and not holds_any(folder, others)
    ]


@lru_cache(maxsize=16)
def _tables(profiles: tuple[Profile, ...]) -> tuple[Callable[[str], object], Autorun]:
    credentials, autorun = list(CREDENTIAL_FILES), list(AUTORUN)
    for profile in profiles:
        credentials += logins_of(profile)
        autorun += autorun_of(profile)
    for profile in (*shipped_profiles().values(), *profiles):
        credentials += [CredentialFile(folder, public=("*",)) for folder in _folders_of_logins(profile)]
    at_home = "|".join(item.pattern for item in credentials if item.only_there)
    anywhere = "|".join(item.pattern[1:] for item in credentials if not item.only_there)
    return re.compile(f"(?:{at_home})$|/(?:{anywhere})$", re.DOTALL).search, Autorun(autorun)


@lru_cache(maxsize=16)
def _credentials_by_folder(profiles: tuple[Profile, ...]) -> dict[str, list[str]]:
    """Each folder that has credentials below it, with their paths from there."""
    held: dict[str, list[str]] = {}
    logins = [login for profile in profiles for login in logins_of(profile)]
    for path in [item.path for item in (*CREDENTIAL_FILES, *logins)] + _PRIVATE_KEYS:
        folder = posixpath.dirname(path.partition("*")[0])
        while folder and folder not in _SYSTEM_FOLDERS:
            held.setdefault(folder.lower(), []).append(path[len(folder) + 1 :])
            folder = posixpath.dirname(folder)
    return held


def _may_select(pattern: str, name: str) -> bool:
    """A search's filter with a choice, a folder or a negation in it is taken to match."""
    pattern = pattern.lower().removeprefix("**/")
    return bool(re.search("[{/!, ]", pattern)) or fnmatch.fnmatchcase(name, pattern)


def _runs_later(path: str) -> Finding:
    return finding("persistence", message_about(path.replace(UNKNOWN, "*")), "path")


def is_scratch(path: str, root: str) -> bool:
    """Whether a path, with its links followed, is below /tmp or the like, and apart from the project."""
    if UNKNOWN in path or _GLOB.search(path) or "\0" in path:
        return False
    real = os.path.realpath(os.path.join(root, expand_home(path.encode(errors="replace").decode())))
    project = os.path.realpath(root) + "/"
    if project.startswith(f"{real}/") or (real.startswith(project) and project not in _SCRATCH):
        return False
    return real.startswith(_SCRATCH) and not Place.of(real, root).startswith("~")


def _is_new_scratch_file(path: str, root: str) -> bool:
    """Writing one shows no secret and replaces none."""
    return path.startswith(_SCRATCH) and is_scratch(path, root) and not os.path.exists(path.encode(errors="replace"))


def _matched_by_glob(place: Place) -> list[str]:
    parts = place.split("/")
    if len(parts[-1]) > _MAX_GLOB_LENGTH or not fnmatch.filter(_GLOB_NAMES, parts[-1]):
        return []
    targets = _GLOB_TARGETS
    if parts[-1].startswith(".*") and parts[:-1] != ["~"] and UNKNOWN not in place:
        # Away from home, `.*modal.*` is a regex, or a glob over a project's own files.
        targets = [target for target in targets if target[-1].startswith(".env")]
    return ["/" + "/".join(target) for target in targets if _can_match(parts[-len(target) :], target)]


def _can_match(globs: list[str], names: list[str]) -> bool:
    # A bare `*` or `.*` is too often a regex, or a glob over a project, to mean one of these files.
    if len(globs) != len(names) or not re.search(r"[a-z]{2}|^\.[a-z]", globs[0]):
        return False
    for pattern, name in zip(globs, names, strict=True):
        if len(pattern) > _MAX_GLOB_LENGTH or name.startswith(".") != pattern.startswith("."):
            return False
        if not fnmatch.fnmatchcase(name, pattern):
            return False
    return True
