"""Exports a trained model for bevserve: its networks, models.yaml, and a dump to compare with.

This file runs in the training environment, so it imports nothing from bevserve and may be copied
there on its own. It needs Python 3.8, PyTorch 1.8, NumPy and PyYAML, or anything later.
"""

from __future__ import annotations

import copy
import inspect
import io
import math
import os
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
import yaml
from torch import Tensor, nn

# The relative L2 error that a saved network may have against the model's own forward pass in fp32.
# In fp32 it leaves room for the TF32 convolutions that cuDNN uses by default.
_TOLERANCE = {torch.float32: 1e-2, torch.float16: 5e-2}

# The classes of Occ3D-nuScenes, which no model or configuration of FlashOcc or BEVDet names.
_OCC3D_CLASSES = (
    "others", "barrier", "bicycle", "bus", "car", "construction_vehicle", "motorcycle",
    "pedestrian", "traffic_cone", "trailer", "truck", "driveable_surface", "other_flat",
    "sidewalk", "terrain", "manmade", "vegetation", "free",
)  # fmt: skip


class ExportError(ValueError):
    """The model, its configuration or the sample cannot be exported. Nothing was written."""


# What every exporter shares.


def _inference_copy(model: nn.Module, needs: Sequence[str], code_base: str) -> Any:
    """An fp32 copy that can be traced, so that the caller's model is left as it was.

    `needs` are the attributes that every model of `code_base` has.
    """
    while isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        model = model.module
    for attribute in needs:
        if not hasattr(model, attribute):
            raise ExportError(
                f"model: {type(model).__name__} has no {attribute}; is it from {code_base}?"
            )
    for name, values in model.state_dict().items():
        if isinstance(values, Tensor) and not torch.isfinite(values).all():
            raise ExportError(
                f"model: {name} holds NaN or infinity. If you called half(), load the checkpoint "
                "again and pass fp16=True instead"
            )
    duplicate = copy.deepcopy(model).float().requires_grad_(False)
    duplicate.eval()
    for module in duplicate.modules():
        # Activation checkpointing cannot be traced, and mmcv's fp16 mode casts behind our back.
        for switch in ("with_cp", "fp16_enabled"):
            if hasattr(module, switch):
                setattr(module, switch, False)
    return duplicate


class _InFloat32(nn.Module):
    """Runs one layer of an fp16 network in fp32."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, values: Tensor) -> Tensor:
        result: Tensor = self.layer(values.float())
        return result.half()


def _needs_float32(layer: nn.Module) -> bool:
    """A BatchNorm1d normalises raw calibration, whose variance can pass fp16's largest value."""
    variance = getattr(layer, "running_var", None)
    overflows = variance is not None and not torch.isfinite(variance.half()).all()
    return isinstance(layer, nn.BatchNorm1d) or overflows


class _WithMaskCast(nn.Module):
    """A Swin's attention, which is given its shifted windows' mask in fp32 whatever its dtype."""

    def __init__(self, attention: nn.Module) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, windows: Tensor, mask: Tensor | None = None) -> Tensor:
        result: Tensor = self.attention(windows, mask if mask is None else mask.to(windows.dtype))
        return result


def _convert_to_half(model: nn.Module) -> None:
    kept = [
        (parent, name, copy.deepcopy(layer))
        for parent in model.modules()
        for name, layer in parent.named_children()
        if _needs_float32(layer)
    ]
    model.half()
    for parent, name, layer in kept:
        setattr(parent, name, _InFloat32(layer))
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer).__name__ in ("WindowMSA", "WindowAttention"):
                setattr(parent, name, _WithMaskCast(layer))


class _TorchvisionDeformable(nn.Module):
    """One of mmcv's deformable convolutions, whose own operator cannot be traced."""

    def __init__(self, layer: Any) -> None:
        from torchvision.ops import deform_conv2d  # only such models need it

        super().__init__()
        self.layer, self.convolve = layer, deform_conv2d

    def forward(self, maps: Tensor) -> Tensor:
        layer = self.layer
        offset, mask, bias = layer.conv_offset(maps), None, None
        if type(layer).__name__.startswith("Modulated"):
            *halves, mask = offset.chunk(3, 1)
            offset, mask, bias = torch.cat(halves, 1), mask.sigmoid(), layer.bias
        result: Tensor = self.convolve(
            maps, offset, layer.weight, bias, layer.stride, layer.padding, layer.dilation, mask
        )
        return result


def _replace_deformable(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer).__name__.endswith("DeformConv2dPack"):
                setattr(parent, name, _TorchvisionDeformable(layer))


def _libraries(network: Any) -> list[str] | None:
    """The shared libraries that have a saved network's custom operators."""
    if "torchvision::" not in str(network.inlined_graph):
        return None
    import torchvision

    return [str(path) for path in Path(torchvision.__file__).parent.glob("_C.*so")]


@contextmanager
def _recording(**modules: nn.Module) -> Iterator[dict[str, Any]]:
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


def _setting(config: Any, *path: str) -> Any:
    """Looks up nested keys in a dict or in mmcv's Config."""
    for key in path:
        config = config.get(key) if hasattr(config, "get") else None
        if config is None:
            raise ExportError(f"config: {'.'.join(path)} is missing")
    return config


