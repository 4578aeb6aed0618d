"""A server's GPU memory as it is mapped here, and arrays in it."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bevserve import _cuda
from bevserve._arrays import Array

_DLPACK_HOST = 1, 0
_DLPACK_CUDA = 2
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class GpuRegion:
    """Arrays keep it alive. Its fields are those of a region on the host, and two more."""

    name: str
    connection: int
    abandoned: set[Any]

    def __init__(self, descriptor: int, size: int, stream: int | None) -> None:
        self.mapping, self.stream = _cuda.Mapping(descriptor, size), stream
        self.address, self._size = self.mapping.address, size
        # At an exit the driver may have shut down already.
        weakref.finalize(self, self.mapping.close).atexit = False  # type: ignore[misc]

    def __len__(self) -> int:
        return self._size


class GpuArray:
    """A contiguous array in GPU memory. Give it to `torch.from_dlpack`, or to CuPy's or JAX's."""

    def __init__(self, region: GpuRegion, offset: int, shape: tuple[int, ...], dtype: DTypeLike):
        self.region, self.offset, self.shape, self.dtype = region, offset, shape, np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = self.region.address + self.offset, False
        return {"version": 3, "data": data, "shape": self.shape, "typestr": self.dtype.str}

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.region.mapping.device

    def __dlpack__(
        self, *, copy: bool | None = None, dl_device: tuple[int, int] | None = None, **_: object
    ) -> object:
        """The server has finished with an answered frame's arrays, so there is nothing to await."""
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or tuple(dl_device) != _DLPACK_HOST:
                raise BufferError(
                    "the array is on the server's GPU, and can be copied only to the host"
                )
            return np.asarray(self).__dlpack__()
        # NumPy makes the capsule, and sees to its lifetime, without touching the data. Only the
        # device, which follows the data's address in a DLTensor, is then wrong.
        capsule = np.asarray(_AsIfOnHost(self, bool(copy))).__dlpack__()
        device = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)
        device[0], device[1] = self.__dlpack_device__()
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A copy on the host."""
        if copy is False:
            raise ValueError("the array is on the GPU, so NumPy can have only a copy")
        mapping = self.region.mapping
        mapping.synchronise(self.region.stream)
        data = mapping.download(self.region.address + self.offset, self.nbytes)
        return np.asarray(np.frombuffer(data, self.dtype).reshape(self.shape), dtype)


class _AsIfOnHost:
    """Keeps the array's memory, or a copy's, for as long as it lasts."""

    def __init__(self, array: GpuArray, copy: bool) -> None:
        self._array, self.__array_interface__ = array, array.__cuda_array_interface__
        if copy:
            mapping = array.region.mapping
            mapping.synchronise(array.region.stream)
            address = mapping.duplicate(array.region.address + array.offset, array.nbytes)
            self.__array_interface__["data"] = address, False
            weakref.finalize(self, mapping.free, address).atexit = False  # type: ignore[misc]
