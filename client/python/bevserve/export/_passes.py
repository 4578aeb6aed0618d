"""Runs a model's forward pass, and reads or replaces values on their way through it.

A *place* is a module, a method or a function, which stands for the first tensor in its arguments
or its result. A tuple of one and a path, such as `(model.fuser, 0, 1)`, names another tensor.
Only the first call counts.
"""

from __future__ import annotations

import copy
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any, Callable, Dict, Iterator
from unittest import mock

import torch
from torch import Tensor, nn

from ._copies import prepare
from ._errors import ExportError
from ._nested import replaced, tensors_in

Arguments = Dict[Any, Any]  # by position or by keyword
Call = Callable[[Arguments], Any]


class Finished(BaseException):
    """Ends a pass early. The model's own `except Exception` does not catch it."""


def name_of(place: Any) -> str:
    function = place[0] if isinstance(place, tuple) else place
    return getattr(function, "__name__", type(function).__name__)


@contextmanager
def untraced() -> Iterator[Callable[[], None]]:
    """Pauses the tracer, and gives a function that resumes it early."""
    state = torch._C._get_tracing_state()
    switch = torch._C._set_tracing_state  # type: ignore[attr-defined]
    switch(None)
    try:
        yield lambda: switch(state)
    finally:
        switch(state)


def _change_tensor(values: Any, place: Any, change: Callable[[Tensor], Tensor]) -> Any:
    tensors = dict(tensors_in(values))
    path = place[1:] if isinstance(place, tuple) else next(iter(tensors), ())
    if path not in tensors:
        raise ExportError(
            f"{name_of(place)}: it has no tensor at {list(path)}, but at {list(map(list, tensors))}"
        )
    return replaced(values, path, change(tensors[path]))


class Pass:
    """One pass, over copies of the model and the sample, so that each starts in the same state.

    `cuts` is any object with places in it, and the function to run as `forward`. Use the copy
    that this keeps, whose places are in the copy of the model.
    """

    def __init__(self, model: nn.Module, cuts: Any, sample: Arguments) -> None:
        self.model, self.cuts, self._sample = copy.deepcopy((model, cuts, sample))
        prepare(self.model)
        self._entry = SimpleNamespace(forward=self.cuts.forward)
        self._wrappers: list[tuple[Any, Callable[[Call, Arguments], Any]]] = []
        self._awaited: list[Any] = []

    def _holders(self, function: Any) -> list[tuple[Any, str]]:
        """Each object and attribute by which the model may reach `function`."""
        if function == self.cuts.forward:
            return [(self._entry, "forward")]
        if isinstance(function, nn.Module):
            return [(function, "forward")]
        owner = getattr(function, "__self__", None)
        if isinstance(owner, nn.Module):
            return [(owner, function.__name__)]
        # An autograd function's `apply` is a new object at each mention, and may have an alias.
        classes = [(owner, function.__name__)] if isinstance(owner, type) else []
        return classes + [
            (holder, name)
            for holder in (*self.model.modules(), *sys.modules.values())
            for name, value in list(getattr(holder, "__dict__", {}).items())
            if type(value) is type(function) and value == function
        ]

    def around(self, function: Any, wrapper: Callable[[Call, Arguments], Any]) -> None:
        """Has wrapper(call, arguments) stand for every call. A later wrapper goes outside."""
        if not callable(function):
            raise ExportError(f"{function!r} is no module, method or function")
        self._wrappers.append((function, wrapper))

    def around_first(self, place: Any, wrapper: Callable[[Call, Arguments], Any]) -> None:
        waiting = [place]
        self._awaited.append(waiting)

        def once(call: Call, arguments: Arguments) -> Any:
            if not waiting:
                return call(arguments)
            waiting.clear()
            return wrapper(call, arguments)

        self.around(place[0] if isinstance(place, tuple) else place, once)

    def on_argument(self, place: Any, change: Callable[[Tensor], Tensor]) -> None:
        self.around_first(place, lambda call, given: call(_change_tensor(given, place, change)))

    def on_result(self, place: Any, change: Callable[[Tensor], Tensor]) -> None:
        self.around_first(place, lambda call, given: _change_tensor(call(given), place, change))

    def run(self) -> Any:
        """Gives the forward pass's result, or None if it was finished early."""
        holders = [self._holders(function) for function, _ in self._wrappers]
        with ExitStack() as patches, torch.no_grad():
            for (_, wrapper), places in zip(self._wrappers, holders):
                for holder, name in places:
                    wrapped = _wrapped(getattr(holder, name), wrapper)
                    patches.enter_context(mock.patch.object(holder, name, wrapped))
            try:
                result = _call(self._entry.forward, self._sample)
            except Finished:
                return None
        missed = [name_of(waiting[0]) for waiting in self._awaited if waiting]
        if missed:
            raise ExportError(
                f"model: its forward pass never called {missed[0]}; give a module or a method of "
                "this model, or a function that it calls by name"
            )
        return result


def _call(function: Callable[..., Any], arguments: Arguments) -> Any:
    by_position = [value for key, value in arguments.items() if isinstance(key, int)]
    return function(*by_position, **{k: v for k, v in arguments.items() if isinstance(k, str)})


def _wrapped(
    function: Callable[..., Any], wrapper: Callable[[Call, Arguments], Any]
) -> Callable[..., Any]:
    def stand_in(*by_position: Any, **by_keyword: Any) -> Any:
        arguments: Arguments = dict(enumerate(by_position))
        arguments.update(by_keyword)
        return wrapper(lambda given: _call(function, given), arguments)

    return stand_in
