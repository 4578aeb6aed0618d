"""An unpickler that admits only arrays and containers. A plain one runs what the file tells it."""

import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bevserve.errors import InputError


class _DType:
    """Stands in for numpy.dtype, whose own state could make an array's bytes into pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufcSUO":
            raise InputError(f"it holds an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        version, shape, kind, fortran, data = state
        if kind.dtype.hasobject and len(data) != np.prod(shape, dtype=object):
            raise InputError("an array's length is not that of its shape")
        super().__setstate__((version, shape, kind.dtype, fortran, data))


def _from_buffer(data: bytes, kind: _DType, shape: Any, order: Any, axes: Any = None) -> Any:
    values = np.frombuffer(data, kind.dtype)
    return values.reshape(shape).transpose(axes) if axes else values.reshape(shape, order=order)


def _latin1(text: str = "", _encoding: str = "") -> bytes:
    return text.encode("latin1")


_ADMITTED: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _DType,
    "numpy.ndarray": lambda: None,  # only ever named, as the first argument of the next
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy.core.multiarray.scalar": lambda kind, data: (
        np.frombuffer(data, kind.dtype)[0] if data else kind.dtype.type()
    ),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    # Protocol 2 writes bytes so.
    "builtins.bytes": _latin1,
    "_codecs.encode": _latin1,
}


class _Maker:
    """A file can set attributes of whatever it names. This has none to set."""

    __slots__ = ("_make",)

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def __call__(self, *arguments: Any) -> Any:
        return self._make(*arguments)

    def __setstate__(self, _state: object) -> None:
        raise InputError("it tries to change a class")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if make := _ADMITTED.get(f"{module}.{name}"):
            return _Maker(make)
        raise InputError(f"it calls {f'{module}.{name}'!r}; only arrays and containers are read")


def load(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _Unpickler(file).load()
        except InputError:
            raise
        except Exception:  # a damaged pickle can raise nearly anything
            raise InputError(
                "it is not a whole pickle; is it cut short, or another kind?"
            ) from None
