"""Traces networks, checks them against the model, and writes the folder."""

from __future__ import annotations

import io
import os
import warnings
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import torch
import yaml
from torch import Tensor, nn

from ._errors import ExportError
from ._half import convert_to_half
from ._tracing import replace_deformable

# The relative L2 error that a saved network may have against the model's own forward pass in fp32.
# In fp32 it leaves room for the TF32 convolutions that cuDNN uses by default.
_TOLERANCE = {torch.float32: 1e-2, torch.float16: 5e-2}


def _libraries(network: Any) -> list[str] | None:
    """The shared libraries that have a saved network's custom operators."""
    if "torchvision::" not in str(network.inlined_graph):
        return None
    import torchvision

    return [str(path) for path in Path(torchvision.__file__).parent.glob("_C.*so")]


class _Function(nn.Module):
    """A module with no parameters, so that tracing it saves only the weights that it uses."""

    def __init__(self, function: Callable[..., Mapping[str, Tensor]], names: Sequence[str]) -> None:
        super().__init__()
        self.function, self.names = function, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.function(*inputs)
        return tuple(outputs[name] for name in self.names)


def _relative_error(got: Tensor, expected: Tensor) -> float:
    """Infinite if the shapes differ or `got` is not finite."""
    if got.shape != expected.shape or not torch.isfinite(got).all():
        return float("inf")
    difference = got.double() - expected.double()
    return float(difference.norm() / expected.double().norm().clamp(min=1e-30))


def _plain(value: Any) -> Any:
    """`value` in the built-in types that YAML has, and without the keys that are None."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


class Exporter:
    """Traces and checks a model's networks, and then writes all of its files together.

    `model` is an inference_copy(). Run its own forward pass first, since the constructor changes
    it in place.
    """

    def __init__(self, model: nn.Module, fp16: bool) -> None:
        self._dtype = torch.float16 if fp16 else torch.float32
        self._files: dict[str, bytes] = {}
        replace_deformable(model)
        if fp16:
            on_cpu = next(model.parameters()).device.type == "cpu"
            if on_cpu and torch.__version__.startswith("1."):
                raise ExportError("fp16: PyTorch 1.x has it only on a GPU; move the model to one")
            convert_to_half(model)

    def cast(self, values: Tensor) -> Tensor:
        """To the dtype of the networks."""
        return values.to(self._dtype)

    def network(
        self,
        role: str,
        function: Callable[..., Mapping[str, Tensor]],
        inputs: Sequence[Tensor],
        expected: Mapping[str, Tensor | None],
        batch: int | None = None,
    ) -> dict[str, Any]:
        """Traces `function` into ROLE.pt, and returns that network's keys for models.yaml.

        The first input is cast to the networks' dtype, and the others are passed as they are.
        `expected` names the outputs in order, with their values in the model's own forward pass,
        or None for one that cannot be compared element by element.
        Without `batch`, an encoder is tied to the traced size only if it is wrong at another.
        """
        inputs = [self.cast(inputs[0]).contiguous(), *inputs[1:]]
        file = io.BytesIO()
        with torch.no_grad(), warnings.catch_warnings():
            # The tracer warns of every shape that it fixes. Our checks find those that matter.
            warnings.simplefilter("ignore")
            module = _Function(function, list(expected)).eval()
            try:
                traced = torch.jit.trace(module, tuple(inputs), check_trace=False)
                torch.jit.save(traced, file)
            except RuntimeError as error:
                raise ExportError(f"{role}: it cannot be saved as TorchScript: {error}") from error
            saved = torch.jit.load(io.BytesIO(file.getvalue()))
            outputs = self._run(saved, inputs)
        self._check(role, outputs, expected)
        self._files[f"{role}.pt"] = file.getvalue()
        keys: dict[str, Any] = {
            "path": f"{role}.pt",
            "dtype": "fp16" if self._dtype == torch.float16 else "fp32",
            "libraries": _libraries(saved),
        }
        if inputs[0].dim() == 5:
            keys["layout"] = "nczyx"
        if role != "grid_network":
            keys["outputs"] = list(expected)
        if role == "encoder":
            keys["depth"] = "logits"
        if role == "encoder" and not batch and not self._takes_any_batch(saved, inputs, outputs):
            batch = len(inputs[0])
        return {**keys, "batch": batch}

    @staticmethod
    def _run(network: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """As the server does, without the optimiser."""
        with torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            outputs: Sequence[Tensor] = network(*inputs)
        return outputs

    def _check(
        self, role: str, outputs: Sequence[Tensor], expected: Mapping[str, Tensor | None]
    ) -> None:
        for got, (name, values) in zip(outputs, expected.items()):
            error = 0 if values is None else _relative_error(got, values)
            if error > _TOLERANCE[self._dtype]:
                advice = "has the model's code been changed?"
                if self._dtype == torch.float16:
                    advice = "try without fp16"
                raise ExportError(
                    f"{role}: {name} differs from the model's own forward pass, with a relative "
                    f"error of {error:.2g}; {advice}"
                )

    def _takes_any_batch(
        self, network: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> bool:
        """Tracing can fix the batch size. A Swin transformer then runs at others, and is wrong."""
        rows = [0, 0] if len(inputs[0]) == 1 else [len(inputs[0]) - 1]
        try:
            again = self._run(network, [values[rows] for values in inputs])
        except RuntimeError:
            return False
        errors = [_relative_error(got, whole[rows]) for got, whole in zip(again, outputs)]
        return max(errors) <= _TOLERANCE[self._dtype]

    def add_array(self, name: str, values: Tensor) -> None:
        """Has write() save NAME.npy: an input that the sample must bring."""
        file = io.BytesIO()
        np.save(file, values.cpu().numpy())
        self._files[f"{name}.npy"] = file.getvalue()

    def write(
        self, folder: str | os.PathLike[str], entry: Mapping[str, Any], dump: Mapping[str, Tensor]
    ) -> Path:
        """Writes the networks, `dump` as dump.npz, and `entry` as models.yaml, which it returns."""
        text = yaml.safe_dump({"models": [_plain(entry)]}, sort_keys=False, default_flow_style=None)
        arrays: dict[str, Any] = {name: values.cpu().numpy() for name, values in dump.items()}
        root = Path(folder)
        root.mkdir(parents=True, exist_ok=True)
        for name, content in self._files.items():
            (root / name).write_bytes(content)
        np.savez(root / "dump.npz", **arrays)
        (root / "models.yaml").write_text(text, encoding="utf-8")
        return root / "models.yaml"
