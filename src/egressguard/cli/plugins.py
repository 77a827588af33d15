"""Pydantic looks for plugins in every installed package's metadata, which a twentieth of `run`'s start would go to."""

import os
from contextlib import ExitStack

_SWITCH = "PYDANTIC_DISABLE_PLUGINS"
_undoing = ExitStack()


def switch_off() -> None:
    if _SWITCH not in os.environ:
        os.environ[_SWITCH] = "__all__"
        _undoing.callback(os.environ.pop, _SWITCH, None)


def restore() -> None:
    """So that the command does not inherit the switch."""
    _undoing.close()
