"""Two savings in the start of a command, most of which is loading modules."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SWITCH = "PYDANTIC_DISABLE_PLUGINS"
_undoing = ExitStack()


@contextmanager
def importing() -> Iterator[None]:
    """Modules live for good, so neither a collection nor the exit need walk through them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def switch_plugins_off() -> None:
    """Pydantic would look for them in the metadata of every installed package."""
    if _SWITCH not in os.environ:
        os.environ[_SWITCH] = "__all__"
        _undoing.callback(os.environ.pop, _SWITCH, None)


def restore_plugins() -> None:
    """So that no other program inherits the switch."""
    _undoing.close()
