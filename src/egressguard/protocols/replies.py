"""A reply that is read on its way to the client, whole or event by event."""

from typing import Any

from egressguard.protocols.events import Event


class Reply:
    """Its methods raise Unreadable, or any of MISSHAPEN where a field is not what its format says."""

    wraps_aws_events = False
    is_unsettled = False  # it has said something that must be on record before the client has it

    async def whole(self, document: Any) -> bool:
        """Change a whole reply as needed, and say whether it was changed."""
        raise NotImplementedError

    async def take(self, event: Event) -> list[Event]:
        """The events that may go on now."""
        raise NotImplementedError

    @property
    def is_holding(self) -> bool:
        """Whether a call has begun that is not yet judged."""
        return False

    def finish(self) -> None:
        """The stream has ended."""

    def heartbeat(self) -> Event:
        return Event()

    def error(self, status: int, code: str, message: str) -> Event | None:
        """What ends a stream that can't go on, in the format's own words."""
        return None


MISSHAPEN = (TypeError, AttributeError, LookupError, ValueError, RecursionError)
