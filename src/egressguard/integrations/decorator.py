"""A decorator for any tool function."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Collection, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, TypeVar, cast

from egressguard.core.decision import Decision
from egressguard.integrations.calls import running
from egressguard.tools.guard import Guard, PolicyViolation

_Function = TypeVar("_Function", bound=Callable[..., Any])


def guarded(
    guard: Guard,
    *,
    name: str | None = None,
    session: str | Callable[[], str | None] | None = None,
    ignore: Collection[str] = (),
) -> Callable[[_Function], _Function]:
    """Check each call first, raise PolicyViolation if it is denied, and show the guard what comes back.

    `ignore` names parameters that the model doesn't fill, such as a database handle.
    """
    if not isinstance(guard, Guard):
        raise TypeError(f"guarded needs a Guard, as in @guarded(guard), not {type(guard).__name__}")

    def decorate(function: _Function) -> _Function:
        if not inspect.isroutine(function) and not (name and callable(function)):
            raise TypeError(f"@guarded goes directly on a function, or needs name= for a {type(function).__name__}")
        tool = _Tool(guard, function, name or function.__name__, session, ignore)
        is_object = not (inspect.isroutine(function) or isinstance(function, functools.partial))
        body = type(function).__call__ if is_object else function
        wrap = _wrap_function
        if inspect.iscoroutinefunction(body):
            wrap = _wrap_coroutine
        elif inspect.isasyncgenfunction(body):
            wrap = _wrap_async_generator
        elif inspect.isgeneratorfunction(body):
            wrap = _wrap_generator
        return cast(_Function, functools.wraps(function)(wrap(tool)))

    return decorate


class _Tool:
    def __init__(
        self,
        guard: Guard,
        function: Callable[..., Any],
        name: str,
        session: str | Callable[[], str | None] | None,
        ignore: Collection[str],
    ) -> None:
        self.function = function
        self._guard, self._name, self._session = guard, name, session
        self._signature = inspect.signature(function)
        parameters = list(self._signature.parameters)
        if unknown := [item for item in ([ignore] if isinstance(ignore, str) else ignore) if item not in parameters]:
            raise ValueError(f"ignore: {name} has no parameter {unknown[0]!r}")
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        self._ignored.update({"self", "cls"}.intersection(parameters[:1]))

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Decision:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            if name in self._ignored:
                continue
            spreads = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            # A keyword can repeat the name of a positional-only parameter, and must not hide it.
            arguments |= value if spreads and arguments.keys().isdisjoint(value) else {name: value}
        session = self._session() if callable(self._session) else self._session
        decision = self._guard.scan_tool_call(self._name, arguments, session=session)
        if decision.denied:
            raise PolicyViolation(decision)
        return decision

    def note(self, decision: Decision, result: Any) -> Any:
        self._guard.scan_tool_result(self._name, result, session=decision.session)
        return result

    @contextmanager
    def step(self, decision: Decision) -> Iterator[None]:
        with running(decision):
            try:
                yield
            except Exception as error:
                self.note(decision, str(error))  # frameworks show an error's text to the model
                raise


async def _in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    import asyncio  # the hook's process loads this package, and pays for every import

    return await asyncio.to_thread(function, *arguments)


def _wrap_function(tool: _Tool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        decision = tool.check(args, kwargs)
        with tool.step(decision):
            result = tool.function(*args, **kwargs)
        # Another decorator can hide that a function is async.
        return _finish(tool, decision, result) if inspect.iscoroutine(result) else tool.note(decision, result)

    return call


async def _finish(tool: _Tool, decision: Decision, pending: Any) -> Any:
    with tool.step(decision):
        result = await pending
    return await _in_thread(tool.note, decision, result)


def _wrap_coroutine(tool: _Tool) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        decision = await _in_thread(tool.check, args, kwargs)  # it may wait for a reviewer
        return await _finish(tool, decision, tool.function(*args, **kwargs))

    return call


def _wrap_generator(tool: _Tool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        decision, sent = tool.check(args, kwargs), None
        with closing(tool.function(*args, **kwargs)) as items:
            while True:
                with tool.step(decision):
                    try:
                        item = items.send(sent)
                    except StopIteration as end:
                        return tool.note(decision, end.value)
                sent = yield tool.note(decision, item)

    return call


def _wrap_async_generator(tool: _Tool) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        decision, sent = await _in_thread(tool.check, args, kwargs), None
        async with aclosing(tool.function(*args, **kwargs)) as items:
            while True:
                with tool.step(decision):
                    try:
                        item = await items.asend(sent)
                    except StopAsyncIteration:
                        return
                sent = yield await _in_thread(tool.note, decision, item)

    return call
