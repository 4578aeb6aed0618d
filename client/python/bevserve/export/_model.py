"""Exports any model that pools depths and features into a grid."""

from __future__ import annotations

import os
import warnings
from contextlib import contextmanager
from pathlib import Path
from types import MethodType
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ._copies import unwrapped
from ._entry import plain, step_count, to_yaml
from ._errors import ExportError
from ._halves import Cuts, Halves
from ._inputs import Input


def _check_settings(settings: Mapping[str, Any]) -> None:
    needed = ["colour_order", *([] if "preset" in settings else ["depth", "grid", "axes"])]
    missing = [key for key in needed if key not in settings]
    if missing:
        raise ExportError(f"settings: give {', '.join(missing)}, which tracing cannot tell")


def _steps(settings: Mapping[str, Any], key: str) -> int | None:
    """How many steps a range has, if it is given."""
    return step_count(settings[key], f"settings: {key}") if key in settings else None


def _shapes(halves: Halves, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that the model's tensors tell. It refuses settings that do not fit them."""
    size, (depth, features, _) = list(halves.images.shape[2:]), halves.encoded
    channels, grid = features.shape[1], list(halves.pooled_grid.shape)
    told = {"input_size": size, "stride": size[0] // depth.shape[2], "channels": channels}
    for key, value in told.items():
        if settings.get(key, value) != value:
            raise ExportError(f"settings: {key} is {settings[key]}, but the model's is {value}")
    bins = _steps(settings, "depth")
    if bins not in (None, depth.shape[1]):
        raise ExportError(f"settings: depth has {bins} bins, but the model has {depth.shape[1]}")
    axes, ranges = settings.get("axes", "??"), settings.get("grid", {})
    levels, rows, columns = (_steps(ranges, f"{axis}_range") for axis in f"z{axes}")
    levels = levels or (grid[2] if len(grid) == 5 else grid[1] // channels)
    across = [rows or grid[-2], columns or grid[-1]]
    if grid not in ([1, levels * channels, *across], [1, channels, levels, *across]):
        raise ExportError(
            f"pool: it gives {grid}, but the settings and {channels} channels make "
            f"{[1, levels * channels, *across]}; mend grid or axes, or give the function whose "
            "result is the grid, with channels first and before any layer"
        )
    return told


def _classes_of_maps(entry: Mapping[str, Any], outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What the server's `maps` should make of the model's own outputs."""
    classes = {}
    for keys in entry.get("maps", ()):
        if keys.get("from") in outputs and "reduce" in keys:
            scores = outputs[keys["from"]][0]
            if keys["reduce"] == "argmax":
                classes[keys["name"]] = scores.argmax(keys["axes"].index("c")).byte()
            else:
                classes[keys["name"]] = (scores > keys.get("threshold", 0)).byte()
    return classes


def _export_networks(halves: Halves, entry: dict[str, Any], fp16: bool) -> dict[str, bytes]:
    """Adds their keys to `entry`, under any that it has, and gives their files by name."""
    files = {}
    for role in ("encoder", "grid_network", "head"):
        if role not in entry:
            continue
        network = halves.network(role, entry.get("boxes", {}).get("from"))
        files[f"{role}.pt"], keys = network.export(fp16, entry[role].get("batch"))
        if role == "encoder":
            keys["depth"] = "logits" if halves.encoded.is_logits else "probabilities"
        bindings = halves.inputs_of(role)
        inputs = [binding.keys() for binding in bindings]
        if any(binding.needs_has_earlier for binding in bindings):
            inputs.append({"name": "has_earlier", "from": "has_earlier", "dtype": "fp32"})
        entry[role] = {**keys, "inputs": inputs or None, **entry.pop(role)}
    return files


@contextmanager
def _for_tracing() -> Iterator[None]:
    """Turns off TF32, whose rounding would hide what the checks look for, and the warnings.

    The tracer warns of every shape that it fixes, and our checks find those that matter.
    """
    tf32 = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = tf32


def export_model(
    model: nn.Module,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    pool: Any,
    settings: Mapping[str, Any],
    name: str = "model",
    fp16: bool = False,
    forward: Callable[..., Any] | None = None,
    images: Any = None,
    other_inputs: Sequence[Input] = (),
    outputs: Any = None,
    encoder_outputs: Mapping[str, Any] | None = None,
    fp32: Sequence[Any] = (),
    grid_network: Any = None,
    joined_grid: Any = None,
    answers: Callable[[Any, Any], Mapping[str, Tensor]] | None = None,
) -> Path:
    """Cuts `model` at `pool` by tracing, checks the halves, and returns the path of models.yaml.

    `inputs` are the forward pass's arguments for a batch of one, as a tuple or by keyword, and
    `settings` the keys of models.yaml that tracing cannot tell. docs/exporting.md has the rest.
    """
    model, settings = unwrapped(model), plain(settings)
    _check_settings(settings)
    if forward is None or isinstance(forward, nn.Module):
        forward = model if forward is None else forward
    elif not isinstance(forward, MethodType):
        forward = MethodType(forward, model)
    if not isinstance(outputs, Mapping):
        outputs = {"": forward if outputs is None else outputs}
    images = forward if images is None else images
    places = other_inputs, outputs, encoder_outputs or {}, grid_network, joined_grid, fp32
    if not isinstance(inputs, Mapping):
        inputs = dict(enumerate(inputs if isinstance(inputs, (list, tuple)) else [inputs]))
    on_cpu = not any(values.is_cuda for values in model.parameters())
    if fp16 and on_cpu and torch.__version__.startswith("1."):
        raise ExportError("fp16: PyTorch 1.x has it only on a GPU; move the model to one")

    with _for_tracing():
        halves = Halves(model, Cuts(forward, pool, images, *places), dict(inputs))
        entry = {"name": name, **_shapes(halves, settings), **settings}
        joins = bool(entry.get("history", {}).get("frames"))
        if joins != (joined_grid is not None) or (halves.poolings > 1 and not joins):
            raise ExportError(
                f"pool: it ran {halves.poolings} times; a model that joins earlier frames needs "
                "both history in settings and joined_grid, and any other must pool once"
            )
        if any(binding.is_memory for binding in halves.bindings.values()):
            entry.setdefault("history", {"frames": 0})
        for role in ("encoder", *(() if grid_network is None else ["grid_network"]), "head"):
            entry.setdefault(role, {})
        files = _export_networks(halves, entry, fp16)

    dump = {
        "input": halves.images,
        "depth": halves.encoded.probabilities(),
        "features": halves.encoded.features,
        "grid": halves.pooled_grid,
        **halves.encoder_outputs,
        **halves.outputs,
        **_classes_of_maps(entry, halves.outputs),
        **(answers(halves.model, halves.result) if answers else {}),
    }
    sent = {name: b.value for name, b in halves.bindings.items() if b.source is None}
    return _write(Path(folder), entry, files, dump, sent)


def _write(
    root: Path,
    entry: Mapping[str, Any],
    files: Mapping[str, bytes],
    dump: Mapping[str, Tensor],
    sent: Mapping[str, Tensor],
) -> Path:
    """`sent` are the inputs that the sample must bring."""
    text = to_yaml(entry)
    arrays: dict[str, Any] = {name: values.cpu().numpy() for name, values in dump.items()}
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content)
    for name, values in sent.items():
        np.save(root / f"{name}.npy", values.cpu().numpy())
    np.savez(root / "dump.npz", **arrays)
    (root / "models.yaml").write_text(text, encoding="utf-8")
    return root / "models.yaml"
