"""Reading a user's function, also through partials, methods, decorators and callable objects."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, get_type_hints

from sagaplan.errors import ToolDefinitionError
from sagaplan.tools.context import Context

Function = Callable[..., Any]

Job = Callable[[], Any]
"""A function of the user's with its arguments in place. It may be a coroutine function."""


def _layers(function: Function, *, through_decorators: bool = True) -> Iterator[Function]:
    """Yield the function, and then each one that it passes its calls on to."""
    yield function
    if isinstance(function, functools.partial):
        inner = function.func
    elif inspect.ismethod(function):
        inner = function.__func__
    elif through_decorators and hasattr(function, "__wrapped__"):
        inner = function.__wrapped__
    elif inspect.isclass(function):
        inner = function.__init__
    elif not inspect.isroutine(function) and callable(function):
        inner = type(function).__call__
    else:
        return
    yield from _layers(inner, through_decorators=through_decorators)


def name_of(function: Function) -> str:
    named = next(one for one in _layers(function) if hasattr(one, "__name__") or not _is_partial(one))
    return str(getattr(named, "__name__", ""))


def description_of(function: Function) -> str:
    """The nearest docstring that the author wrote."""
    written = (one for one in _layers(function) if not inspect.ismethoddescriptor(one))
    texts = (inspect.getdoc(one) for one in written if one.__doc__ != functools.partial.__doc__)
    inherited = inspect.getdoc(type.__call__), inspect.getdoc(object.__init__)
    return next((text for text in texts if text and text not in inherited), "")


def _is_partial(function: Function) -> bool:
    return isinstance(function, functools.partial)


def bound_keywords(function: Function) -> dict[str, Any]:
    """The keywords that `functools.partial` has fixed."""
    partials = [one for one in _layers(function) if isinstance(one, functools.partial)]
    return {name: value for one in reversed(partials) for name, value in one.keywords.items()}


def hints_of(function: Function) -> dict[str, Any]:
    *outer, innermost = _layers(function)
    try:
        hints = get_type_hints(innermost, include_extras=True)
    except NameError as error:
        raise ToolDefinitionError(
            f"An annotation cannot be read: {error}. Define the type at module level, before the tool."
        ) from None
    return hints | {"return": Any} if any(map(inspect.isclass, outer)) else hints


def parameters_of(function: Function) -> list[inspect.Parameter]:
    """The parameters that are left for a caller to fill."""
    bound = bound_keywords(function)
    try:
        target = inspect.unwrap(
            function,
            stop=lambda one: _is_partial(one) or inspect.ismethod(one) or hasattr(one, "__signature__"),
        )
        if isinstance(target, functools.partial):
            # After update_wrapper, inspect would look past the partial and miss what it has bound.
            target = functools.partial(target.func, *target.args, **target.keywords)
        return [one for one in inspect.signature(target).parameters.values() if one.name not in bound]
    except (TypeError, ValueError):
        raise ToolDefinitionError(
            f"{function!r:.60} has no signature to read. Wrap it in a function."
        ) from None


def context_parameter(function: Function) -> str | None:
    names, hints = [one.name for one in parameters_of(function)], hints_of(function)
    for name in names:
        if hints.get(name) in (Context, Context | None) or (name == "ctx" and name not in hints):
            return name
    return None


def refuse_generator(function: Function, what: str) -> None:
    # A decorator may run the generator that it wraps, so only a call can show that it does not.
    for one in _layers(function, through_decorators=False):
        if inspect.isgeneratorfunction(one) or inspect.isasyncgenfunction(one):
            raise ToolDefinitionError(
                f"{what} is a generator, so a call would run none of it. Use return in place of yield."
            )


class Caller:
    """Passes a function its context and its other arguments, in the way that its signature asks."""

    def __init__(self, function: Function, what: str) -> None:
        refuse_generator(function, what)
        self._function = function
        self._context = context_parameter(function)
        parameters = parameters_of(function)
        self._positional = [one for one in parameters if one.kind is one.POSITIONAL_ONLY]
        self.named = [
            one
            for one in parameters
            if one.name != self._context and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        ]
        """Its parameters, other than the context, `*args` and `**kwargs`."""

    def job(self, ctx: Context, keywords: dict[str, Any]) -> Job:
        keywords = keywords | ({self._context: ctx} if self._context else {})
        leading = [keywords.pop(one.name, one.default) for one in self._positional]
        return functools.partial(self._function, *leading, **keywords)
