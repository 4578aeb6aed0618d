"""The few calls of the CUDA driver that mapping a server's GPU memory takes."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from bevserve.errors import InputError

_POSIX_FILE_DESCRIPTOR, _READ_AND_WRITE = 1, 3


class _Location(ctypes.Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class _AllocationProp(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location", _Location),
        ("rest", c_uint64 * 2),
    )


class _AccessDesc(ctypes.Structure):
    _fields_ = (("location", _Location), ("flags", c_int))


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if code := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p(b"an unknown error")
        _driver().cuGetErrorString(code, byref(text))
        cause = (text.value or b"an unknown error").decode()
        raise InputError(f"can this process use the server's GPU? {name}: {cause}")


class Mapping:
    """An exported allocation, in the primary context of its GPU, which PyTorch and CuPy use too."""

    def __init__(self, descriptor: int, size: int) -> None:
        handle, kind, page = c_uint64(), _AllocationProp(), c_size_t()
        self._context, address, zero = c_void_p(), c_uint64(), c_uint64()
        _call("cuInit", 0)
        _call(
            "cuMemImportFromShareableHandle",
            byref(handle),
            c_void_p(descriptor),
            _POSIX_FILE_DESCRIPTOR,
        )
        try:
            _call("cuMemGetAllocationPropertiesFromHandle", byref(kind), handle)
            _call("cuMemGetAllocationGranularity", byref(page), byref(kind), 0)
            self.device: int = kind.location.id
            self._size = c_size_t(-(-size // page.value) * page.value)
            _call("cuDevicePrimaryCtxRetain", byref(self._context), self.device)
            with self._current():
                _call("cuMemAddressReserve", byref(address), self._size, zero, zero, zero)
                _call("cuMemMap", address, self._size, zero, handle, zero)
                access = _AccessDesc(kind.location, _READ_AND_WRITE)
                _call("cuMemSetAccess", address, self._size, byref(access), c_size_t(1))
        finally:
            _call("cuMemRelease", handle)  # the mapping holds it from now on
        self.address: int = address.value

    @contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", None)

    def synchronise(self, stream: int | None) -> None:
        """With None, it waits for all of this process's streams."""
        with self._current():
            if stream is None:
                _call("cuCtxSynchronize")
            else:
                _call("cuStreamSynchronize", c_void_p(stream))

    def download(self, address: int, size: int) -> bytearray:
        data = bytearray(size)
        with self._current():
            buffer = (ctypes.c_char * size).from_buffer(data)
            _call("cuMemcpyDtoH_v2", buffer, c_uint64(address), c_size_t(size))
        return data

    def duplicate(self, address: int, size: int) -> int:
        """The address of a finished copy in new memory, which the caller must free()."""
        copy = c_uint64()
        with self._current():
            _call("cuMemAlloc_v2", byref(copy), c_size_t(max(size, 1)))
            _call("cuMemcpyDtoD_v2", copy, c_uint64(address), c_size_t(size))
            _call("cuStreamSynchronize", None)  # a copy within the device does not wait by itself
        return copy.value

    def free(self, address: int) -> None:
        self.synchronise(None)  # kernels may still be using it
        with self._current():
            _call("cuMemFree_v2", c_uint64(address))

    def close(self) -> None:
        self.synchronise(None)  # kernels may still be using it
        with self._current():
            _call("cuMemUnmap", c_uint64(self.address), self._size)
            _call("cuMemAddressFree", c_uint64(self.address), self._size)
