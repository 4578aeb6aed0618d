"""Exports a trained model for bevserve: its networks, models.yaml, and a dump to compare with.

This folder runs in the training environment, and may be copied there on its own, under any name.
So its imports are relative, and take nothing else from bevserve. It needs Python 3.8, PyTorch 1.10,
NumPy and PyYAML, or anything later.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import ExportError

if TYPE_CHECKING:
    from ._bevdepth import export_bevdepth
    from ._bevdet import export_bevdet
    from ._bevfusion import export_bevfusion
    from ._flashocc import export_flashocc
    from ._inputs import Input
    from ._lss import export_lss
    from ._model import export_model

__all__ = [
    "ExportError",
    "Input",
    "export_bevdepth",
    "export_bevdet",
    "export_bevfusion",
    "export_flashocc",
    "export_lss",
    "export_model",
]


def __getattr__(name: str) -> object:
    """Imports PyTorch only when asked, since `bevtools split` reads settings here without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "._inputs" if name == "Input" else name.replace("export", ".")
    return getattr(import_module(module, __name__), name)
