"""How a key of a later file meets the same key of its base. Every key names one of these in its annotation.

Lists add up, sections and maps are joined key by key, and any other value replaces the base's. What a declaration
adds is when that would loosen the base. `merging.py` joins the files, and `loosening.py` applies the tests.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True, eq=False)
class Merge:
    # Given the base's value and the later file's. A list is tested entry by entry.
    loosens: Callable[[Any, Any], bool] | None = None
    default_binds: bool = False  # the test holds even where the base leaves the key out


OWN = Merge()  # never inherited
FREE = Merge()  # a later file may say what it likes
SECTION = Merge()  # its keys declare their own
WEIGHED = Merge()  # whether it loosens depends on other keys, so `loosening.py` has a check of its own
LIMIT = Merge(lambda most, wanted: most is not None and (wanted is None or wanted > most))
FIXED = Merge(lambda standing, wanted: standing is not None and wanted != standing)


def tightens(*loosest_first: object, default_binds: bool = False) -> Merge:
    return Merge(lambda standing, wanted: loosest_first.index(wanted) < loosest_first.index(standing), default_binds)


def merge_of(section: type[BaseModel], key: str) -> Merge | None:
    """None for a key that a subclass of Policy adds."""
    return next((item for item in section.model_fields[key].metadata if isinstance(item, Merge)), None)
