"""Records the stages of a model's own forward pass, and names them as the server does."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Callable, Iterator, Mapping

import torch
from torch import Tensor, nn


@contextmanager
def recording(**modules: nn.Module) -> Iterator[dict[str, Any]]:
    """Gives a dict that a forward pass fills with each module's last call.

    NAME is the result, NAME_arguments the positional arguments, and NAME_in the first of those.
    """
    seen: dict[str, Any] = {}

    def recorder(name: str) -> Callable[..., None]:
        def record(_module: nn.Module, arguments: tuple[Any, ...], result: Any) -> None:
            seen.update({name: result, f"{name}_arguments": arguments, f"{name}_in": arguments[0]})

        return record

    hooks = [module.register_forward_hook(recorder(name)) for name, module in modules.items()]
    try:
        with torch.no_grad():
            yield seen
    finally:
        for hook in hooks:
            hook.remove()


def depth_and_features(maps: Tensor, bins: int, channels: int) -> dict[str, Tensor]:
    """Splits a depth network's result into an encoder's outputs. The depths are logits."""
    return {"depth": maps[:, :bins], "features": maps[:, bins : bins + channels]}


def stages_of_dump(
    images: Tensor, encoded: Mapping[str, Tensor], grid: Tensor
) -> dict[str, Tensor]:
    """What a dump holds before the head's outputs."""
    return {
        "input": images,
        "depth": encoded["depth"].softmax(1),
        "features": encoded["features"],
        "grid": grid,
    }
