"""What no graph holds: the metres, and how boxes are decoded. From a preset or a configuration."""

import runpy
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

from bevserve.errors import InputError, unknown
from bevserve.export._entry import bevdet_geometry, center_boxes, plain, setting

Keys = dict[str, Any]


@dataclass(frozen=True)
class Metres:
    flag: str  # that gave them
    keys: Keys  # for the entry
    geometry: Keys  # what those keys come to
    config: Keys | None = None


def _merged(base: Mapping[str, Any], own: Mapping[str, Any]) -> Keys:
    """As mmcv merges configurations, and the server presets."""
    merged = dict(base)
    for key, value in own.items():
        merges = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if merges and not value.get("_delete_") else value
    return merged


def from_preset(name: str) -> Metres:
    text = resources.files("bevserve").joinpath("presets.yaml").read_text(encoding="utf-8")
    presets: dict[str, Keys] = {}
    for entry in yaml.safe_load(text)["models"]:
        presets[entry["name"]] = _merged(presets.get(entry.get("preset"), {}), entry)
    if name not in presets:
        raise unknown("preset", name, presets)
    return Metres(f"--preset {name}", {"preset": name}, presets[name])


def _read_config(path: Path) -> Keys:
    """A `_base_` that is not there is passed over: it usually describes only the data set."""
    try:
        own = runpy.run_path(str(path))
    except OSError:
        raise
    except Exception as error:
        raise InputError(
            f"{path}: it does not run as plain Python ({type(error).__name__}: {error}); give the "
            "whole configuration that training saved in its work folder"
        ) from None
    bases = own.get("_base_", ())
    merged: Keys = {}
    for base in (path.parent / name for name in ([bases] if isinstance(bases, str) else bases)):
        merged = _merged(merged, _read_config(base) if base.is_file() else {})
    return _merged(merged, {key: value for key, value in own.items() if not key.startswith("_")})


def from_config(path: Path) -> Metres:
    config = _read_config(path)
    view = setting(config, "model", "img_view_transformer")
    grid_config, is_log = setting(view, "grid_config"), view.get("sid", False)
    keys = bevdet_geometry(setting(config, "data_config"), grid_config, is_log)
    keys = plain({**keys, "stride": view.get("downsample", 16)})
    return Metres(f"--config {path}", keys, keys, config)


def boxes_in_config(config: Keys) -> Keys:
    keys = setting(config, "model", "pts_bbox_head")
    coder = {"max_num": 100, "score_threshold": None, **setting(keys, "bbox_coder")}
    head = SimpleNamespace(
        class_names=[setting(task, "class_names") for task in setting(keys, "tasks")],
        test_cfg=setting(config, "model", "test_cfg", "pts"),
        norm_bbox=keys.get("norm_bbox", True),
        bbox_coder=SimpleNamespace(
            **{key: setting(coder, key) for key in ("pc_range", "voxel_size", "out_size_factor")},
            **{key: coder.get(key) for key in ("max_num", "score_threshold", "post_center_range")},
        ),
    )
    return center_boxes(head, config.get("class_names"), ["nms_rescale_factor"])
