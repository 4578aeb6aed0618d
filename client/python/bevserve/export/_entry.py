"""Reads a code base's settings into the keys of an entry of models.yaml."""

from __future__ import annotations

from typing import Any, Sequence

from ._errors import ExportError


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
