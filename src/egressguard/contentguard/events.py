"""Keeps a guard's latest events and hands each to the callbacks."""

import inspect
from collections.abc import Callable
from dataclasses import replace

from egressguard.contentguard.records import EventType, SecurityEvent
from egressguard.core.decision import Severity, new_id
from egressguard.core.locks import ForkSafeLock

MAX_EVENTS = 10_000


class EventLog:
    def __init__(self) -> None:
        self.events: list[SecurityEvent] = []
        self._callbacks: list[Callable[[SecurityEvent], object]] = []
        self._lock = ForkSafeLock()

    def subscribe(self, callback: Callable[[SecurityEvent], object]) -> None:
        if not callable(callback):
            raise TypeError(f"an event callback must be callable, not {type(callback).__name__}")
        if inspect.iscoroutinefunction(callback):
            raise TypeError("an event callback can't be async: nothing would await it")
        self._callbacks.append(callback)

    def emit(self, event: SecurityEvent) -> None:
        self._keep(event)
        for callback in tuple(self._callbacks):
            try:
                callback(event)
            except Exception as error:
                # Kept but not delivered, since the same callback would fail on it again.
                message = f"Callback '{getattr(callback, '__name__', type(callback).__name__)}' failed: {error}"
                failure = replace(event, event_type=EventType.CALLBACK_FAILURE, severity=Severity.MEDIUM)
                self._keep(replace(failure, message=message, id=new_id()))

    def _keep(self, event: SecurityEvent) -> None:
        with self._lock:
            self.events.append(event)
            del self.events[:-MAX_EVENTS]
