"""Secrets that are known by their value, whatever their shape. They are held in memory only."""

import re
from collections.abc import Callable, Collection, Mapping
from itertools import count
from typing import NamedTuple

from egressguard.content.secrets.custom import Custom
from egressguard.content.secrets.homes import Home
from egressguard.content.secrets.kinds.checks import is_placeholder
from egressguard.core import log
from egressguard.core.locks import ForkSafeLock

MIN_BYTES, MAX_BYTES = 8, 16 * 1024  # anything shorter turns up in ordinary text by chance
MAX_VALUES = 2000  # that were found in traffic
_COUNTS = count(1)
_STOCK_WORD = (
    rb"admin(?:istrator)?|root|guest|user(?:name)?|default|change|me|it|this|please|replace|insert|enter|here|todo|not"
    rb"|pass(?:word|wd|phrase)?|p[a@]ssw[o0]rd|secret|token|key|api|access|auth|jwt|app|db|database|master|a|so|very"
    rb"|my|the|some|super|top|strong|secure|insecure|unsafe|random|string|value|set|used|needed|required|optional"
    rb"|test(?:ing)?|dummy|fake|mock|sample|demo|foo|bar|dev(?:elopment)?|local(?:host)?|staging|prod(?:uction)?|only|in"
    rb"|postgres(?:ql)?|mysql|mariadb|mongo(?:db)?|redis|rabbit(?:mq)?|minio|elastic(?:search)?|neo4j|oracle|keycloak"
    rb"|grafana|airflow|wordpress|docker|ollama|lm|studio|sk|true|false|none|null|undefined|(?:dis|en)abled|qwerty"
)
_STOCK = rb"(?i)(?:%s|[\W_]|0?1(?:2(?:3(?:4(?:5(?:6(?:7(?:8(?:90?)?)?)?)?)?)?)?)?)+" % _STOCK_WORD
_LONGEST_STOCK = 64


def is_telling(value: bytes) -> bool:
    """Whether text that holds the value gives a secret away. `postgres` and `change-me` do not."""
    if not MIN_BYTES <= len(value) <= MAX_BYTES or is_placeholder(value):
        return False
    return len(value) > _LONGEST_STOCK or not re.fullmatch(_STOCK, value)


class Known(NamedTuple):
    kind: str
    home: Home = Home()


class KnownValues:
    """Those of one session. They only grow, and any thread may add to them."""

    def __init__(self, public_among: Callable[[Collection[bytes]], Collection[bytes]] = lambda _: ()) -> None:
        """`public_among` picks the values that everybody has anyway."""
        self._public_among = public_among
        self._values: dict[bytes, Known] = {}
        self.on_learned: Callable[[Mapping[bytes, Known]], None] | None = None
        self._public: set[bytes] = set()
        self._room = MAX_VALUES
        self._lock = ForkSafeLock()
        self.matcher: Custom | None = None
        # It changes with each new secret. No other session has the same one, except 0, which is for none.
        self.count = 0

    def __contains__(self, value: bytes) -> bool:
        return value in self._values

    def get(self, value: bytes) -> Known | None:
        return self._values.get(value)

    def add(self, values: Mapping[bytes, Known], *, is_from_traffic: bool = False) -> None:
        """A value keeps its first kind and home, so that its marker stays the same and no later text can move it."""
        with self._lock:
            new = [value for value in values if value not in self and value not in self._public and is_telling(value)]
            if is_from_traffic:
                new = self._that_fit(new)
            if not new:
                return
            self._public.update(self._public_among(new))
            if added := {value: values[value] for value in new if value not in self._public}:
                self._values |= added
                self.matcher = Custom(known={value: known.kind for value, known in self._values.items()})
                self.count = next(_COUNTS)
        if added and is_from_traffic and self.on_learned:
            self.on_learned(added)

    def _that_fit(self, values: list[bytes]) -> list[bytes]:
        if 0 < self._room <= len(values):
            log.warning(f"a session has shown {MAX_VALUES} passwords, so more are known only beside their names")
        fitting = values[: self._room]
        self._room -= len(fitting)
        return fitting
