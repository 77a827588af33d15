"""The built-in kinds of secret, by id."""

from egressguard.content.secrets.catalog import NAMED, PREFIXED

GENERIC = "credential_assignment"

_HOMES: dict[str, tuple[str, ...]] = {"connection_string": (), "url_password": (), GENERIC: ()}
_HOMES |= {kind.id: tuple(kind.homes.split()) for kind in PREFIXED}
_HOMES |= {kind.id: tuple(kind.homes.split()) for kind in NAMED}
KINDS = tuple(sorted(_HOMES))


def home_hosts(kind: str) -> tuple[str, ...]:
    """The hosts that a secret of this kind may be presented to as a credential."""
    return _HOMES.get(kind, ())
