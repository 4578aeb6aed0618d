"""Memory that a server on this host reads and writes too, with no copy on the CPU."""

import mmap
import os
import select
import socket
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from bevserve._arrays import Array, bytes_of
from bevserve._gpu_region import GpuArray, GpuRegion
from bevserve._wire import Buffer
from bevserve.errors import InputError, ServerError, printable

_ALIGNMENT = 256  # of the arrays that a region gives out
_RANGE_ALIGNMENT = 16  # the server refuses a range that starts elsewhere


class _Region(mmap.mmap):
    """Arrays keep it alive, and it keeps the connection that the server's region lasts for."""

    name: str
    address: int
    connection: int  # a file descriptor
    abandoned: "set[Range]"  # the reply_to of each frame whose call ended before its answer


_REGIONS: "weakref.WeakValueDictionary[str, _Region | GpuRegion]" = weakref.WeakValueDictionary()
R = TypeVar("R", _Region, GpuRegion)


def _address_of(data: Buffer | mmap.mmap) -> int:
    return int(np.frombuffer(data, np.uint8).__array_interface__["data"][0])


def _open_region(path: str, request: str, map_file: Callable[[int], R]) -> R:
    if not path:
        raise InputError("the server has no --shared-memory-socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        try:
            connection.connect(path)
            connection.send(request.encode())
            text, files, _, _ = socket.recv_fds(connection, 512, 1)
        except OSError as error:
            raise InputError(f"is the server on this host? {printable(path)}: {error}") from None
        if not files:
            raise InputError(f"the server gave no shared memory: {printable(text.decode())}")
        try:
            region = map_file(files[0])
        finally:
            os.close(files[0])
        region.connection = connection.detach()
        weakref.finalize(region, os.close, region.connection)
    region.name, region.abandoned = text.decode(), set()
    return region


class _Room:
    """Gives out a region's bytes from its start."""

    def __init__(self, size: int) -> None:
        self._size, self._used = size, 0

    def take(self, shape: int | Sequence[int], dtype: DTypeLike) -> int:
        offset, free = self._used, max(self._size - self._used, 0)
        if (size := int(np.prod(shape)) * np.dtype(dtype).itemsize) > free:
            raise InputError(f"the array takes {size} bytes, and the region has {free} left")
        self._used += -(-size // _ALIGNMENT) * _ALIGNMENT
        return offset


class SharedMemory:
    """A region, from Client.shared_memory(). It is given back once it and its arrays are gone.

    Its arrays are sent by reference, as a frame's inputs or its `reply_to`. Leave them alone until
    the frame is answered. After a call that timed out, the server may still write its reply.
    """

    def __init__(self, path: str, size: int) -> None:
        self._region = _open_region(path, str(size), lambda file: _Region(file, size))
        self._region.address = _address_of(self._region)
        _REGIONS[self._region.name] = self._region
        self._room = _Room(size)

    def array(self, shape: int | Sequence[int], dtype: DTypeLike = np.uint8) -> Array:
        """The next free part of the region. Make each array once, and fill it for each frame."""
        offset = self._room.take(shape, dtype)
        return np.frombuffer(self._region, dtype, int(np.prod(shape)), offset).reshape(shape)


class GpuMemory:
    """As SharedMemory, on the GPU that the server and this process both use.

    Before a frame is sent, the client waits for `stream`, a cudaStream_t, or by default for all of
    its streams. So whatever they write to its inputs, or read from its `reply_to`, comes first.
    """

    def __init__(self, path: str, size: int, stream: int | None = None) -> None:
        self._region = _open_region(path, f"gpu {size}", lambda file: GpuRegion(file, size, stream))
        _REGIONS[self._region.name] = self._region
        self._room = _Room(size)

    def array(self, shape: int | Sequence[int], dtype: DTypeLike = np.uint8) -> GpuArray:
        extents = tuple(map(int, np.atleast_1d(shape)))
        return GpuArray(self._region, self._room.take(shape, dtype), extents, dtype)


class Range(NamedTuple):
    """The fields of a SharedRange message."""

    region: str
    offset: int
    size: int

    def overlaps(self, other: "Range | None") -> bool:
        return (
            other is not None
            and self.region == other.region
            and self.offset < other.offset + other.size
            and other.offset < self.offset + self.size
        )


def _range_of(data: Buffer) -> Range | None:
    for reference in _REGIONS.valuerefs():
        region = reference()
        if region is not None and 0 <= (offset := _address_of(data) - region.address) < len(region):
            return Range(region.name, offset, len(data))
    return None


def find_on_gpu(value: Any) -> GpuArray | None:
    """For a GpuArray, or a PyTorch or CuPy view of one."""
    if isinstance(value, GpuArray):
        return value
    regions = [r for ref in _REGIONS.valuerefs() if isinstance(r := ref(), GpuRegion)]
    if regions and hasattr(value, "detach"):
        value = value.detach()
    view = getattr(value, "__cuda_array_interface__", None) if regions else None
    for region in regions:
        if view and 0 <= (offset := view["data"][0] - region.address) < len(region):
            if view.get("strides"):
                raise InputError("an array in the server's GPU memory must be contiguous")
            return GpuArray(region, offset, tuple(view["shape"]), view["typestr"])
    return None


def gpu_range(array: GpuArray) -> Range:
    return Range(array.region.name, array.offset, array.nbytes)


def await_gpu_work(regions: Iterable[str]) -> None:
    """Call it just before sending a frame that uses these regions."""
    for name in regions:
        if isinstance(region := _REGIONS.get(name), GpuRegion):
            region.mapping.synchronise(region.stream)


def input_range(data: Buffer, taken: Sequence[Range]) -> Range | None:
    """None if the bytes must be copied. `taken` are the ranges that their frame has already."""
    found = _range_of(data)
    if found is None or not found.size or found.offset % _RANGE_ALIGNMENT:
        return None
    return None if any(map(found.overlaps, taken)) else found


def reply_range(array: Any) -> Range:
    """The part of `array` that starts at its first aligned byte."""
    found = None
    if on_gpu := find_on_gpu(array):
        found = gpu_range(on_gpu)
    elif isinstance(array, np.ndarray) and array.flags.c_contiguous:
        found = _range_of(bytes_of(array))
    if found is None:
        raise InputError("reply_to: give a contiguous array from SharedMemory.array()")
    skipped = min(-found.offset % _RANGE_ALIGNMENT, found.size)
    return Range(found.region, found.offset + skipped, found.size - skipped)


def mark_abandoned(reply_to: Range | None) -> None:
    """A frame's call ended without its answer. The server may go on with it for a while."""
    if reply_to and (region := _REGIONS.get(reply_to.region)):
        region.abandoned.add(reply_to)


def clear_abandoned(reply_to: Range | None) -> None:
    """A frame succeeded with this range, so no earlier frame that overlaps it is left."""
    if reply_to and (region := _REGIONS.get(reply_to.region)):
        region.abandoned -= {old for old in region.abandoned.copy() if reply_to.overlaps(old)}


def may_be_held(reply_to: Range | None) -> bool:
    """Whether the server may still be working on an abandoned frame that overlaps this range."""
    if not reply_to or not (region := _REGIONS.get(reply_to.region)):
        return False
    # The connection becomes readable only when the server has gone, and the region with it.
    poller = select.poll()
    poller.register(region.connection, select.POLLIN)
    return any(map(reply_to.overlaps, region.abandoned.copy())) and not poller.poll(0)


@contextmanager
def tracking_abandonment(reply_to: Range | None) -> Iterator[None]:
    """Goes round a call of one frame. A ServerError is the frame's answer."""
    try:
        yield
    except ServerError:
        raise
    except BaseException:
        mark_abandoned(reply_to)
        raise
    clear_abandoned(reply_to)


def array_at(shared: Any, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """A view of what a SharedRange message points to: a NumPy array, or a GpuArray."""
    if (region := _REGIONS.get(shared.region)) is None:
        raise InputError("the reply went to shared memory that has been given back since")
    if isinstance(region, GpuRegion):
        return GpuArray(region, shared.offset, shape, dtype)
    data = memoryview(region)[shared.offset : shared.offset + shared.size]
    return np.frombuffer(data, dtype).reshape(shape)
