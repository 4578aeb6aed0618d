"""Maps a server's GPU memory, through NVIDIA's bindings of the CUDA driver."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bevserve.errors import InputError


class Mapping:
    """An exported allocation, in the primary context of its GPU, which PyTorch and CuPy use too."""

    def __init__(self, descriptor: int, size: int) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise InputError("GPU memory needs cuda-bindings; install bevserve[gpu]") from error
        self._driver = driver
        self._call("cuInit", 0)
        as_descriptor = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        handle = self._call("cuMemImportFromShareableHandle", descriptor, as_descriptor)
        try:
            kind = self._call("cuMemGetAllocationPropertiesFromHandle", handle)
            least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
            page = self._call("cuMemGetAllocationGranularity", kind, least)
            self.device: int = kind.location.id
            self._size = -(-size // page) * page
            self._context = self._call("cuDevicePrimaryCtxRetain", self.device)
            access = driver.CUmemAccessDesc()
            access.location = kind.location
            access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            with self._current():
                self.address = int(self._call("cuMemAddressReserve", self._size, 0, 0, 0))
                self._call("cuMemMap", self.address, self._size, 0, handle, 0)
                self._call("cuMemSetAccess", self.address, self._size, [access], 1)
        finally:
            self._call("cuMemRelease", handle)  # the mapping holds it from now on

    def _call(self, name: str, *arguments: object) -> Any:
        """Returns the function's result, if it has one beside its status."""
        status, *results = getattr(self._driver, name)(*arguments)
        if status:
            raise InputError(f"can this process use the server's GPU? {name}: {status.name}")
        return results[0] if results else None

    @contextmanager
    def _current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent")

    def synchronise(self, stream: int | None) -> None:
        """With None, it waits for all of this process's streams."""
        with self._current():
            if stream is None:
                self._call("cuCtxSynchronize")
            else:
                self._call("cuStreamSynchronize", stream)

    def download(self, address: int, size: int) -> bytearray:
        data = bytearray(size)
        with self._current():
            self._call("cuMemcpyDtoH", data, address, size)
        return data

    def duplicate(self, address: int, size: int) -> int:
        """The address of a finished copy in new memory, which the caller must free()."""
        with self._current():
            copy = int(self._call("cuMemAlloc", max(size, 1)))
            self._call("cuMemcpyDtoD", copy, address, size)
            self._call("cuStreamSynchronize", 0)  # a copy within the device does not wait by itself
        return copy

    def free(self, address: int) -> None:
        self.synchronise(None)  # kernels may still be using it
        with self._current():
            self._call("cuMemFree", address)

    def close(self) -> None:
        self.synchronise(None)  # kernels may still be using it
        with self._current():
            self._call("cuMemUnmap", self.address, self._size)
            self._call("cuMemAddressFree", self.address, self._size)
