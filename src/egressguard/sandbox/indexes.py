"""Asks the installed package managers where they download from.

Each is asked in a sandbox of its own, with no network, nothing writable and the project hidden. So no file of the
project's can choose the answer or run. The answer is kept until the program, its settings or its variables change.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from egressguard.core import log
from egressguard.core.files import stamp, write_whole
from egressguard.core.programs import system_program
from egressguard.destinations import BadDestination, parse_url
from egressguard.policy.downloads import Downloads, Index
from egressguard.sandbox.files.home import locate
from egressguard.sandbox.files.mounts import real


class _Query(NamedTuple):
    script: str  # for sh, with the program as $1
    lines: str  # a regex for the parts of its output that hold the indexes' URLs
    variables: str  # a regex for those that it reads
    settings: str  # the files that it reads


_NPM = r'"(?:@[\w.-]+:)?registry": .*'
_NPMRC = "~/.npmrc /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc"
_QUERIES = {
    "pip": _Query(
        '"$1" index --help; "$1" config list',  # only the help knows the default
        r"(?<=\(default )http[^)]*|^(?:global|install|download|:env:)\.(?:extra-)?index-url=.*",
        "PIP_",
        "~/.config/pip/pip.conf ~/.pip/pip.conf /etc/pip.conf /etc/xdg/pip/pip.conf",
    ),
    "uv": _Query(
        '"$1" pip compile - --emit-index-url --offline --no-cache --no-header',
        "^--(?:extra-)?index-url .*",
        "UV_",
        "~/.config/uv/uv.toml /etc/uv/uv.toml /etc/xdg/uv/uv.toml",
    ),
    "npm": _Query('"$1" config list --json', _NPM, "NPM_CONFIG_", _NPMRC),
    "pnpm": _Query('"$1" config list --json', _NPM, "P?NPM_CONFIG_", f"{_NPMRC} ~/.config/pnpm/rc"),
    "yarn": _Query(  # Yarn 1 knows the first key, and later ones the others
        'for key in registry npmRegistryServer npmScopes; do "$1" config get $key; done',
        "^http.*|npmRegistryServer.*",
        "YARN_|NPM_CONFIG_",
        f"{_NPMRC} ~/.yarnrc ~/.yarnrc.yml",
    ),
    "go": _Query(
        """"$1" env GOPROXY; "$1" env GOSUMDB | sed -E '/^off$|:/!s|^([^+]*).*|https://\\1|'""",
        ".+",
        "GO",
        "~/.config/go/env",
    ),
}
# A lock file names the default index's file host, and never asks the index. pip has that host among its constants.
_FILE_HOST = "from pip._internal.models.index import PyPI as p; print(p.simple_url, 'https://' + p.file_storage_domain)"
_URL = re.compile(r"""https?://[^\s"',|\\]+""")
_SECONDS = 30
_KEPT_SECONDS = 7 * 86400  # a version manager may switch the program behind its shim
_EMPTY_KEPT_SECONDS = 600  # the program may have failed for a passing reason


def find_downloads(managers: Sequence[str], project: Path, state_dir: Path) -> Downloads:
    if not managers:
        return Downloads()
    asker = _Asker(project, state_dir / "indexes")
    indexes = []
    with ThreadPoolExecutor() as pool:
        for manager, urls in zip(managers, pool.map(asker.indexes_of, managers), strict=True):
            indexes += [_index(manager, url) for url in urls]
    downloads = Downloads(indexes, state_dir / "indexes")
    if pair := {"pip", "uv"} & set(managers) and asker.default_file_host():
        for index in (item for item in indexes if item.url == _index("pip", pair[0]).url):
            downloads.add_link(index, parse_url(pair[1]), is_private=False)
    return downloads


def _index(manager: str, text: str) -> Index:
    url = parse_url(text)
    return Index(manager, replace(url, path=url.path.rstrip("/") + "/", query=""))


class _Asker:
    def __init__(self, project: Path, folder: Path) -> None:
        self._folder = folder
        self._project = real(project)
        self._path = os.pathsep.join(filter(self._is_outside, os.get_exec_path()))

    def indexes_of(self, manager: str) -> list[str]:
        query = _QUERIES[manager]
        program = shutil.which(manager, path=self._path)
        if manager == "pip" and not program:  # the project's own pip reads the same settings as ours
            program = shutil.which("pip3", path=f"{self._path}:{os.path.dirname(sys.executable)}")
        if not (program and self._is_outside(program)):
            return []
        return self._ask(["/bin/sh", "-c", query.script, "sh", program], query)

    def default_file_host(self) -> list[str]:
        return self._ask([sys.executable, "-Ic", _FILE_HOST], _Query("", ".+", "(?!)", ""))

    def _is_outside(self, path: str) -> bool:
        places = (Path(path), real(path))
        return os.path.isabs(path) and not any(place.is_relative_to(self._project) for place in places)

    def _ask(self, command: list[str], query: _Query) -> list[str]:
        variables = sorted(item for item in os.environ.items() if re.match(query.variables, item[0].upper()))
        files = [command[-1], *(str(locate(name)[0]) for name in query.settings.split())]
        causes = [command, variables, [(file, stamp(file)) for file in files if self._is_outside(file)]]
        kept = self._folder / f"answer-{hashlib.sha256(json.dumps(causes).encode()).hexdigest()[:16]}"
        with suppress(OSError):
            known = kept.read_text().split()
            lifetime = _KEPT_SECONDS if known else _EMPTY_KEPT_SECONDS
            if time.time() - kept.stat().st_mtime < lifetime:
                return known
        output = self._output(command)
        if output is None:
            return []
        urls = []
        for text in _URL.findall("\n".join(re.findall(query.lines, output, re.MULTILINE))):
            with suppress(BadDestination):
                urls.append(str(replace(parse_url(text), query="")))  # which also leaves out a password
        write_whole(kept, "\n".join(urls).encode(), 0o600)
        return urls

    def _output(self, command: list[str]) -> str | None:
        bwrap = system_program("bwrap")
        if not (bwrap and self._is_outside(bwrap)):
            return None
        walls = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--chdir", "/"]
        walls += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", str(self._project)]
        inherited = dict(os.environ)
        if "npm_config_local_prefix" in inherited:  # `npm run` exports the project's settings as variables
            inherited = {name: value for name, value in inherited.items() if not name.startswith("npm_config_")}
        own = {"PATH": self._path, "TMPDIR": "/dev/shm", "COLUMNS": "9999", "NO_COLOR": "1"}
        for name, value in own.items():
            walls += ["--setenv", name, value]
        try:
            done = subprocess.run([*walls, *command], input=b"", capture_output=True, timeout=_SECONDS, env=inherited)
        except (OSError, subprocess.TimeoutExpired) as error:
            log.warning(f"{command[-1]} did not say where it downloads from: {type(error).__name__}")
            return None
        if not 0 <= done.returncode < 128:  # a signal, such as Ctrl-C, has cut the answer short
            return None
        if done.stderr.startswith(b"bwrap:") and b"execvp" not in done.stderr:
            return None
        return done.stdout.decode(errors="replace")
