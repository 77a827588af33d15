"""Loading many modules quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Modules live for good, so neither a collection nor the exit need walk through them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
