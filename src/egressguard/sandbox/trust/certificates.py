"""The proxy's CA in each form that a client may look for. These take long to make, so the state folder keeps them."""

import hashlib
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from egressguard.core.programs import system_program
from egressguard.proxy.settings import Settings
from egressguard.sandbox.files.mounts import Access
from egressguard.sandbox.trust.environment import BUNDLE, CERTIFICATE, JAVA_TRUST_STORE, write_trust_files
from egressguard.state.roots import SYSTEM_BUNDLES, named_roots, system_roots, trusted_roots

if TYPE_CHECKING:
    from egressguard.sandbox.files.view import View

_SYSTEM_FOLDER = Path("/etc/ssl/certs")
_SYSTEM_FILES = {
    BUNDLE: SYSTEM_BUNDLES,
    JAVA_TRUST_STORE: ("/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"),
}
_HASHED, _NSS = "certs", "nssdb"
_KEEP_SECONDS = 90 * 24 * 3600


class Trust:
    def __init__(self, settings: Settings, keys_dir: Path) -> None:
        cache = settings.state_dir.resolve() / "trust"
        self._folder = cache / _version(settings, keys_dir)
        if self._folder.is_dir():
            os.utime(self._folder)
            return
        cache.mkdir(exist_ok=True)
        draft = Path(mkdtemp(dir=cache))
        try:
            _build(draft, settings, keys_dir)
            self._folder = cache / _version(settings, keys_dir)  # the CA may be new
            with suppress(OSError):  # another run was quicker
                draft.rename(self._folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for old in cache.iterdir():
            with suppress(OSError):
                if old.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    shutil.rmtree(old)

    def copy_to(self, folder: Path) -> None:
        """The files that the client variables name."""
        for name in (CERTIFICATE, BUNDLE, JAVA_TRUST_STORE):
            shutil.copyfile(self._folder / name, folder / name)

    def install(self, view: "View", scratch: Path) -> None:
        """For clients that read no variable."""
        if (self._folder / _HASHED).is_dir():
            view.mounts.put(_SYSTEM_FOLDER.resolve(), Access.REPLACED, self._folder / _HASHED)
        for name, places in _SYSTEM_FILES.items():
            for place in filter(os.path.isfile, places):
                view.mounts.put(Path(place).resolve(), Access.REPLACED, self._folder / name)
        if (self._folder / _NSS).is_dir():
            view.lend(Path.home() / ".pki/nssdb", Path(shutil.copytree(self._folder / _NSS, scratch / _NSS)))


def _version(settings: Settings, keys_dir: Path) -> str:
    digest = hashlib.sha256(trusted_roots())
    certificates = [settings.ca_cert] if settings.ca_cert else sorted(keys_dir.glob("ca-*.pem"))
    for path in certificates:
        with suppress(OSError):  # making the files reports it
            digest.update(path.read_bytes().rpartition(b"END CERTIFICATE")[0])
    with suppress(OSError):
        digest.update(f"{system_program('certutil')} {_SYSTEM_FOLDER.stat().st_mtime_ns}".encode())
    return digest.hexdigest()[:24]


def _build(folder: Path, settings: Settings, keys_dir: Path) -> None:
    from cryptography.hazmat.primitives.serialization import Encoding

    from egressguard.state.ca import ensure_authority, read_certificates

    ensure_authority(folder, keys_dir, settings.ca_cert, settings.ca_key)
    write_trust_files(folder, folder)
    added = [item.public_bytes(Encoding.PEM) for item in read_certificates(folder / CERTIFICATE)]
    if _SYSTEM_FOLDER.is_dir():
        _copy_system_folder(folder / _HASHED, added)
    if certutil := system_program("certutil"):
        (folder / _NSS).mkdir()
        store = [certutil, "-d", f"sql:{folder / _NSS}"]
        subprocess.run([*store, "-N", "--empty-password"], capture_output=True, stdin=subprocess.DEVNULL)
        for number, pem in enumerate([*added, *named_roots(system_roots().read_bytes())]):
            subprocess.run(
                [*store, "-A", "-a", "-n", f"egressguard {number}", "-t", "C,,"], capture_output=True, input=pem
            )
        (folder / _NSS / "pkcs11.txt").unlink(missing_ok=True)  # it names this folder, and NSS writes it anew


def _copy_system_folder(copy: Path, added: list[bytes]) -> None:
    """OpenSSL finds a root there by the hash of its subject."""
    from OpenSSL import crypto

    with suppress(shutil.Error):  # what we can't read, the command couldn't either
        shutil.copytree(_SYSTEM_FOLDER, copy, symlinks=True, copy_function=shutil.copyfile)
    copy.chmod(0o755)
    for pem in added:
        subject = crypto.load_certificate(crypto.FILETYPE_PEM, pem).subject_name_hash()
        names = (copy / f"{subject:08x}.{number}" for number in range(100))
        next(name for name in names if not os.path.lexists(name)).write_bytes(pem)
