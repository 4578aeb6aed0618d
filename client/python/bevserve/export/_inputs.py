"""A network's inputs besides its images or its grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Sequence

import torch
from torch import Tensor

from ._errors import ExportError

# The shape that each source has after its first axis, and whether it belongs to the encoder.
_SOURCES = {
    "calibration": ((27,), True),
    "points": ((1, -1, -1), True),
    "camera_motion": ((4, 4), True),
    "ego_motion": ((4, 4), False),
    "time_step": ((1,), False),
}
_IN_FP32 = ("calibration", "camera_motion", "ego_motion", "time_step")


@dataclass
class Input:
    """An argument inside the model that the server supplies.

    `at` is its place. It is the encoder's if that comes before the pooling, and else the head's.
    `source` is its `from` in models.yaml, or None if the client sends it. For `earlier`, `output`
    is the place of the result that comes back at the next frame, and a head's needs `warp`.
    `identities` are the places of matrices that become the identity: for `ego_motion` in place of
    the current pose, the earlier pose.
    """

    name: str
    at: Any
    source: str | None = None
    output: Any = None
    warp: bool | None = None
    identities: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if self.source not in (None, "earlier", *_SOURCES):
            raise ExportError(
                f"{self.name}: source is {self.source!r}; give earlier, {', '.join(_SOURCES)}, or "
                "None for what the client sends"
            )
        if (self.source == "earlier") != (self.output is not None):
            raise ExportError(f'{self.name}: source="earlier" and output go together')


def with_axes(values: Tensor, count: int) -> Tensor:
    """Adds that many leading axes of one, or takes them away."""
    return values[(None,) * count + (0,) * -count] if count else values


class Binding:
    """An Input, with the value that it had in the model's own forward pass."""

    def __init__(self, declared: Input, own: Tensor, in_encoder: bool, cameras: int) -> None:
        self.name, self.source, self._warp = declared.name, declared.source, declared.warp
        self.in_encoder, self.output = in_encoder, f"next_{declared.name}"
        self.is_memory, self.is_fp32 = self.source == "earlier", self.source in _IN_FP32
        rows = cameras if in_encoder else 1
        shape, of_encoder = _SOURCES.get(str(self.source), (None, in_encoder))
        if of_encoder != in_encoder:
            side = "before" if of_encoder else "after"
            raise ExportError(f"{self.name}: {self.source} can be given only {side} the pooling")
        if self.is_memory and not in_encoder and self._warp is None:
            raise ExportError(
                f"{self.name}: give warp=True if the server is to align it by the ego motion, or "
                "else warp=False"
            )
        # How many more axes the model's value has than the server's.
        if shape:
            self._extra_axes = own.dim() - len(shape) - 1
        elif in_encoder:
            self._extra_axes = int(rows > 1 and own.shape[:2] == (1, rows))
        else:
            self._extra_axes = 0 if own.shape[:1] == (1,) else -1
        self.value = self.served(own).float()
        wanted = [rows, *(shape or self.value.shape[1:])]
        fits = all(size in (-1, got) for size, got in zip(wanted, self.value.shape))
        if not (fits and self.value.numel() == own.numel() and own.is_floating_point()):
            raise ExportError(
                f"{self.name}: it is {list(own.shape)} in {own.dtype}, but the server gives "
                f"floating-point values of {wanted}"
            )
        # A model may start a scene with something else than the server's zeros.
        self.needs_has_earlier = self.is_memory and bool(own.any())

    def served(self, own: Tensor) -> Tensor:
        """With the server's axes."""
        return with_axes(own, -self._extra_axes)

    def for_model(self, given: Tensor, own: Tensor, has_earlier: Tensor | None) -> Tensor:
        """What the model gets in place of its `own` value."""
        if self.needs_has_earlier and has_earlier is not None:
            chosen = has_earlier.reshape([-1] + [1] * (given.dim() - 1)) > 0
            given = torch.where(chosen, given, self.served(own))
        given = with_axes(given, self._extra_axes)
        return given if given.dtype == own.dtype else given.to(own.dtype)

    def at_scene_start(self) -> Tensor:
        """What the server gives at a scene's first frame."""
        if self.source == "ego_motion":
            return torch.eye(4).to(self.value)[None]
        is_zero = self.source in ("earlier", "time_step")
        return torch.zeros_like(self.value) if is_zero else self.value

    def keys(self) -> dict[str, Any]:
        has_shape = self.source in (None, "earlier")
        return {
            "name": self.name,
            "from": self.source,
            "output": self.output if self.is_memory else None,
            "shape": list(self.value.shape[1:]) if has_shape else None,
            "warp": self._warp,
            "dtype": "fp32" if self.is_fp32 else None,
        }
