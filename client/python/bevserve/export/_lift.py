"""Finds the depths and the features in what a pooling function is given."""

from __future__ import annotations

from collections import deque
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, NamedTuple, Sequence
from unittest import mock

import torch
from torch import Tensor

from ._errors import ExportError
from ._passes import Arguments, untraced

_RECENT = 16  # how many of the last products and softmaxes are kept


class Encoded(NamedTuple):
    """Each is [N,channels,H,W]."""

    depth: Tensor
    features: Tensor
    is_logits: bool

    def probabilities(self) -> Tensor:
        return self.depth.softmax(1) if self.is_logits else self.depth


def _is_close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).norm() <= 1e-3 * second.norm())


class Lift:
    """Watches the products and softmaxes that come before the pooling."""

    def __init__(self) -> None:
        self._products: deque[list[Tensor]] = deque(maxlen=_RECENT)
        self._softmaxes: deque[list[Tensor]] = deque(maxlen=_RECENT)
        self._images: Sequence[int] = ()

    @contextmanager
    def watching(self) -> Iterator[None]:
        def recorded(function: Any, calls: deque[list[Tensor]]) -> Callable[..., Any]:
            def record(*arguments: Any, **keywords: Any) -> Any:
                calls.append([a for a in arguments if isinstance(a, Tensor) and a.dim() >= 4])
                return function(*arguments, **keywords)

            return record

        watched = [(Tensor, "__mul__"), (Tensor, "mul"), (torch, "mul"), (torch, "einsum")]
        with ExitStack() as patches:
            for holder, name in [*watched, (Tensor, "softmax"), (torch, "softmax")]:
                calls = self._softmaxes if name == "softmax" else self._products
                function = recorded(getattr(holder, name), calls)
                patches.enter_context(mock.patch.object(holder, name, function))
            yield

    def _as_map(self, values: Tensor) -> Tensor | None:
        """As [N,channels,H,W], if it has a value for each camera, channel and feature pixel."""
        cameras, _, height, width = self._images
        with untraced():
            shape = list(values.shape)
        for axis in reversed(range(len(shape))):
            if len(shape) > 4 and shape[axis] == 1:
                values = values.squeeze(axis)
                del shape[axis]
        if len(shape) != 4 or shape[0] != cameras or not values.is_floating_point():
            return None
        for first, order in ((2, ()), (1, (0, 3, 1, 2))):
            stride = height // shape[first]
            if (shape[first] * stride, shape[first + 1] * stride) == (height, width):
                return values.permute(order) if order else values
        return None

    def _maps(self, tensors: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Those that are maps, each as it is and as [N,channels,H,W]."""
        pairs = ((values, self._as_map(values)) for values in tensors)
        return [(values, as_map) for values, as_map in pairs if as_map is not None]

    def _factors(self, given: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """The two maps whose outer product is one of `given`."""
        for operands in reversed(list(self._products)):
            maps = self._maps(operands)
            if len(maps) != 2 or maps[0][1].shape[2:] != maps[1][1].shape[2:]:
                continue
            first, second = (as_map.double() for _, as_map in maps)
            for values in given:
                if values.numel() != first.numel() * second.shape[1]:
                    continue
                # These two sums are the same in any order of the axes.
                squares = (first.square().sum(1) * second.square().sum(1)).sum()
                sizes = (first.abs().sum(1) * second.abs().sum(1)).sum()
                has_squares = _is_close(values.square().sum(dtype=torch.float64), squares)
                if has_squares and _is_close(values.abs().sum(dtype=torch.float64), sizes):
                    return maps
        return []

    def _logits_of(self, depth: Tensor) -> Tensor | None:
        for operands in reversed(list(self._softmaxes)):
            for values, as_map in self._maps(operands):
                if as_map.shape == depth.shape and _is_close(as_map.softmax(1), depth):
                    return values
        return None

    def find(self, arguments: Arguments, images: Sequence[int]) -> Encoded:
        """`arguments` are the pooling's, and `images` is the shape [N,3,H,W]."""
        self._images = images
        given = [value for value in arguments.values() if isinstance(value, Tensor)]
        with untraced():
            maps = self._maps(given)
            maps = maps if len(maps) == 2 else self._factors(given)
            if not maps:
                raise ExportError(
                    f"pool: it is given tensors of {[list(values.shape) for values in given]}; "
                    "give the function that takes depths and features, or their whole outer "
                    "product. Nothing can be added to that product, or applied to it"
                )
            depth, features, is_logits = self._tell_apart(maps, arguments.get("logits") is True)
        (_, depth), (_, features) = self._maps([depth, features])
        return Encoded(depth, features, is_logits)

    def _tell_apart(
        self, maps: Sequence[tuple[Tensor, Tensor]], takes_logits: bool
    ) -> tuple[Tensor, Tensor, bool]:
        """`takes_logits` is for bevserve_torch's operator, which applies the softmax itself."""
        if takes_logits:
            return maps[0][0], maps[1][0], True
        for (depth, as_map), (features, _) in (maps, maps[::-1]):
            logits = self._logits_of(as_map)
            if logits is not None:
                return logits, features, True
            if _is_close(as_map.sum(1), torch.ones_like(as_map[:, 0])):
                return depth, features, False
        for (depth, _), (features, _) in (maps, maps[::-1]):
            if depth.min() >= 0 and depth.max() <= 1:
                return depth, features, False
        raise ExportError("pool: neither of the maps that it is given holds weights from 0 to 1")
