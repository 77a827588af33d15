"""Most of a command's start is spent on importing modules and building pydantic's models."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"


@contextmanager
def importing() -> Iterator[None]:
    """Spare such work from garbage collection, and from pydantic's search for plugins in every installed package."""
    is_set_by_user = _NO_PLUGINS in os.environ
    os.environ.setdefault(_NO_PLUGINS, "__all__")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # what was made lives for good, so later collections need not visit it
        gc.enable()
        if not is_set_by_user:  # or the programs that we start would inherit it
            del os.environ[_NO_PLUGINS]
