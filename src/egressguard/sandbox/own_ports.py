"""Where egressguard itself listens on this machine. No opening may lead there."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from egressguard.core.errors import UsageError
from egressguard.core.forks import is_running
from egressguard.proxy.settings import Settings
from egressguard.state.folder import Runtime, default_state_dir

_REDIS_PORT = 6379
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")


def own_ports(settings: Settings) -> dict[int, str]:
    """What is at each: this run's console and store, and those of a `serve` that is running, with its proxy."""
    places = [(settings.admin, "console"), (settings.store, "store")]
    for served in _served(settings):
        places += [(served.listen, "proxy"), (served.console, "console"), (served.store, "store")]
    found = {}
    for place, what in places:
        with suppress(ValueError):  # the proxy reports a bad address
            if place and (port := _port_of(place, is_store=what == "store")):
                found[port] = what
    return found


def _port_of(place: str, *, is_store: bool) -> int | None:
    """None for a socket's path, and for a store on another machine."""
    if place.startswith("unix:"):
        return None
    if place.isdigit():
        place = f":{place}"
    url = urlsplit(place if "://" in place else f"//{place}")
    if not is_store:
        return url.port
    if url.hostname in _THIS_MACHINE:
        return url.port or _REDIS_PORT
    return None


def own_sockets(settings: Settings) -> list[Path]:
    stores = [settings.store, *(served.store for served in _served(settings))]
    return [Path(urlsplit(store).path).resolve() for store in stores if store and store.startswith("unix:")]


def _served(settings: Settings) -> list[Runtime]:
    found = []
    for folder in {settings.state_dir, default_state_dir()}:
        with suppress(UsageError):
            if (served := Runtime.load(folder)) and is_running(served.pid):
                found.append(served)
    return found
