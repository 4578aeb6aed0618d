"""FlashOcc, which is built on BEVDet and shares its exporter."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Sequence

from torch import nn

from ._bevdet import export_bevdet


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