class _Exporter:
    """Traces and checks a model's networks, and then writes all of its files together.

    `model` is an _inference_copy(). Run its own forward pass first, since the constructor changes
    it in place.
    """

    def __init__(self, model: nn.Module, fp16: bool) -> None:
        self._dtype = torch.float16 if fp16 else torch.float32
        self._files: dict[str, bytes] = {}
        _replace_deformable(model)
        if fp16:
            on_cpu = next(model.parameters()).device.type == "cpu"
            if on_cpu and torch.__version__.startswith("1."):
                raise ExportError("fp16: PyTorch 1.x has it only on a GPU; move the model to one")
            _convert_to_half(model)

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


def _depth_and_features(maps: Tensor, bins: int, channels: int) -> dict[str, Tensor]:
    """Splits a depth network's result into an encoder's outputs. The depths are logits."""
    return {"depth": maps[:, :bins], "features": maps[:, bins : bins + channels]}


def _stages(images: Tensor, encoded: Mapping[str, Tensor], grid: Tensor) -> dict[str, Tensor]:
    """What a dump holds before the head's outputs."""
    return {
        "input": images,
        "depth": encoded["depth"].softmax(1),
        "features": encoded["features"],
        "grid": grid,
    }


def _center_maps(tasks: Sequence[Sequence[Mapping[str, Tensor]]]) -> dict[str, Tensor]:
    """Names the result of mmdet3d's CenterHead as the server's box decoder expects."""
    return {f"{i}.{name}": maps for i, task in enumerate(tasks) for name, maps in task[0].items()}


def _center_boxes(
    head: Any, class_names: Sequence[str] | None, keys: Sequence[str]
) -> dict[str, Any]:
    """An entry's `boxes`. `keys` are those of test_cfg that not every code base reads."""
    tasks = [list(task) for task in head.class_names]
    if class_names is not None and len(class_names) == sum(map(len, tasks)):
        # Training and scoring go by a label's place in this list, whatever a task calls it.
        names = iter(class_names)
        tasks = [[next(names) for _ in task] for task in tasks]
    if not head.test_cfg:
        raise ExportError("model: its head has no test_cfg; build it as tools/test.py does")
    test_cfg = {
        key: head.test_cfg.get(key)
        for key in ("nms_type", "min_radius", "nms_thr", "pre_max_size", "post_max_size", *keys)
    }
    for key in ("nms_type", "min_radius", "nms_thr", "nms_rescale_factor", "nms_scale"):
        # Configurations often keep a longer list from a model with more tasks.
        if isinstance(test_cfg.get(key), (list, tuple)):
            test_cfg[key] = test_cfg[key][: len(tasks)]
    kinds = np.ravel(test_cfg["nms_type"]).tolist()
    if not set(kinds) <= {"circle", "rotate"}:
        raise ExportError(f"model: nms_type is {kinds}, but the server has circle and rotate")
    coder = head.bbox_coder
    return {
        "tasks": tasks,
        "heatmap": "logits",
        "coder": {
            "pc_range": coder.pc_range[:2],
            "voxel_size": coder.voxel_size[:2],
            "out_size_factor": coder.out_size_factor,
            "max_num": coder.max_num,
            "score_threshold": coder.score_threshold,
            "post_center_range": coder.post_center_range,
            "norm_bbox": head.norm_bbox,
        },
        "test_cfg": test_cfg,
    }


