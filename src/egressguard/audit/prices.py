"""What a model's tokens cost, by the tables that genai-prices ships. Nothing is fetched."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

    from egressguard.policy.keys import Price

# Dollars for a million tokens of a model that nobody has priced. Few models cost more.
UNKNOWN_INPUT, UNKNOWN_OUTPUT = 15, 75

_RESELLERS = ("aws", "openrouter")  # a gateway in front of one keeps its names for models


class Cost(NamedTuple):
    dollars: float
    is_estimate: bool = False


def load_prices() -> None:
    """The tables take a fifth of a second to import."""
    _listed("", "")


def tokens_in(counts: Mapping[str, Any]) -> int:
    return int((counts.get("input_tokens") or 0) + (counts.get("cache_tokens") or 0))


def tokens_out(counts: Mapping[str, Any]) -> int:
    return int((counts.get("output_tokens") or 0) + (counts.get("thinking_tokens") or 0))


def cost_of(
    counts: Mapping[str, Any], host: str, own: Mapping[str, "Price"] | None = None, when: datetime | None = None
) -> Cost:
    """`counts` has the fields of a turn's `completed` record. `own` are a policy's prices, by glob."""
    model, used, made = str(counts.get("model") or "").lower(), tokens_in(counts), tokens_out(counts)
    if not (used or made):
        return Cost(0)
    read = min(counts.get("cache_read_tokens") or 0, used)
    written = min(counts.get("cache_write_tokens") or 0, used - read)
    for pattern, price in (own or {}).items():
        if fnmatchcase(model, pattern.lower()):
            return Cost(price.of(used - read - written, made, read, written))
    if listed := _listed(model, host):
        from genai_prices import Usage

        usage = Usage(
            input_tokens=used,
            output_tokens=made,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(counts.get("cache_write_1h_tokens") or 0, written),
        )
        with suppress(ValueError):
            # An entry with no prices comes to nothing, and that is not the same as free.
            if total := listed.get_prices(when or datetime.now(UTC)).calc_price(usage)["total_price"]:
                return Cost(float(total))
    return Cost((used * UNKNOWN_INPUT + made * UNKNOWN_OUTPUT) / 1e6, is_estimate=True)


def priced(turn: dict[str, Any], host: str) -> dict[str, Any]:
    """A turn from before costs were recorded gets the list price of its day."""
    if "cost" in turn:
        return turn
    cost = cost_of(turn, host, when=datetime.fromisoformat(turn["ts"]))
    return {**turn, "cost": cost.dollars, "cost_estimated": cost.is_estimate}


@lru_cache(maxsize=1024)
def _listed(model: str, host: str) -> "ModelInfo | None":
    """At the host's own price if it has one, and else at the maker's."""
    from genai_prices.data import providers

    sellers = [item for item in providers if re.match(item.api_pattern, f"https://{host}/")]
    sellers += [item for item in providers if item.model_match and item.model_match.is_match(model)]
    sellers += [item for item in providers if item.id in _RESELLERS]
    for name in (model, model.rpartition("/")[2]):
        for seller in sellers:
            if found := seller.find_model(name, all_providers=providers):
                return found
    return None
