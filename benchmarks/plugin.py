"""Runs a network's file through the LibTorch plug-in, in this process, as the server would."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_uint32,
    c_void_p,
)
from pathlib import Path

import torch
from torch import Tensor

from examples.local_server import BIN

# These mirror server/runtime/plugins/runtime_api.h.
_ELEMENTS = {torch.float32: 1, torch.float16: 2}
_Log = CFUNCTYPE(None, c_int32, c_char_p, c_char_p)


class _Tensor(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("element", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * 8),
        ("data", c_void_p),
    )


class _Tensors(Structure):
    _fields_ = ("items", POINTER(_Tensor)), ("count", c_int32)


class _Options(Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("path", "provider", "engine_cache")),
        ("stream", c_void_p),
        ("device", c_int32),
        ("cuda_graphs", c_int32),
        ("libraries", POINTER(c_char_p)),
        ("optimise", c_int32),
        ("log", _Log),
        ("label", c_char_p),
        ("record_ranges", c_char_p),
        ("int8_scales", POINTER(c_float)),
        ("int8_scale_count", c_int32),
    )


class _Runtime(Structure):
    _fields_ = (
        ("version", c_uint32),
        ("open", CFUNCTYPE(c_char_p, POINTER(_Options), POINTER(c_void_p))),
        ("close", c_void_p),
        ("describe_inputs", c_void_p),
        ("probe", CFUNCTYPE(c_char_p, c_void_p, _Tensors, POINTER(_Tensors))),
        ("run", CFUNCTYPE(c_char_p, c_void_p, _Tensors, _Tensors)),
    )


@_Log  # type: ignore[untyped-decorator]
def _log(_is_warning: int, label: bytes, text: bytes) -> None:
    print(f"{label.decode()}: {text.decode()}", file=sys.stderr)


def _check(error: bytes | None) -> None:
    if error:
        raise RuntimeError(error.decode())


def _borrow(tensors: list[Tensor]) -> _Tensors:
    items = [
        _Tensor(b"", _ELEMENTS[t.dtype], t.dim(), tuple(t.shape), t.data_ptr()) for t in tensors
    ]
    return _Tensors((_Tensor * len(items))(*items), len(items))


class Network:
    """On a GPU it keeps the current stream, which must not be the default one."""

    def __init__(
        self, path: Path, device: str, optimise: bool = True, scales: Sequence[float] = ()
    ) -> None:
        entry = ctypes.CDLL(str(BIN.parent / "lib/libbevserve_torch.so")).BevGetRuntime
        entry.restype = POINTER(_Runtime)
        self._runtime, self._handle = entry().contents, c_void_p()
        stream = torch.cuda.current_stream().cuda_stream if device == "cuda" else None
        where = bytes(path), device.encode(), b"", stream, 0
        int8 = b"", (c_float * len(scales))(*scales), len(scales)
        options = _Options(*where, 1, (c_char_p * 1)(), optimise, _log, path.stem.encode(), *int8)
        _check(self._runtime.open(options, self._handle))

    def bind(self, batch: Tensor) -> Callable[[], list[Tensor]]:
        """Each batch size may be bound once, to a tensor that the caller keeps."""
        described = _Tensors()
        _check(self._runtime.probe(self._handle, _borrow([batch]), described))
        dtypes = {element: dtype for dtype, element in _ELEMENTS.items()}
        outputs = [
            batch.new_zeros(item.shape[: item.rank], dtype=dtypes[item.element])
            for item in described.items[: described.count]
        ]
        buffers = _borrow([batch]), _borrow(outputs)

        def run() -> list[Tensor]:
            _check(self._runtime.run(self._handle, *buffers))
            return outputs

        return run
