"""Reads a code base's settings into the keys of an entry of models.yaml, without PyTorch."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
import yaml

from ._errors import ExportError

ROTATED_NMS_FILTERS = ("score_threshold", "post_center_limit_range")


def setting(config: Any, *path: str) -> Any:
    """Looks up nested keys in a dict or in mmcv's Config."""
    for key in path:
        config = config.get(key) if hasattr(config, "get") else None
        if config is None:
            raise ExportError(f"config: {'.'.join(path)} is missing")
    return config


def form_of_pooling(module: Any) -> dict[str, Any]:
    """For a module that bevserve_torch.swap_in has changed, the settings that it pools with."""
    return dict(module.bev_pool.settings()) if hasattr(module, "bev_pool") else {}


def history_keys(frames: int, step: int, key_frame_seconds: float) -> dict[str, Any]:
    """What every temporal model's `history` has. `step` is in key frames."""
    if not key_frame_seconds > 0:
        raise ExportError(f"key_frame_seconds: got {key_frame_seconds}; it must be positive")
    return {
        "frames": frames,
        "spacing_seconds": step * key_frame_seconds,
        "key_frame_step": step if step > 1 else None,
        "missing": "current",
    }


def class_names_for(
    given: Sequence[str] | None, count: int, usual: Sequence[str]
) -> list[str] | None:
    if given is not None and len(given) != count:
        raise ExportError(f"classes: got {len(given)} names, but the model has {count} classes")
    names = usual if given is None else given
    return list(names) if len(names) == count else None


def center_boxes(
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


def bevdet_geometry(data_config: Any, grid_config: Any, sid: bool) -> dict[str, Any]:
    input_size = setting(data_config, "input_size")
    extra_scale = data_config.get("resize_test", 0)
    scale = None
    if extra_scale:
        scale = input_size[1] / setting(data_config, "src_size")[1] + extra_scale
    return {
        "input_size": input_size,
        "fit": "width",
        "resize_scale": scale,
        "bottom_margin": np.mean(setting(data_config, "crop_h")),
        "depth": setting(grid_config, "depth"),
        "depth_spacing": "log" if sid else "linear",
        "grid": {f"{axis}_range": setting(grid_config, axis) for axis in "xyz"},
        "axes": "yx",
    }


def bevdet_step(config: Any, frames: int) -> int:
    """The key frames between a BEVDet's `frames` earlier ones."""
    first, _, step = ids = setting(config, "multi_adj_frame_id_cfg")
    if first != step or len(range(*ids)) != frames:
        raise ExportError(
            f"config: multi_adj_frame_id_cfg is {tuple(ids)}; it must give the model's "
            f"{frames} earlier frames, evenly spaced from the current one"
        )
    return int(step)


def plain(value: Any) -> Any:
    """`value` in the built-in types that YAML has, and without the keys that are None."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def step_count(bounds: Any, key: str) -> int:
    if np.shape(bounds) != (3,) or not bounds[2] > 0:
        raise ExportError(f"{key} is {bounds}; give [low, high, step]")
    return int(np.ceil(round((bounds[1] - bounds[0]) / bounds[2], 4)))


def to_yaml(entry: Mapping[str, Any]) -> str:
    """A models.yaml with that one model."""
    return str(yaml.safe_dump({"models": [plain(entry)]}, sort_keys=False, default_flow_style=None))
