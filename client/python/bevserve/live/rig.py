"""A rig to which images and poses are pushed as they arrive."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from bevserve._arrays import ArrayLike
from bevserve._calls import OutputOptions
from bevserve._stamps import TOLERANCE_MS
from bevserve.client import Client
from bevserve.errors import InputError, ServerError, printable, within
from bevserve.frame import EncodedFrame, StreamImage
from bevserve.images import ExifOrientation, ImageLike, RawImage
from bevserve.live.clock import MOST_SKEW_NS
from bevserve.live.frames import Formed, FrameFormer
from bevserve.live.poses import numbers_of
from bevserve.live.video import RigVideo
from bevserve.result import Result
from bevserve.rig import RigLike, to_rig
from bevserve.shared import find_on_gpu
from bevserve.video import packets_in

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_MOST_READY = 8  # frames that the stream has yet to draw


def _snapshot(image: ImageLike) -> ImageLike:
    """A driver may refill its buffer, or its file, as soon as its callback returns."""
    if isinstance(image, RawImage):
        return replace(image, data=_snapshot(image.data))
    if isinstance(image, str | os.PathLike):
        return Path(image).read_bytes()
    if find_on_gpu(image):
        raise InputError("a live rig cannot copy an image in GpuMemory; use Client.stream()")
    return image.tobytes() if isinstance(image, memoryview) else copy.deepcopy(image)


class LiveRig:
    """Forms frames by their stamps, sends them on a live stream, and yields their results.

    Any thread may push, and one may iterate. A frame is an image of the rig's first camera, with
    each other's nearest within `tolerance_ms`. It waits up to `deadline_ms` for those and for its
    poses. A frame that cannot be formed, or that is dropped, has a result with `error` set.
    """

    def __init__(
        self,
        client: Client,
        model: str,
        rig: RigLike,
        *,
        tolerance_ms: float = TOLERANCE_MS,
        deadline_ms: float = 200,
        bit_depth: int | None = None,
        exif_orientation: ExifOrientation | None = None,
        **options: Unpack[OutputOptions],
    ) -> None:
        if not isinstance(client, Client):
            raise InputError(f"client: got {type(client).__name__}; give a Client")
        for key, value in ("tolerance_ms", tolerance_ms), ("deadline_ms", deadline_ms):
            if not 1 <= value <= MOST_SKEW_NS / 1e6:
                raise InputError(f"{key}: got {value}; give 1 to {MOST_SKEW_NS // 10**6} ms")
        self._rig = copy.deepcopy(to_rig(rig))
        self._rig.validate()
        self._bit_depth, self._exif_orientation = bit_depth, exif_orientation
        allow_missing = client.model(model).allows_missing_cameras
        self._new_former = partial(FrameFormer, self._rig, allow_missing, tolerance_ms, deadline_ms)
        self._results = client.stream(model, self._frames(), live=True, **options)

        self._changed = threading.Condition()  # guards all below
        self._former = self._new_former()
        self._video = RigVideo()
        self._ready: deque[Formed] = deque()
        self._unread = 0  # how many frames the first of those stands for, once they overflow
        self._starts_scene = False  # the next frame that is formed does
        self._why_closed = ""

    def push_image(self, camera: str, stamp_ns: int, image: StreamImage) -> None:
        """`stamp_ns` is the time of the exposure. It copies the image, and waits for no server.

        Push every VideoPacket of a camera, in order. Those that are in no frame are still decoded.
        """
        name, packets = self._rig.camera(camera).name, packets_in(image)
        if packets:
            with self._while_open():
                pushed = self._video.prepare(name, packets)
                self._former.add_image(name, stamp_ns, pushed, time.monotonic())
                self._video.keep(name, pushed)
        else:
            image = _snapshot(image)
            with self._while_open():
                self._former.add_image(name, stamp_ns, image, time.monotonic())

    def push_pose(self, stamp_ns: int, ego_to_world: ArrayLike) -> None:
        """A 4x4 matrix, stamped on the cameras' clock."""
        if self._rig.stationary:
            raise InputError("the rig is `stationary`, so it takes no poses")
        with within("ego_to_world"):
            pose = numbers_of(ego_to_world)
        with self._while_open():
            self._former.add_pose(stamp_ns, pose, time.monotonic())

    def reset(self) -> None:
        """Starts a new scene, whose stamps may be anywhere. History and tracks start afresh."""
        with self._while_open():
            self._form_frames(math.inf)
            self._former, self._starts_scene = self._new_former(), True

    def close(self) -> None:
        """Takes no more pushes. Iteration ends after the results of what has been pushed."""
        self._close("it was closed")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        try:
            return next(self._results)
        except ServerError as error:
            self._close(f"its stream failed: {error}")
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        with contextlib.suppress(ValueError):  # another thread is iterating, and will reach the end
            self._results.close()

    def _close(self, why: str) -> None:
        with self._changed:
            self._why_closed = self._why_closed or why
            self._form_frames(math.inf)
            self._changed.notify()

    @contextlib.contextmanager
    def _while_open(self) -> Iterator[None]:
        with self._changed:
            if self._why_closed:
                raise InputError(f"this LiveRig takes no more, since {self._why_closed}")
            yield
            self._form_frames(time.monotonic())
            self._changed.notify()

    def _form_frames(self, now: float) -> None:
        while formed := self._former.next_frame(now):
            formed.frame.reset_history, self._starts_scene = self._starts_scene, False
            self._ready.append(formed)
            if len(self._ready) > _MOST_READY:
                self._merge_oldest()

    def _merge_oldest(self) -> None:
        """One error stands for all the frames that found no room."""
        older, newer = self._ready.popleft().frame, self._ready.popleft().frame
        self._unread = max(self._unread, 1) + 1
        newer.images, newer.reset_history = None, older.reset_history or newer.reset_history
        why = f"{self._unread} frames up to this one were dropped, as results are read too slowly"
        self._ready.appendleft(Formed(newer, ServerError(grpc.StatusCode.ABORTED, why)))

    def _wait_for_frame(self) -> Formed | None:
        with self._changed:
            while True:
                self._form_frames(now := time.monotonic())
                if self._ready:
                    self._unread = 0
                    formed = self._ready.popleft()
                    if isinstance(images := formed.frame.images, dict):
                        formed.frame.images = self._video.with_earlier_packets(images)
                    return formed
                if self._why_closed:
                    return None
                deadline = self._former.deadline
                self._changed.wait(None if deadline is None else deadline - now)

    def _encode(self, formed: Formed) -> EncodedFrame:
        frame, fault = formed
        frame.bit_depth, frame.exif_orientation = self._bit_depth, self._exif_orientation
        try:
            return EncodedFrame.failing(frame, fault) if fault else EncodedFrame.of(frame)
        except (InputError, OSError) as error:
            fault = ServerError(grpc.StatusCode.INVALID_ARGUMENT, printable(error))
            return EncodedFrame.failing(frame, fault)

    def _frames(self) -> Iterator[EncodedFrame]:
        while formed := self._wait_for_frame():
            yield self._encode(formed)
