"""Budgets of tokens and of dollars, for one session and for one user's day."""

import math
import time
from typing import NamedTuple

from egressguard.core.decision import Finding, finding
from egressguard.policy import Limits
from egressguard.sessions.ledger import COST, TOKENS
from egressguard.sessions.taints import note_key
from egressguard.state.store import KEPT_SECONDS, Store

_DAY_SECONDS = 24 * 3600
_PARTS_OF_A_DOLLAR = 1_000_000  # the store adds whole numbers


def in_parts(dollars: float) -> int:
    """Rounded up, so that many cheap turns are not free."""
    return math.ceil(round(dollars * _PARTS_OF_A_DOLLAR, 3))


class _Budget(NamedTuple):
    name: str  # its key under `limits`
    limit: float
    what: str  # TOKENS or COST
    counter: str
    is_daily: bool


class Budgets:
    """Those that the policy sets for one caller. A caller with no user has a day's budget to itself."""

    def __init__(self, store: Store, limits: Limits, key: str, user: str | None, seconds: float = KEPT_SECONDS) -> None:
        self._store, self._limits, self._key, self._user, self._seconds = store, limits, key, user, seconds

    def charge(self, tokens: int, cost: int) -> None:
        """`cost` is `in_parts`."""
        for budget in self._in_force():
            if amount := {TOKENS: tokens, COST: cost}[budget.what]:
                self._add(budget, amount)

    def standing(self) -> dict[str, tuple[float, float]]:
        """What is used and what is allowed, by the limit's name."""
        return {budget.name: (used, budget.limit) for budget, used in self._with_use()}

    def used_up(self) -> Finding | None:
        for budget, used in self._with_use():
            if used < budget.limit:
                continue
            self._add(budget, 0)  # a session that keeps asking has not ended, so its count must not expire
            limit = f"${budget.limit:g}" if budget.what == COST else budget.limit
            who = "this user" if budget.is_daily and self._user else "this session"
            message = f"{who} has reached its limit of {limit} for {budget.name}"
            if budget.is_daily:
                message += ", which starts afresh at midnight UTC"
            return finding("limit_exceeded", message, f"limits.{budget.name}", limit=budget.name)
        return None

    def _in_force(self) -> list[_Budget]:
        limits, daily = self._limits, self._limits.per_user_daily
        day = (f"user:{self._user}" if self._user else self._key, int(time.time() // _DAY_SECONDS))
        budgets = []
        for name, what in (("max_tokens", TOKENS), ("max_cost", COST)):
            if (limit := getattr(limits, name)) is not None:
                budgets.append(_Budget(name, limit, what, note_key(what, self._key), False))
            if (limit := getattr(daily, name)) is not None:
                budgets.append(_Budget(f"per_user_daily.{name}", limit, what, note_key(what, *day), True))
        return budgets

    def _with_use(self) -> list[tuple[_Budget, float]]:
        budgets = self._in_force()
        pairs: list[tuple[_Budget, float]] = []
        for budget, note in zip(budgets, self._store.notes([item.counter for item in budgets]), strict=True):
            count = int(note or 0)
            pairs.append((budget, count / _PARTS_OF_A_DOLLAR if budget.what == COST else count))
        return pairs

    def _add(self, budget: _Budget, amount: int) -> None:
        self._store.add(budget.counter, amount, 2 * _DAY_SECONDS if budget.is_daily else self._seconds)
