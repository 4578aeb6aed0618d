"""Finds and replaces values in nested lists, tuples and dicts, by their paths."""

from __future__ import annotations

import copy
from typing import Any, Callable, Iterator, Mapping, Sequence

from torch import Tensor


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, (list, tuple)) else []


def tensors_in(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    for key, child in _children(value):
        yield from tensors_in(child, (*path, key))


def changed(
    value: Any, change: Callable[[tuple[Any, ...], Any], Any], path: tuple[Any, ...] = ()
) -> Any:
    """A copy of the containers, in which each other value is change(path, value)."""
    if not isinstance(value, (dict, list, tuple)):
        return change(path, value)
    items = {key: changed(child, change, (*path, key)) for key, child in _children(value)}
    if isinstance(value, dict):
        result = copy.copy(value)
        result.update(items)
        return result
    kind: Any = type(value)
    return kind(*items.values()) if hasattr(value, "_fields") else kind(items.values())


def replaced(value: Any, where: Sequence[Any], new: Any) -> Any:
    return changed(value, lambda path, old: new if path == tuple(where) else old)


def cloned(value: Any) -> Any:
    return changed(value, lambda _, item: item.clone() if isinstance(item, Tensor) else item)


def named_tensors(value: Any, prefix: str = "") -> dict[str, Tensor]:
    """Joins the keys on the way to each with dots, so that a CenterHead gives `0.heatmap`.

    A list of one adds nothing to a name, unless it is the outermost and there is no prefix.
    """

    def walk(value: Any, keys: list[Any]) -> Iterator[tuple[list[Any], Tensor]]:
        if isinstance(value, Tensor):
            yield keys, value
        children = _children(value)
        is_wrapper = bool(keys) and len(children) == 1 and not isinstance(value, Mapping)
        for key, child in children:
            yield from walk(child, keys if is_wrapper else [*keys, key])

    named: dict[str, Tensor] = {}
    for keys, values in walk(value, [prefix] if prefix else []):
        has_name = any(isinstance(key, str) for key in keys)
        named[".".join(map(str, keys)) if has_name else f"output{len(named)}"] = values
    return named
