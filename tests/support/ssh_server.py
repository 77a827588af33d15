"""OpenSSH's server on loopback, for the user who runs the tests, with keys that it makes."""

import shutil
import socket
import subprocess
import threading
from contextlib import suppress


class SshServer:
    """One sshd for each connection, in a user namespace: as root it would want a system user and folder."""

    def __init__(self, folder):
        self.key, host_key = folder / "user-key", folder / "host-key"
        for key in (self.key, host_key):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.public_key = self.key.with_suffix(".pub").read_text()
        self.known_host = f"[origin.test]:{self.port} {host_key.with_suffix('.pub').read_text()}"
        passwords = folder / "passwd"
        passwords.write_text(f"git:*:1000:1000::{folder}:/bin/sh\n")
        options = [f"AuthorizedKeysFile={self.key}.pub", "StrictModes=no", "UsePAM=no", "LogLevel=QUIET"]
        self._command = ["bwrap", "--unshare-user", "--uid", "1000", "--gid", "1000", "--dev-bind", "/", "/"]
        self._command += ["--ro-bind", passwords, "/etc/passwd", shutil.which("sshd"), "-i", "-f", "/dev/null"]
        self._command += ["-h", host_key, *(f"-o{option}" for option in options)]
        threading.Thread(target=self._serve, daemon=True).start()

    def url(self, host, repository):
        return f"ssh://git@{host}:{self.port}{repository}"

    def _serve(self):
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    subprocess.run(self._command, stdin=connection, stdout=connection)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