def _box_rows(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """The server's [...,11], from mmdet3d's seven or nine numbers with z at the centre."""
    boxes = nn.functional.pad(boxes, [0, 9 - int(boxes.shape[-1])])
    return torch.cat([boxes, scores[..., None], labels[..., None].to(boxes.dtype)], -1)


def _form_of_pooling(module: Any) -> dict[str, Any]:
    """For a module that bevserve_torch.swap_in has changed, the settings that it pools with."""
    return dict(module.bev_pool.settings()) if hasattr(module, "bev_pool") else {}


def _history(frames: int, step: int, key_frame_seconds: float) -> dict[str, Any]:
    """What every temporal model's `history` has. `step` is in key frames."""
    if not key_frame_seconds > 0:
        raise ExportError(f"key_frame_seconds: got {key_frame_seconds}; it must be positive")
    return {
        "frames": frames,
        "spacing_seconds": step * key_frame_seconds,
        "key_frame_step": step if step > 1 else None,
        "missing": "current",
    }


def _check_unaugmented(name: str, matrix: Tensor) -> None:
    if not torch.allclose(matrix[0], torch.eye(len(matrix[0])).to(matrix)):
        raise ExportError(f"inputs: {name} is not the identity; use the test loader")


def _first_sample(model: nn.Module, batch: Sequence[Any], names: Sequence[str]) -> list[Tensor]:
    """The batch's first sample, on the model's device. `names` are those of its tensors."""
    wanted = f"give a batch from the test loader: {', '.join(names)}"
    tensors = list(batch[: len(names)]) if isinstance(batch, (list, tuple)) else []
    if len(tensors) != len(names) or not all(isinstance(item, Tensor) for item in tensors):
        raise ExportError(f"inputs: {wanted}")
    if tensors[0].dim() != 5:
        shape = list(tensors[0].shape)
        raise ExportError(f"inputs: {names[0]} is {shape}, and not [B,N,3,H,W]; {wanted}")
    device = next(model.parameters()).device
    return [item[:1].to(device, torch.float32) for item in tensors]


def _check_sample(images: Tensor, post_rots: Tensor, input_size: Sequence[int]) -> None:
    """The dump is of use only if the server can make the same input from the sample's files."""
    if list(images.shape[-2:]) != list(input_size):
        raise ExportError(
            f"inputs: the images are {list(images.shape[-2:])}, but config has {list(input_size)}"
        )
    scales = post_rots[..., :2, :2]
    upright = torch.diag_embed(scales.diagonal(dim1=-2, dim2=-1).abs())
    if not torch.allclose(scales, upright, atol=1e-6):
        raise ExportError("inputs: an image is flipped or turned; use the test loader")


def _class_names(given: Sequence[str] | None, count: int, usual: Sequence[str]) -> list[str] | None:
    if given is not None and len(given) != count:
        raise ExportError(f"classes: got {len(given)} names, but the model has {count} classes")
    names = usual if given is None else given
    return list(names) if len(names) == count else None


# BEVDet, and FlashOcc, which is built on it.

_BEVDET_PARTS = ("img_view_transformer", "img_bev_encoder_backbone", "extract_img_feat")
_BEVDET_INPUTS = ("imgs", "sensor2egos", "ego2globals", "intrins", "post_rots", "post_trans", "bda")


def _bevdet_scene_start(model: Any, batch: Any) -> list[Tensor]:
    """The sample as it would be at a scene's start, where it stands in for its earlier frames.

    That is what the server computes for the single frame that `bevtools compare` sends.
    """
    if isinstance(batch, Mapping):
        batch = batch.get("img_inputs")
    if isinstance(batch, (list, tuple)) and len(batch) == 1:  # the list of test-time augmentations
        batch = batch[0]
    images, *by_frame, bda = _first_sample(model, batch, _BEVDET_INPUTS)
    _check_unaugmented("bda", bda)
    frames = getattr(model, "num_frame", 1)
    cameras, left_over = divmod(images.shape[1], frames)
    if left_over:
        raise ExportError(
            f"inputs: {images.shape[1]} images do not divide into the model's {frames} frames"
        )
    # Images are ordered by camera and then by frame, and everything else the other way round.
    key_images = images[:, ::frames].repeat_interleave(frames, dim=1)
    return [key_images, *(torch.cat([item[:, :cameras]] * frames, 1) for item in by_frame), bda]


def _bevdet_geometry(view: Any, data_config: Any) -> dict[str, Any]:
    input_size = _setting(data_config, "input_size")
    extra_scale = data_config.get("resize_test", 0)
    scale = None
    if extra_scale:
        scale = input_size[1] / _setting(data_config, "src_size")[1] + extra_scale
    return {
        "input_size": input_size,
        "fit": "width",
        "resize_scale": scale,
        "bottom_margin": np.mean(_setting(data_config, "crop_h")),
        "colour_order": "bgr",  # its loader swaps the planes of an image that is already RGB
        "stride": view.downsample,
        "depth": view.grid_config["depth"],
        "depth_spacing": "log" if view.sid else "linear",
        "grid": {f"{axis}_range": view.grid_config[axis] for axis in "xyz"},
        "axes": "yx",
        "channels": view.out_channels,
        **_form_of_pooling(view),
    }


def _earlier_frames(model: Any) -> int:
    """How many are joined. A stereo model loads one more, only to match features with."""
    return int(getattr(model, "temporal_frame", getattr(model, "num_frame", 1))) - 1


def _is_stereo(model: Any) -> bool:
    return hasattr(model, "extra_ref_frames")


def _bevdet_history(model: Any, config: Any, key_frame_seconds: float) -> dict[str, Any] | None:
    if getattr(model, "num_frame", 1) == 1 or not model.with_prev:
        return None
    first, _, step = ids = _setting(config, "multi_adj_frame_id_cfg")
    if first != step or len(range(*ids)) != _earlier_frames(model):
        raise ExportError(
            f"config: multi_adj_frame_id_cfg is {tuple(ids)}; it must give the model's "
            f"{_earlier_frames(model)} earlier frames, evenly spaced from the current one"
        )
    return {
        **_history(_earlier_frames(model), step, key_frame_seconds),
        "align": "warp" if model.align_after_view_transfromation else "pool",
        "order": "oldest_first" if _is_stereo(model) else "newest_first",
    }


def _stereo_geometry(calibration: Tensor) -> dict[str, Tensor]:
    """BEVDet's matrices, as a batch of one, from the 27 numbers of each camera."""
    zero, one = torch.zeros_like(calibration[:, 0]), torch.ones_like(calibration[:, 0])
    fx, fy, cx, cy, a00, a01, shift_x, a10, a11, shift_y = calibration[:, :10].unbind(1)
    # The server warms up and pads with rows of zeros, and BEVDet inverts these matrices.
    blank = (fx == 0).float()
    intrinsics = [fx + blank, zero, cx, zero, fy + blank, cy, zero, zero, one]
    post_rots = [a00 + blank, a01, zero, a10, a11 + blank, zero, zero, zero, one]
    return {
        "intrins": torch.stack(intrinsics, 1).view(1, -1, 3, 3),
        "post_rots": torch.stack(post_rots, 1).view(1, -1, 3, 3),
        "post_trans": torch.stack([shift_x, shift_y, zero], 1)[None],
    }


def _bevdet_encoder(exporter: _Exporter, model: Any, images: Tensor, seen: Any) -> dict[str, Any]:
    view = model.img_view_transformer
    inputs, keys = [images], []
    if len(seen["depth_net_arguments"]) > 1:
        inputs.append(seen["depth_net_arguments"][1][0])
        keys.append({"name": "calibration", "from": "calibration", "dtype": "fp32"})
    if _is_stereo(model):
        return _bevdet_stereo_encoder(exporter, model, inputs, keys, seen)

    def encode(images: Tensor, *calibration: Tensor) -> dict[str, Tensor]:
        maps, _ = model.image_encoder(images[None])
        maps = view.depth_net(maps[0], *calibration)
        return _depth_and_features(maps, view.D, view.out_channels)

    expected = _depth_and_features(seen["depth_net"], view.D, view.out_channels)
    return {**exporter.network("encoder", encode, inputs, expected), "inputs": keys or None}


def _bevdet_stereo_encoder(
    exporter: _Exporter, model: Any, inputs: list[Tensor], keys: list[dict[str, Any]], seen: Any
) -> dict[str, Any]:
    """`inputs` are the images and the calibration, and `keys` describes the latter."""
    view, metas = model.img_view_transformer, seen["depth_net_arguments"][2]
    expected = _depth_and_features(seen["depth_net"], view.D, view.out_channels)
    if model.with_prev:
        expected["stereo"] = features = metas["cv_feat_list"][1]
        has_earlier = torch.ones_like(inputs[1][:, :1])
        inputs = [*inputs, exporter.cast(features), metas["k2s_sensor"][0], has_earlier]
        keys = [
            *keys,
            {"name": "then", "from": "earlier", "output": "stereo", "shape": features.shape[1:]},
            {"name": "motion", "from": "camera_motion", "dtype": "fp32"},
            {"name": "has_earlier", "from": "has_earlier", "dtype": "fp32"},
        ]
    # The cost volume stays in fp32, since fp16 cannot place a sample within a pixel.
    view.depth_net.cost_volumn_net.register_forward_pre_hook(
        lambda _, arguments: exporter.cast(arguments[0])
    )

    def encode(images: Tensor, calibration: Tensor, *earlier: Tensor) -> dict[str, Tensor]:
        maps, now = model.image_encoder(images[None], stereo=True)
        matching = {**metas, **_stereo_geometry(calibration), "cv_feat_list": [None, now]}
        if earlier:
            then, motion, has_earlier = earlier
            # At a scene's start, BEVDet's data set has a frame matched with itself.
            then = torch.where(has_earlier[:, :, None, None] > 0, then, now)
            matching.update(cv_feat_list=[then.float(), now.float()], k2s_sensor=motion[None])
        maps = view.depth_net(maps[0], calibration, matching)
        return {**_depth_and_features(maps, view.D, view.out_channels), "stereo": now}

    return {
        **exporter.network("encoder", encode, inputs, expected, batch=len(inputs[0])),
        "cuda_graphs": False,  # BEVDet's cost volume waits on the host
        "inputs": keys,
    }


def _bevdet_outputs(model: Any, encoded: Tensor) -> dict[str, Tensor]:
    """What the model's last layers make of its BEV encoder's result."""
    if getattr(model, "pts_bbox_head", None) is not None:
        return _center_maps(model.pts_bbox_head([encoded]))
    if hasattr(model, "occ_head"):
        # FlashOcc's temporal models have the attribute too, but their tests ignore it.
        if model.upsample and not hasattr(model, "num_frame"):
            encoded = nn.functional.interpolate(
                encoded, scale_factor=2, mode="bilinear", align_corners=True
            )
        return {"logits": model.occ_head(encoded)}
    if hasattr(model, "final_conv"):
        voxels = model.final_conv(encoded).permute(0, 4, 3, 2, 1)
        return {"logits": model.predicter(voxels) if model.use_predicter else voxels}
    raise ExportError("model: it has none of pts_bbox_head, occ_head and final_conv")


def _bevdet_grid_networks(
    exporter: _Exporter, model: Any, seen: Any, outputs: Mapping[str, Tensor], has_history: bool
) -> dict[str, Any]:
    """The entry's `grid_network`, if it needs one, and its `head`."""
    grid, entry = seen["view"][0], {}

    def prepare(grid: Tensor) -> Tensor:
        return model.pre_process_net(grid)[0] if "pre_process" in seen else grid

    def run_head(joined: Tensor) -> dict[str, Tensor]:
        if not has_history:  # a temporal model under with_prev=False always joins zeros
            current = prepare(joined)
            earlier = [torch.zeros_like(current)] * _earlier_frames(model)
            parts = [*earlier, current] if _is_stereo(model) else [current, *earlier]
            joined = torch.cat(parts, 1) if earlier else current
        return _bevdet_outputs(model, model.bev_encoder(joined))

    if has_history and "pre_process" in seen:
        entry["grid_network"] = exporter.network(
            "grid_network", lambda x: {"grid": prepare(x)}, [grid], {"grid": seen["pre_process"][0]}
        )
    joined = seen["bev_backbone_in"] if has_history else grid
    entry["head"] = exporter.network("head", run_head, [joined], outputs)
    return entry


def export_bevdet(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "bevdet",
    fp16: bool = False,
    key_frame_seconds: float = 0.5,
    classes: Sequence[str] | None = None,
) -> Path:
    """Exports a detector or occupancy model of BEVDet 2.1, and returns the path of models.yaml.

    `config` is the mmcv Config that `model` was built from, and `inputs` a batch from its test
    loader, or that batch's `img_inputs`. `key_frame_seconds` is the time between the samples that a
    temporal model was trained on. `classes` names an occupancy model's, if they are not Occ3D's.
    """
    network = _inference_copy(model, _BEVDET_PARTS, "BEVDet or FlashOcc")
    view, sample = network.img_view_transformer, _bevdet_scene_start(network, inputs)
    view.accelerate = False  # or else it would pool with the first calibration that it ever saw
    code_base = "flashocc" if hasattr(network, "occ_head") else "bevdet"
    entry = {
        "name": name,
        "code_base": code_base,
        **_bevdet_geometry(view, _setting(config, "data_config")),
    }
    _check_sample(sample[0], sample[4], entry["input_size"])
    history = _bevdet_history(network, config, key_frame_seconds)

    watched = {"view": view, "depth_net": view.depth_net}
    watched["bev_backbone"] = network.img_bev_encoder_backbone
    if getattr(network, "pre_process", False):
        watched["pre_process"] = network.pre_process_net
    with _recording(**watched) as seen:
        outputs = _bevdet_outputs(network, network.extract_img_feat(sample, None)[0][0])
    images = sample[0][0, :: getattr(network, "num_frame", 1)]
    encoded = _depth_and_features(seen["depth_net"], view.D, view.out_channels)
    dump = {**_stages(images, encoded, seen["view"][0]), **outputs}

    if "logits" in outputs:
        names = _class_names(classes, outputs["logits"].shape[-1], _OCC3D_CLASSES)
        voxels = {"name": "occupancy", "from": "logits", "axes": "xyzc", "reduce": "argmax"}
        answer: dict[str, Any] = {"maps": [{**voxels, "classes": names}]}
        dump["occupancy"] = outputs["logits"][0].argmax(-1).byte()
    else:
        head, class_names = network.pts_bbox_head, config.get("class_names")
        answer = {"boxes": _center_boxes(head, class_names, ["nms_rescale_factor"])}
    if getattr(network, "aux_centerness_head", None) is not None:
        warnings.warn("the panoptic step is left out: only classes are exported", stacklevel=2)

    exporter = _Exporter(network, fp16)
    entry.update(encoder=_bevdet_encoder(exporter, network, images, seen), history=history)
    entry.update(_bevdet_grid_networks(exporter, network, seen, outputs, history is not None))
    return exporter.write(folder, {**entry, **answer}, dump)


def export_flashocc(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "flashocc",
    fp16: bool = False,
    key_frame_seconds: float = 0.5,
    classes: Sequence[str] | None = None,
) -> Path:
    """Exports a model of FlashOcc. The arguments and the result are export_bevdet()'s."""
    return export_bevdet(
        model,
        config,
        inputs,
        folder,
        name=name,
        fp16=fp16,
        key_frame_seconds=key_frame_seconds,
        classes=classes,
    )


# Lift, Splat, Shoot.

_LSS_INPUTS = ("imgs", "rots", "trans", "intrins", "post_rots", "post_trans")


def export_lss(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "lss",
    fp16: bool = False,
    classes: Sequence[str] | None = None,
) -> Path:
    """Exports a LiftSplatShoot, and returns the path of models.yaml.

    `config` is its `data_aug_conf`, and `inputs` a batch from its validation loader. `classes`
    names its output channels; a single one is `vehicle` by default.
    """
    network = _inference_copy(model, ("camencode", "bevencode", "grid_conf"), "LSS")
    camera, sample = network.camencode, _first_sample(network, inputs, _LSS_INPUTS)
    entry = {
        "name": name,
        "code_base": "lss",
        "input_size": _setting(config, "final_dim"),
        "fit": "cover",
        "bottom_margin": np.mean(_setting(config, "bot_pct_lim")),
        "colour_order": "rgb",
        "stride": network.downsample,
        "depth": network.grid_conf["dbound"],
        "grid": {f"{axis}_range": network.grid_conf[f"{axis}bound"] for axis in "xyz"},
        "axes": "xy",
        "channels": camera.C,
        **_form_of_pooling(network),
    }
    _check_sample(sample[0], sample[4], entry["input_size"])
    if hasattr(camera.trunk, "set_swish"):
        camera.trunk.set_swish(memory_efficient=False)  # that one is a Python function
    with _recording(depth_net=camera.depthnet, head=network.bevencode) as seen:
        logits = network(*sample)
    images, grid = sample[0][0], seen["head_in"]
    encoded = _depth_and_features(seen["depth_net"], camera.D, camera.C)
    names = _class_names(classes, logits.shape[1], ["vehicle"])

    def encode(images: Tensor) -> dict[str, Tensor]:
        maps = camera.depthnet(camera.get_eff_depth(images))
        return _depth_and_features(maps, camera.D, camera.C)

    exporter = _Exporter(network, fp16)
    entry["encoder"] = exporter.network("encoder", encode, [images], encoded)
    entry["head"] = exporter.network(
        "head", lambda x: {"logits": network.bevencode(x)}, [grid], {"logits": logits}
    )
    entry["maps"] = [
        {
            "name": "map",
            "from": "logits",
            "axes": "cxy",
            "reduce": "threshold",
            "threshold": 0,
            "classes": names,
        }
    ]
    dump = {**_stages(images, encoded, grid), "logits": logits, "map": (logits[0] > 0).byte()}
    return exporter.write(folder, entry, dump)


# BEVFusion.

_BEVFUSION_TENSORS = (
    "img", "camera2ego", "lidar2ego", "lidar2camera", "lidar2image", "camera_intrinsics",
    "camera2lidar", "img_aug_matrix", "lidar_aug_matrix",
)  # fmt: skip
_ROTATED_NMS_FILTERS = ("score_threshold", "post_center_limit_range")


def _check_bevfusion(model: Any) -> None:
    if "depths" in inspect.signature(model.forward).parameters:
        raise ExportError("model: BEVFusion's main cannot run its own models; check out db75150")
    if "camera" not in model.encoders:
        raise ExportError("model: it has no camera encoder")
    if not set(model.encoders) <= {"camera", "lidar"}:
        raise ExportError(f"model: it has {list(model.encoders)}; only a camera and a lidar work")
    if _is_transfusion(model) and model.heads["object"].test_cfg["nms_type"] is not None:
        raise ExportError("model: a TransFusion head is exported only with nms_type: null")


def _is_transfusion(model: Any) -> bool:
    return "object" in model.heads and hasattr(model.heads["object"], "num_proposals")


def _bevfusion_sample(model: nn.Module, batch: Any) -> dict[str, Any]:
    """The arguments of its forward pass, for the batch's first sample."""
    device = next(model.parameters()).device

    def first(name: str) -> Any:
        if not isinstance(batch, Mapping) or name not in batch:
            raise ExportError(f"inputs: {name} is missing; give a batch from the test loader")
        value = batch[name]
        return (value if isinstance(value, (Tensor, list)) else value.data[0])[:1]

    sample = {name: first(name).to(device, torch.float32) for name in _BEVFUSION_TENSORS}
    _check_unaugmented("lidar_aug_matrix", sample["lidar_aug_matrix"])
    return {
        **sample,
        "points": [first("points")[0].to(device, torch.float32)],
        "metas": first("metas"),
        "gt_masks_bev": torch.zeros(1),  # a map's forward pass only hands it back
    }


def _bevfusion_geometry(view: Any, config: Any) -> dict[str, Any]:
    steps = {step["type"]: step for step in _setting(config, "data", "test", "pipeline")}
    for kind in ("ImageAug3D", "ImageNormalize"):
        if kind not in steps:
            raise ExportError(f"config: data.test.pipeline has no {kind}")
    return {
        "input_size": view.image_size,
        "resize_scale": np.mean(steps["ImageAug3D"]["resize_lim"]),
        "bottom_margin": np.mean(steps["ImageAug3D"]["bot_pct_lim"]),
        "colour_order": "rgb",
        "mean": np.multiply(steps["ImageNormalize"]["mean"], 255).round(6),
        "deviation": np.multiply(steps["ImageNormalize"]["std"], 255).round(6),
        "stride": view.image_size[0] // view.feature_size[0],
        "depth": view.dbound,
        "grid": {f"{axis}_range": getattr(view, f"{axis}bound") for axis in "xyz"},
        "axes": "xy",
        "channels": view.C,
    }


def _bevfusion_forward(model: Any, sample: Mapping[str, Any]) -> dict[str, Any]:
    """A _recording() of the model's own forward pass, which also has its `result`."""
    view = model.encoders["camera"]["vtransform"]
    forwards = [vars(kind)["forward"] for kind in type(view).__mro__ if "forward" in vars(kind)]
    if not any("metas" in str(inspect.signature(forward)) for forward in forwards):
        # The model passes `metas` last, which its camera-only view transform does not take.
        view.register_forward_pre_hook(lambda _, arguments: arguments[:-1])
    watched = {"depth_net": view.depthnet, "downsample": view.downsample, **model.heads}
    if hasattr(view, "dtransform"):
        watched["lidar_depth"] = view.dtransform
    if "lidar" in model.encoders:
        watched["fuser"] = model.fuser
    with _recording(**watched) as seen:
        seen["result"] = model(**sample)[0]
    return seen


def _from_v0(boxes: Tensor) -> Tensor:
    """Before 1.0, mmdet3d's boxes have width first, and yaw clockwise from -y."""
    x, y, z, width, length, height, yaw, *velocity = boxes.unbind(-1)
    yaw = torch.remainder(math.pi / 2 - yaw, 2 * math.pi) - math.pi
    return torch.stack([x, y, z, length, width, height, yaw, *velocity], -1)


def _bevfusion_box_rows(result: Mapping[str, Any]) -> Tensor:
    """Its data set gives a box's centre as its floor. So its heads learn the top, and the floor
    that they decode is the centre.
    """
    return _box_rows(_from_v0(result["boxes_3d"].tensor), result["scores_3d"], result["labels_3d"])


def _transfusion_outputs(head: Any, maps: Tensor) -> dict[str, Tensor]:
    """Its decoding, with a fixed shape: a proposal that it would drop gets a score of 0."""
    predictions, coder = head(maps, [{}])[0][0], head.bbox_coder
    last = {name: values[..., -head.num_proposals :] for name, values in predictions.items()}
    scores = last["heatmap"].sigmoid() * last["query_heatmap_score"]
    scores = scores.gather(1, head.query_labels[:, None])[:, 0]
    centre = [
        last["center"][:, axis] * coder.out_size_factor * coder.voxel_size[axis]
        + coder.pc_range[axis]
        for axis in (0, 1)
    ]
    sizes = last["dim"].exp().unbind(1)
    z = last["height"][:, 0] - sizes[2] / 2
    kept = scores > (coder.score_threshold or 0)
    for axis, place in enumerate([*centre, z]):
        low, high = coder.post_center_range[axis::3]
        kept = kept & (place >= float(low)) & (place <= float(high))
    velocity = last["vel"].unbind(1) if "vel" in last else ()
    boxes = torch.stack([*centre, z, *sizes, torch.atan2(*last["rot"].unbind(1)), *velocity], -1)
    return {
        "dense_heatmap": predictions["dense_heatmap"],
        "proposals": _box_rows(_from_v0(boxes), scores * kept, head.query_labels),
    }


def _bevfusion_encoder(exporter: _Exporter, camera: Any, images: Tensor, seen: Any) -> Any:
    view, inputs, keys = camera["vtransform"], [images], None
    if "lidar_depth" in seen:
        inputs.append(exporter.cast(seen["lidar_depth_in"]))
        keys = [{"name": "lidar_depth", "from": "points"}]

    def encode(images: Tensor, *lidar_depth: Tensor) -> dict[str, Tensor]:
        maps = camera["neck"](camera["backbone"](images))
        maps = maps if isinstance(maps, Tensor) else maps[0]
        if lidar_depth:
            maps = torch.cat([view.dtransform(*lidar_depth), maps], 1)
        return _depth_and_features(view.depthnet(maps), view.D, view.C)

    expected = _depth_and_features(seen["depth_net"], view.D, view.C)
    return {**exporter.network("encoder", encode, inputs, expected), "inputs": keys}


def _bevfusion_head(
    exporter: _Exporter, model: Any, in_float32: Any, seen: Any, expected: Mapping[str, Any]
) -> dict[str, Any]:
    """`in_float32` has the model's `heads` as they were before the exporter converted them."""
    inputs, keys = [seen["downsample_in"]], None
    if "fuser" in seen:
        lidar_grid = seen["fuser_in"][1]
        exporter.add_array("lidar_grid", lidar_grid)
        inputs.append(exporter.cast(lidar_grid))
        keys = [{"name": "lidar_grid", "shape": lidar_grid.shape[1:]}]

    def run_head(grid: Tensor, *lidar_grid: Tensor) -> dict[str, Tensor]:
        maps = model.encoders["camera"]["vtransform"].downsample(grid)
        if lidar_grid:
            maps = model.fuser([maps, *lidar_grid])
        maps = model.decoder["neck"](model.decoder["backbone"](maps))
        maps, outputs = maps if isinstance(maps, Tensor) else maps[0], {}
        if "map" in model.heads:
            outputs["map_scores"] = in_float32["map"](maps.float())
        if _is_transfusion(model):
            outputs.update(_transfusion_outputs(in_float32["object"], maps.float()))
        elif "object" in model.heads:
            outputs.update(_center_maps(model.heads["object"](maps, [{}])))
        return outputs

    # These two make fp32 coordinates on the host, so they suit neither fp16 nor a CUDA graph.
    uses_host = "map" in model.heads or _is_transfusion(model)
    return {
        **exporter.network("head", run_head, inputs, expected),
        "cuda_graphs": False if uses_host else None,
        "inputs": keys,
    }


def _bevfusion_maps(head: Any) -> list[dict[str, Any]]:
    grid = dict(zip(("x_range", "y_range"), head.transform.output_scope))
    mask = {"name": "map", "from": "map_scores", "axes": "cxy", "reduce": "threshold"}
    return [{**mask, "threshold": 0.5, "classes": head.classes, "grid": grid}]


def export_bevfusion(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "bevfusion",
    fp16: bool = False,
) -> Path:
    """Exports a detector or map model of BEVFusion, and returns the path of models.yaml.

    `config` is the Config that `model` was built from, and `inputs` a batch from its test loader.
    For a model with a lidar, the sample's points.npy and lidar_grid.npy are written too.
    """
    network = _inference_copy(model, ("encoders", "decoder", "heads"), "BEVFusion")
    _check_bevfusion(network)
    camera, sample = network.encoders["camera"], _bevfusion_sample(network, inputs)
    view, images = camera["vtransform"], sample["img"][0]
    entry = {"name": name, "code_base": "bevfusion", **_bevfusion_geometry(view, config)}
    _check_sample(images, sample["img_aug_matrix"], entry["input_size"])
    in_float32 = copy.deepcopy(network.heads)
    seen = _bevfusion_forward(network, sample)

    dump = _stages(
        images, _depth_and_features(seen["depth_net"], view.D, view.C), seen["downsample_in"]
    )
    outputs: dict[str, Any] = {}
    answer: dict[str, Any] = {}
    if "map" in network.heads:
        outputs["map_scores"], dump["map"] = seen["map"], (seen["map"][0] > 0.5).byte()
        answer["maps"] = _bevfusion_maps(network.heads["map"])
    if _is_transfusion(network):
        outputs.update(dense_heatmap=seen["object"][0][0]["dense_heatmap"], proposals=None)
        dump["proposals"] = _bevfusion_box_rows(seen["result"])
    elif "object" in network.heads:
        outputs.update(_center_maps(seen["object"]))
        dump["boxes"] = _bevfusion_box_rows(seen["result"])
        head, keys = network.heads["object"], ["nms_scale", *_ROTATED_NMS_FILTERS]
        boxes = _center_boxes(head, config.get("object_classes"), keys)
        answer["boxes"] = {**boxes, "convention": "v0", "z": "top"}

    exporter = _Exporter(network, fp16)
    if "lidar_depth" in seen:
        exporter.add_array("points", sample["points"][0])
    entry["encoder"] = _bevfusion_encoder(exporter, camera, images, seen)
    entry["head"] = _bevfusion_head(exporter, network, in_float32, seen, outputs)
    return exporter.write(folder, {**entry, **answer}, {**outputs, **dump})


# Megvii's BEVDepth.


def _bevdepth_scene_start(model: nn.Module, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """The first sample's images and matrices, with its key frame in place of the earlier ones."""
    whole = isinstance(batch, (list, tuple)) and len(batch) > 3 and isinstance(batch[1], Mapping)
    if not whole:
        raise ExportError("inputs: give a batch from the test loader: imgs, mats, times and metas")
    device = next(model.parameters()).device

    def first(values: Tensor) -> Tensor:
        values = values[:1].to(device, torch.float32)
        return values[:, [0] * values.shape[1]] if values.dim() > 3 else values

    matrices = {name: first(values) for name, values in batch[1].items()}
    _check_unaugmented("bda_mat", matrices["bda_mat"])
    return first(batch[0]), matrices


def _bevdepth_geometry(experiment: Mapping[str, Any]) -> dict[str, Any]:
    view, colours = _setting(experiment, "backbone_conf"), _setting(experiment, "img_conf")
    return {
        "input_size": view["final_dim"],
        "fit": "cover",
        "bottom_margin": np.mean(_setting(experiment, "ida_aug_conf", "bot_pct_lim")),
        "colour_order": "bgr" if colours["to_rgb"] else "rgb",  # its images are RGB already
        "mean": colours["img_mean"],
        "deviation": colours["img_std"],
        "stride": view["downsample_factor"],
        "depth": view["d_bound"],
        "grid": {f"{axis}_range": view[f"{axis}_bound"] for axis in "xyz"},
        "axes": "yx",
        "channels": view["output_channels"],
    }


def _bevdepth_history(experiment: Mapping[str, Any], seconds: float) -> dict[str, Any] | None:
    if _setting(experiment, "sweep_idxes"):
        raise ExportError("config: sweep_idxes must be empty; only key frames can be joined")
    keys = list(_setting(experiment, "key_idxes"))
    if keys != [keys[0] * place for place, _ in enumerate(keys, 1)]:
        raise ExportError(f"config: key_idxes is {keys}; it must go back in even steps")
    return _history(len(keys), -keys[0], seconds) if keys else None


def _bevdepth_encoder(exporter: _Exporter, view: Any, images: Tensor, seen: Any) -> dict[str, Any]:
    net = view.depth_net

    def encode(images: Tensor, calibration: Tensor) -> dict[str, Tensor]:
        """DepthNet.forward(), from where it has gathered the 27 numbers."""
        maps = net.reduce_conv(view.img_neck(view.img_backbone(images))[0])
        numbers = net.bn(calibration)
        depth = net.depth_se(maps, net.depth_mlp(numbers)[..., None, None])
        context = net.context_se(maps, net.context_mlp(numbers)[..., None, None])
        return {"depth": net.depth_conv(depth), "features": net.context_conv(context)}

    expected = _depth_and_features(seen["depth_net"], view.depth_channels, view.output_channels)
    return {
        **exporter.network("encoder", encode, [images, seen["calibration_in"]], expected),
        "inputs": [{"name": "calibration", "from": "calibration", "dtype": "fp32"}],
    }


def export_bevdepth(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "bevdepth",
    fp16: bool = False,
    key_frame_seconds: float = 0.5,
) -> Path:
    """Exports a BaseBEVDepth, and returns the path of models.yaml.

    `config` is the experiment whose `model` it is, and `inputs` a batch from its test loader.
    `key_frame_seconds` is the time between the samples that it was trained on.
    """
    network = _inference_copy(model, ("backbone", "head", "get_bboxes"), "BEVDepth")
    view, experiment = network.backbone, vars(config)
    if view.use_da or hasattr(view, "num_ranges"):
        raise ExportError("model: neither use_da nor BEVStereo can be served")
    entry = {"name": name, "code_base": "bevdepth", **_bevdepth_geometry(experiment)}
    history = _bevdepth_history(experiment, key_frame_seconds)
    boxes = _center_boxes(network.head, experiment.get("class_names"), _ROTATED_NMS_FILTERS)
    sweeps, matrices = _bevdepth_scene_start(network, inputs)
    _check_sample(sweeps, matrices["ida_mats"], entry["input_size"])

    watched = {"depth_net": view.depth_net, "calibration": view.depth_net.bn, "head": network.head}
    with _recording(**watched) as seen:
        tasks = network(sweeps, matrices)
        decoded = _box_rows(*network.get_bboxes(tasks, inputs[3][:1])[0])
    images, joined, outputs = sweeps[0, 0], seen["head_in"], _center_maps(tasks)
    encoded = _depth_and_features(seen["depth_net"], view.depth_channels, view.output_channels)
    dump = _stages(images, encoded, joined.chunk(sweeps.shape[1], 1)[0])

    exporter = _Exporter(network, fp16)
    for layer in network.head.modules():
        if fp16 and isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d)):
            # The head starts by casting its grid to fp32.
            layer.register_forward_pre_hook(lambda _, arguments: exporter.cast(arguments[0]))
    entry.update(encoder=_bevdepth_encoder(exporter, view, images, seen), history=history)
    entry["head"] = exporter.network(
        "head", lambda x: _center_maps(network.head(x)), [joined], outputs
    )
    return exporter.write(folder, {**entry, "boxes": boxes}, {**dump, **outputs, "boxes": decoded})
