"""One coroutine that sees a call through, and that anything can interrupt."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any

from egressguard.core import log
from egressguard.core.decision import finding
from egressguard.gate.calls import Arrival, Call, Refusal, Refused
from egressguard.gate.gate import Gate, failure
from egressguard.gate.inspector import Inspector


class Failed(Exception):
    """The call ends for a cause that is no rule's: its origin failed, or its time ran out."""

    def __init__(self, cause: str, error_type: str) -> None:
        self.cause, self.error_type = cause, error_type  # the type is from RFC 9209 section 2.3


class Left(Exception):
    """The client has gone."""


class CallTask:
    def __init__(self, gate: Gate, arrival: Arrival, tasks: set["CallTask"]) -> None:
        """It is in `tasks` for as long as it runs."""
        self.call: Call | None = None
        self._gate, self._arrival, self._tasks = gate, arrival, tasks
        self._task: asyncio.Task[None] | None = None
        self._helper: asyncio.Task[None] | None = None
        self._interruption: Exception | None = None
        self._is_over = False

    def start(self) -> None:
        """A coroutine that has no need to wait costs no turn of the event loop."""
        self._tasks.add(self)
        asyncio.Task(self._run(), loop=asyncio.get_running_loop(), eager_start=True)

    @property
    def is_ending(self) -> bool:
        return self._is_over or self._interruption is not None

    def interrupt(self, reason: Exception) -> None:
        """End it as if `serve` had raised this."""
        if self._task and not self.is_ending:
            self._interruption = reason.with_traceback(None)
            self._task.cancel()

    async def serve(self, call: Call) -> None:
        raise NotImplementedError

    def tell(self, outcome: Refusal | Failed | Left, inspectors: Sequence[Inspector]) -> None:
        """Tell the client why its call ends here. This is on record already."""
        raise NotImplementedError

    def release(self) -> None:
        raise NotImplementedError

    def beside(self, work: Coroutine[Any, Any, None]) -> None:
        """Run the other direction of a call that flows both ways at once. Its failure is the task's."""

        async def run() -> None:
            try:
                await work
            except Exception as error:
                self.interrupt(self._outcome_as_error(error))

        self._helper = asyncio.Task(run(), loop=asyncio.get_running_loop(), eager_start=True)

    def finish(self, error: str | None = None) -> None:
        """Close the record. Call it before the last byte goes to the client."""
        if self._helper:
            self._helper.cancel()
        if not self._is_over and self.call:
            self._is_over = True
            self._gate.finish(self.call, error)

    async def _run(self) -> None:
        self._task = asyncio.current_task()
        try:
            if keys := self._gate.callers.wait_for_keys(self._arrival, self._gate.policy.current.policy):
                await keys
            self.call = self._gate.begin(self._arrival)
            log.bind(decision=self.call.id)
            await self.serve(self.call)
        except asyncio.CancelledError:
            self._end(self._interruption or Left())
        except Exception as error:
            self._end(self._interruption or error)
        finally:
            self.finish()
            # Cycles would keep a body until the next collection.
            self._interruption = self._task = self._helper = None
            self._tasks.discard(self)
            self.release()

    def _outcome_as_error(self, error: Exception) -> Exception:
        if isinstance(error, Refused | Failed | Left):
            return error
        cause = failure(error)
        if self.call:
            return Refused(self._gate.record_refusal(self.call, cause))
        return Refused(self._gate.reject(self._arrival._replace(request=None, faults=[cause])))

    def _end(self, error: Exception) -> None:
        error, call = self._outcome_as_error(error), self.call
        if isinstance(error, Failed) and call and not call.is_on_record:
            rule = "proxy_restarting" if error.error_type == "proxy_internal_response" else "request_unreadable"
            error = Refused(self._gate.record_refusal(call, finding(rule, error.cause, "request")))
        inspectors = call.inspectors if call else ()
        if isinstance(error, Refused):
            self.finish(f"refused by {error.refusal.decision.rule_id}")
            self.tell(error.refusal, inspectors)
        elif isinstance(error, Failed | Left):
            self.finish(error.cause if isinstance(error, Failed) else "the client left")
            self.tell(error, inspectors)
