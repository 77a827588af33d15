"""The proxy of one `run`, in a forked process outside the sandbox.

It is forked before the sandbox is begun, so that the two are made side by side. It makes its checks, waits for what
only the sandbox can give it, and reports. Nothing else that `run` does after the fork reaches it. All that needs the
scanner happens here, which spares `run` from loading it.
"""

import gc
import json
import os
import select
import shutil
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.core.forks import fork
from egressguard.proxy.handover import open_channel
from egressguard.proxy.settings import Settings
from egressguard.sandbox.exposure import Exposure
from egressguard.state.folder import Keys

_SIGN = b"."
_EXPOSURE = "exposure.json"  # in the proxy's own folder, which the command can't see
_DYING_SECONDS = 2  # that a killed parent may take to close its files

Describe = Callable[[], dict[str, Any]]


class PrivateProxy:
    """`run`'s end of it."""

    def __init__(self, settings: Settings, keys: Keys, describe: Describe) -> None:
        """`describe` is called in the child, and its answer comes with the report."""
        assert settings.run
        self._folder = settings.run.folder
        self._channel, its_channel = socket.socketpair()
        self._report = self._channel.makefile("rb")
        self.handovers, its_handovers = open_channel()
        os.register_at_fork(after_in_child=self._disown)
        with its_channel, its_handovers:
            child = _Child(settings, keys, its_channel, its_handovers)
            self.pid = fork(lambda: child.run(describe), name="the proxy", ends_with_parent=True)
        self._is_running, self._is_stopping = True, False

    def join(self, listener: socket.socket, exposure: Exposure | None) -> None:
        """Give it the sandbox. Once only the proxy holds the listener, connections fail at once if the proxy dies."""
        if exposure:
            exposure.save(self._folder / _EXPOSURE)
        with listener, suppress(ConnectionError):  # its report has the cause
            socket.send_fds(self.handovers, [_SIGN], [listener.fileno()])

    def wait_until_checked(self) -> dict[str, Any]:
        """The description. Raises UsageError if it can't start. Until it accepts, connections wait in the queue."""
        report = json.loads(self._report.readline() or b"{}")
        if "description" not in report:
            raise UsageError(report.get("error", "the proxy ended while it was starting"))
        return dict(report["description"])

    def wait_until_accepting(self) -> None:
        self._report.read(1)

    def has_just_died(self) -> bool:
        if self._is_running and os.waitpid(self.pid, os.WNOHANG)[0]:
            self._is_running = False
            return True
        return False

    def ask_to_stop(self) -> None:
        if self._is_running and not self._is_stopping:  # a second signal would cut its drain short
            self._is_stopping = True
            with suppress(ProcessLookupError, ConnectionError):
                self._channel.send(_SIGN)
                os.kill(self.pid, signal.SIGTERM)

    def stop(self) -> None:
        self.ask_to_stop()
        if self._is_running:
            self._is_running = False
            os.waitpid(self.pid, 0)
        self._report.close()
        self._channel.close()

    def _disown(self) -> None:
        """The proxy learns of this process's death when the channel closes, so no child may keep it open."""
        self._report.close()
        self._channel.close()
        self.handovers.close()


class _Child:
    """The proxy's end. To `serve`, it is the `Owner`."""

    def __init__(self, settings: Settings, keys: Keys, channel: socket.socket, handovers: socket.socket) -> None:
        assert settings.run
        self._settings, self._run, self._keys = settings, settings.run, keys
        self._channel, self.handovers = channel, handovers
        self._watches = ExitStack()
        self._has_reported = False

    def run(self, describe: Describe) -> None:
        os.setsid()  # the command may still need the network after a Ctrl-C
        signal.signal(signal.SIGTERM, self._stop_loading)  # until the server has its own handler
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1):  # these are the command's
            os.dup2(nothing, stream)
        gc.disable()  # until the server has loaded
        try:
            self._description = describe()
            from egressguard.serve import serve

            serve(self._knowing_the_user(), self)
        except UsageError as error:
            if self._has_reported:
                log.error(str(error))
            else:
                self._report(error=str(error))
        except Exception as error:  # before the channel is shut, since `run` then stops us
            log.crash("the proxy has failed", error)
        finally:
            self._finish()

    def _knowing_the_user(self) -> Settings:
        from egressguard.traffic.added_keys import AddedKeys  # these two load the scanner
        from egressguard.traffic.user_secrets import UserSecrets

        user = UserSecrets(self._run.policy.own_profiles)
        added_keys = AddedKeys(self._settings.state_dir, self._keys.fingerprint, user)
        self._watches.enter_context(added_keys.watched())
        return replace(self._settings, run=replace(self._run, user=user, added_keys=added_keys))

    def wait_for_listener(self) -> socket.socket:
        _, descriptors, _, _ = socket.recv_fds(self.handovers, 1, 1)
        if not descriptors:
            raise UsageError("the run ended while its proxy was starting")
        if self._run.is_isolated:
            Exposure.load(self._run.folder / _EXPOSURE).guard(self._run.stack)
        return socket.socket(fileno=descriptors[0])

    def on_checked(self) -> None:
        self._report(description=self._description)

    def on_accepting(self) -> None:
        self._send(_SIGN)

    def _report(self, **report: object) -> None:
        self._has_reported = True
        self._send(json.dumps(report).encode() + b"\n")

    def _send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # `run` was killed, and its signal is on the way
            self._channel.sendall(message)

    def _stop_loading(self, *_: object) -> None:
        try:
            self._finish()
        finally:
            os._exit(0)  # an import could swallow an exception

    def _finish(self) -> None:
        """A killed parent's SIGTERM comes while it is still the parent, so only the channel tells it from a stop."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        if not select.select([self._channel], [], [], _DYING_SECONDS)[0]:
            return  # the command may still be running, so the watches are left to the next run
        with suppress(ConnectionError):
            if self._channel.recv(1):
                self._watches.close()
                return
        shutil.rmtree(self._run.folder.parent, ignore_errors=True)
        if self._run.checkpoints:
            self._run.checkpoints.end()
