"""The client for asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from bevserve import _calls
from bevserve._backlog import Backlog
from bevserve._base_client import BaseClient
from bevserve._connection import Connection, Headers
from bevserve.diagnosis import Finding, check_request, read_findings
from bevserve.errors import ServerError
from bevserve.frame import EncodedFrame, Frame
from bevserve.images import ImageLike
from bevserve.model import (
    Limits,
    Model,
    find_model,
    read_limits,
    read_models,
    read_shared_memory_socket,
    read_video_codecs,
)
from bevserve.result import Result
from bevserve.rig import RigLike
from bevserve.shared import GpuMemory, SharedMemory, tracking_abandonment
from bevserve.video import VideoCodec

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")


class AsyncClient(BaseClient):
    """As Client, for one event loop. Files given by path are read on that loop."""

    _api = grpc.aio

    async def infer(
        self,
        model: str,
        rig: RigLike,
        images: Mapping[str, ImageLike] | Sequence[ImageLike] | None = None,
        **options: Unpack[_calls.InferOptions],
    ) -> Result:
        fields, outputs = _calls.split_options(options)
        return await self._infer(model, Frame(rig, images, **fields), outputs)

    async def infer_frame(
        self, model: str, frame: Frame, **options: Unpack[_calls.OutputOptions]
    ) -> Result:
        _calls.check_names(options)
        return await self._infer(model, frame, options)

    async def models(self) -> dict[str, Model]:
        return await self._call("list_models", _calls.Request(), read_models)

    async def model(self, name: str) -> Model:
        return find_model(await self.models(), name)

    async def limits(self) -> Limits:
        return await self._call("list_models", _calls.Request(), read_limits)

    async def video_codecs(self) -> tuple[VideoCodec, ...]:
        return await self._call("list_models", _calls.Request(), read_video_codecs)

    async def check_rig(self, rig: RigLike) -> list[Finding]:
        return await self._call("check_rig", check_request(rig), read_findings)

    async def shared_memory(self, size: int) -> SharedMemory:
        return SharedMemory(
            await self._call("list_models", _calls.Request(), read_shared_memory_socket), size
        )

    async def gpu_memory(self, size: int, stream: int | None = None) -> GpuMemory:
        path = await self._call("list_models", _calls.Request(), read_shared_memory_socket)
        return GpuMemory(path, size, stream)

    def stream(
        self,
        model: str,
        frames: AsyncIterable[Frame | EncodedFrame] | Iterable[Frame | EncodedFrame],
        *,
        live: bool = False,
        window: int = 8,
        **options: Unpack[_calls.OutputOptions],
    ) -> AsyncGenerator[Result, None]:
        _calls.check_names(options)
        settings = _calls.stream_settings(model, live, options)
        backlog = self._new_backlog(window, live)
        requests = (_calls.stream_request(frame, options) async for frame in _each(frames))
        return _Stream(self._connection, settings, backlog, self._trace_headers()).results(requests)

    async def close(self) -> None:
        for channel in self._connection.detach_channels():
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _infer(self, model: str, frame: Frame, options: _calls.OutputOptions) -> Result:
        request = _calls.infer_request(model, frame, options)
        return await self._call("infer", request, _calls.infer_result)

    async def _call(self, name: str, request: _calls.Request, read: Callable[[bytes], T]) -> T:
        retries = self._new_retries()
        while True:
            method = getattr(self._connection.methods(), name)
            try:
                metadata = self._connection.metadata() + request.headers + self._trace_headers()
                with tracking_abandonment(request.reply_to):
                    reply = await method(
                        request.when_ready(), timeout=retries.seconds_left, metadata=metadata
                    )
                    return read(reply)
            except (grpc.RpcError, ServerError) as error:
                await asyncio.sleep(retries.pause_after(error, request.reply_to))


async def _each(
    frames: AsyncIterable[Frame | EncodedFrame] | Iterable[Frame | EncodedFrame],
) -> AsyncIterator[Frame | EncodedFrame]:
    if isinstance(frames, AsyncIterable):
        async for frame in frames:
            yield frame
    else:
        for frame in frames:
            yield frame


class _Stream:
    """One task fills the backlog, another sends from it, and the caller's reads."""

    def __init__(
        self, connection: Connection, settings: bytes, backlog: Backlog, trace: Headers
    ) -> None:
        self._trace = trace
        self._connection, self._settings, self._backlog = connection, settings, backlog
        self._sendable, self._answered = asyncio.Event(), asyncio.Event()

    async def _fill(self, requests: AsyncIterator[_calls.Request]) -> None:
        try:
            async for request in requests:
                self._backlog.add(request)
                self._sendable.set()
                if rest := self._backlog.rest_seconds():
                    await asyncio.sleep(rest)
                while not self._backlog.has_room():
                    self._answered.clear()
                    await self._answered.wait()
        except Exception as error:
            self._backlog.failure = error
        self._backlog.closed = True
        self._sendable.set()

    async def _requests(self, call: int) -> AsyncIterator[bytes]:
        request: bytes | None = self._settings
        while request is not None:
            yield request
            while not self._backlog.can_take(call):
                self._sendable.clear()
                await self._sendable.wait()
            request = self._backlog.take(call)

    async def _unmasked(self, ending: Any) -> Any:
        """When a write meets a call that has just ended, grpc.aio gives INTERNAL for its status.

        In our API that code belongs to frames, not calls. A stream with no frames finds out
        whether the server refuses it, or the call only broke.
        """
        if not isinstance(ending, grpc.RpcError) or ending.code() != grpc.StatusCode.INTERNAL:
            return ending
        method = self._connection.methods().empty_stream
        try:
            await method(self._settings, metadata=self._connection.metadata()).read()
        except grpc.RpcError as error:
            return error
        return ServerError(grpc.StatusCode.UNAVAILABLE, f"the stream broke: {ending.details()}")

    async def results(
        self, requests: AsyncIterator[_calls.Request]
    ) -> AsyncGenerator[Result, None]:
        backlog, connection = self._backlog, self._connection
        filler = asyncio.create_task(self._fill(requests))
        try:
            while not backlog.done:
                method, ending = connection.methods().stream, None
                call: Any = method(
                    self._requests(backlog.call), metadata=connection.metadata() + self._trace
                )
                try:
                    async for reply in call:
                        if (result := backlog.answer(reply)) is None:
                            continue
                        self._answered.set()
                        self._sendable.set()
                        yield result
                        backlog.release_result()
                        self._sendable.set()
                except (grpc.RpcError, ServerError) as error:
                    ending = error
                finally:
                    call.cancel()
                pause = backlog.end_call(await self._unmasked(ending))
                self._sendable.set()
                self._answered.set()  # a live stream has dropped frames, which may make room
                await asyncio.sleep(pause)
        finally:
            backlog.abandon()
            self._sendable.set()
            filler.cancel()
        if backlog.failure:
            raise backlog.failure
