"""Traces a network, converts it, and checks it against the model's own forward pass."""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Collection, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor

from ._errors import ExportError
from ._graph import prune
from ._half import convert_to_half

# The relative L2 error that a saved network may have against the model's own forward pass in fp32.
_TOLERANCE = {False: 1e-3, True: 5e-2}  # by whether it is in fp16
_ADVICE = {
    False: "it depends on something besides its inputs, or on a value that became a Python number. "
    "Declare each other tensor that it takes or remembers under other_inputs, and choose outputs "
    "that come before any NMS",
    True: "try without fp16, or name the layers that need fp32",
}


class Case(NamedTuple):
    """A network's inputs in fp32, and what the model's own forward pass makes of them."""

    inputs: Sequence[Tensor]
    outputs: Mapping[str, Tensor]


def other_values(values: Any) -> Any:
    """Near enough for the model to run, and far enough to show in whatever depends on them."""
    return values * 0.9 + 0.01


def _relative_error(got: Tensor, expected: Tensor) -> float:
    """Infinite if the shapes differ or `got` is not finite."""
    if got.shape != expected.shape or not torch.isfinite(got).all():
        return float("inf")
    difference = got.double() - expected.double()
    return float(difference.norm() / expected.double().norm().clamp(min=1e-30))


def _libraries(network: Any) -> list[str] | None:
    """The shared libraries that have a network's custom operators."""
    if not any(node.kind().startswith("torchvision::") for node in network.graph.nodes()):
        return None
    import torchvision

    return [str(path) for path in Path(torchvision.__file__).parent.glob("_C.*so")]


@dataclass
class Network:
    role: str
    function: Callable[..., Mapping[str, Tensor]]
    cases: Sequence[Case]
    fp32_inputs: Collection[int] = ()  # by index; they stay so under fp16
    fp16_outputs: Collection[str] = ()  # that must have the network's dtype
    boxes: str | None = None  # an output whose rows are boxes, in an order that rounding changes

    def export(self, fp16: bool, batch: int | None) -> tuple[bytes, dict[str, Any]]:
        """Its TorchScript file, and its keys for models.yaml.

        Without `batch`, an encoder is tied to the traced size only if it is wrong at another.
        """
        (first, *others), outputs = self.cases[0]
        traced = self._trace([other_values(first).flip(-1), *map(other_values, others)])
        file, saved = self._save_and_check(traced, False)
        if fp16:
            halves = [index not in self.fp32_inputs for index in range(len(others) + 1)]
            convert_to_half(traced.graph, halves, [name in self.fp16_outputs for name in outputs])
            prune(traced.graph)
            file, saved = self._save_and_check(traced, True)
        if self.role == "encoder" and not batch and not self._takes_any_batch(saved, fp16):
            batch = len(first)
        return file, {
            "path": f"{self.role}.pt",
            "dtype": "fp16" if fp16 else "fp32",
            "libraries": _libraries(traced),
            "layout": "nczyx" if first.dim() == 5 else None,
            "outputs": None if self.role == "grid_network" else list(outputs),
            "batch": batch,
        }

    def _trace(self, inputs: Sequence[Tensor]) -> Any:
        """On other values than the cases', so that the checks find what tracing made constant."""

        def network(*inputs: Tensor) -> tuple[Tensor, ...]:
            outputs = self.function(*inputs)
            return tuple(outputs[name] for name in self.cases[0].outputs)

        try:
            examples = tuple(values.contiguous() for values in inputs)
            traced = torch.jit.trace(network, examples, check_trace=False)
        except RuntimeError as error:
            raise ExportError(f"{self.role}: it cannot be traced: {error}") from error
        prune(traced.graph)
        return traced

    def _run(self, network: Any, inputs: Sequence[Tensor], fp16: bool) -> Sequence[Tensor]:
        """As the server does, without the optimiser."""
        copies = [
            values.to(torch.float16 if fp16 and i not in self.fp32_inputs else values.dtype)
            .contiguous()
            .clone()
            for i, values in enumerate(inputs)
        ]
        with torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            outputs: Sequence[Tensor] = network(*copies)
        return outputs

    def _save_and_check(self, traced: Any, fp16: bool) -> tuple[bytes, Any]:
        file = io.BytesIO()
        try:
            torch.jit.save(traced, file)
            saved = torch.jit.load(io.BytesIO(file.getvalue()))
        except RuntimeError as error:
            raise ExportError(f"{self.role}: it cannot be saved as TorchScript: {error}") from error
        for inputs, expected in self.cases:
            try:
                outputs = self._run(saved, inputs, fp16)
            except RuntimeError as error:
                raise ExportError(f"{self.role}: it fails; {_ADVICE[fp16]}: {error}") from error
            self._check(dict(zip(expected, outputs)), expected, fp16)
        return file.getvalue(), saved

    def _check(self, got: Mapping[str, Tensor], expected: Mapping[str, Tensor], fp16: bool) -> None:
        for name in expected:
            pair = got[name], expected[name]
            if name == self.boxes:
                pair = pair[0][..., 9].sort().values, pair[1][..., 9].sort().values
            error = _relative_error(*pair)
            if error > _TOLERANCE[fp16]:
                raise ExportError(
                    f"{self.role}: {name} differs from the model's own forward pass, with a "
                    f"relative error of {error:.2g}; {_ADVICE[fp16]}"
                )

    def _takes_any_batch(self, network: Any, fp16: bool) -> bool:
        """Tracing can fix the batch size. A Swin transformer then runs at others, and is wrong."""
        inputs, outputs = self.cases[0]
        rows = [0, 0] if len(inputs[0]) == 1 else [len(inputs[0]) - 1]
        try:
            again = self._run(network, [values[rows] for values in inputs], fp16)
        except RuntimeError:
            return False
        errors = [_relative_error(got, whole[rows]) for got, whole in zip(again, outputs.values())]
        return max(errors) <= _TOLERANCE[fp16]
