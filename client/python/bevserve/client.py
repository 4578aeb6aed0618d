"""The blocking client."""

from __future__ import annotations

import atexit
import contextlib
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import grpc

from bevserve import _calls, _fork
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


class Client(BaseClient):
    """A connection to each address of `target`, which calls take in turn. Thread-safe.

    `target` is HOST:PORT or any gRPC target name; the default is $BEVSERVE_SERVER, or this machine.
    `timeout` is in seconds, for each call with all its retries; a stream has no deadline. `retries`
    is how many more times to try while no server can be reached, or one is busy or stopping.
    `token_file` is read for each call. `trace_context` adds headers to a dict as each call or
    stream begins: give `opentelemetry.propagate.inject`. A token goes to another host only with
    `tls`, or with `cleartext_token`.
    """

    _api = grpc

    def infer(
        self,
        model: str,
        rig: RigLike,
        images: Mapping[str, ImageLike] | Sequence[ImageLike] | None = None,
        **options: Unpack[_calls.InferOptions],
    ) -> Result:
        """Takes Frame's fields, and those of OutputOptions."""
        fields, outputs = _calls.split_options(options)
        return self._infer(model, Frame(rig, images, **fields), outputs)

    def infer_frame(
        self, model: str, frame: Frame, **options: Unpack[_calls.OutputOptions]
    ) -> Result:
        _calls.check_names(options)
        return self._infer(model, frame, options)

    def models(self) -> dict[str, Model]:
        return self._call("list_models", _calls.Request(), read_models)

    def model(self, name: str) -> Model:
        return find_model(self.models(), name)

    def limits(self) -> Limits:
        return self._call("list_models", _calls.Request(), read_limits)

    def video_codecs(self) -> tuple[VideoCodec, ...]:
        """Those that the server has a decoder for."""
        return self._call("list_models", _calls.Request(), read_video_codecs)

    def check_rig(self, rig: RigLike) -> list[Finding]:
        """What looks wrong in a calibration, from its numbers alone."""
        return self._call("check_rig", check_request(rig), read_findings)

    def shared_memory(self, size: int) -> SharedMemory:
        """A region of `size` bytes, for a target that is one server on this host."""
        return SharedMemory(
            self._call("list_models", _calls.Request(), read_shared_memory_socket), size
        )

    def gpu_memory(self, size: int, stream: int | None = None) -> GpuMemory:
        """The same, on the GPU. Frames that use it wait for `stream`, or by default for all."""
        path = self._call("list_models", _calls.Request(), read_shared_memory_socket)
        return GpuMemory(path, size, stream)

    def stream(
        self,
        model: str,
        frames: Iterable[Frame | EncodedFrame],
        *,
        live: bool = False,
        window: int = 8,
        **options: Unpack[_calls.OutputOptions],
    ) -> Generator[Result, None, None]:
        """Gives each frame's result once, in order, with up to `window` frames under way.

        Another thread draws from `frames`. A frame that fails, or that a `live` stream drops for a
        newer one, has `error` set. If the server goes away, the stream moves to another, where it
        goes on with its track ids, and rebuilds a temporal model's history unless it is `live`. A
        frame that reuses a `reply_to` is sent once you ask for the result after the one that is
        there.

        A `live` stream keeps drawing, and drops what the link or the server cannot take at once. It
        holds at most `window` frames whole. With a `window` of 1, it draws after each answer.
        """
        _calls.check_names(options)
        settings = _calls.stream_settings(model, live, options)
        backlog = self._new_backlog(window, live)
        requests = (_calls.stream_request(frame, options) for frame in frames)
        return _Stream(self._connection, settings, backlog, self._trace_headers()).results(requests)

    def close(self) -> None:
        for channel in self._connection.detach_channels():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _infer(self, model: str, frame: Frame, options: _calls.OutputOptions) -> Result:
        request = _calls.infer_request(model, frame, options)
        return self._call("infer", request, _calls.infer_result)

    def _call(self, name: str, request: _calls.Request, read: Callable[[bytes], T]) -> T:
        retries = self._new_retries()
        while True:
            method = getattr(self._connection.methods(), name)
            try:
                metadata = self._connection.metadata() + request.headers + self._trace_headers()
                with tracking_abandonment(request.reply_to):
                    reply = method(
                        request.when_ready(), timeout=retries.seconds_left, metadata=metadata
                    )
                    return read(reply)
            except (grpc.RpcError, ServerError) as error:
                time.sleep(retries.pause_after(error, request.reply_to))


_streams: weakref.WeakSet[Generator[Result, None, None]] = weakref.WeakSet()


@atexit.register
def _close_streams() -> None:
    """Later in the exit, daemon threads are stopped wherever they are, with the locks they hold."""
    if not _fork.grpc_is_inherited():
        for stream in list(_streams):
            with contextlib.suppress(ValueError):  # a daemon thread is running it
                stream.close()


class _Stream:
    """One thread fills the backlog, one of gRPC's sends from it, and the caller's reads."""

    def __init__(
        self, connection: Connection, settings: bytes, backlog: Backlog, trace: Headers
    ) -> None:
        self._trace = trace
        self._connection, self._settings = connection, settings
        self._changed = threading.Condition()
        self._backlog = backlog  # guarded by _changed

    def _change(self, step: Callable[..., T], *arguments: object) -> T:
        with self._changed:
            self._changed.notify_all()
            return step(*arguments)

    def _fill(self, requests: Iterator[_calls.Request]) -> None:
        backlog = self._backlog
        try:
            for request in requests:
                with self._changed:
                    self._change(backlog.add, request)
                    if rest := backlog.rest_seconds():
                        self._changed.wait_for(lambda: backlog.closed, rest)
                    self._changed.wait_for(backlog.has_room)
                    if backlog.closed:
                        return
        except BaseException as error:
            backlog.failure = error
        self._change(setattr, backlog, "closed", True)

    def _requests(self, call: int) -> Iterator[bytes]:
        request: bytes | None = self._settings
        while request is not None:
            yield request
            with self._changed:
                self._changed.wait_for(lambda: self._backlog.can_take(call))
                request = self._backlog.take(call)

    def results(self, requests: Iterator[_calls.Request]) -> Generator[Result, None, None]:
        """Guards _run(), whose locks and call must not be touched after a fork or an exit."""
        _fork.require_own_grpc()
        stream = self._run(requests)
        _streams.add(stream)
        _fork.add_owner(stream)
        try:
            for result in stream:
                yield result
                _fork.require_own_grpc()
                if inspect.getgeneratorstate(stream) == inspect.GEN_CLOSED:
                    raise SystemExit  # by _close_streams(); this must not pass for the last result
        finally:
            if not _fork.grpc_is_inherited():
                stream.close()
                _fork.remove_owner(stream)

    def _run(self, requests: Iterator[_calls.Request]) -> Generator[Result, None, None]:
        backlog, connection = self._backlog, self._connection
        threading.Thread(target=self._fill, args=[requests], daemon=True).start()
        try:
            while not self._change(lambda: backlog.done):
                method, ending = connection.methods().stream, None
                call = method(
                    self._requests(backlog.call), metadata=connection.metadata() + self._trace
                )
                try:
                    for reply in call:
                        if (result := self._change(backlog.answer, reply)) is not None:
                            yield result
                            self._change(backlog.release_result)
                except (grpc.RpcError, ServerError) as error:
                    ending = error
                finally:
                    call.cancel()
                time.sleep(self._change(backlog.end_call, ending))
        finally:
            self._change(backlog.abandon)
        if backlog.failure:
            raise backlog.failure
