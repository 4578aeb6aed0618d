"""Track ids across a lost server and dropped frames, with the blocking client and with asyncio."""

import signal
from dataclasses import replace

import pytest
from grpc import StatusCode

from examples.local_server import Server
from tests.e2e.test_boxes import write_config
from tests.e2e.test_tracks import OUTPUTS, frame, tracking_model, wandering
from tests.python.test_history import across_kills
from tests.python.test_streams import stream

__all__ = ["stream"]

CAR = "car", 0, 0
MODES = pytest.mark.parametrize("mode", [{}, {"live": True, "window": 1}], ids=["lossless", "live"])


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracks")
    return "--backend", "cpu", "--config", write_config(folder, {"m": tracking_model(folder)})


@pytest.fixture(scope="module")
def server(flags):
    with Server(*flags) as running:
        yield running


def ids(results):
    return [r.error.code if r.error else r.boxes.track.tolist() for r in results]


@MODES
def test_ids_are_those_of_an_unbroken_stream(server, flags, stream, mode):
    """The second cut follows a reset on a frame that failed, and the third precedes a state."""
    frames = [*wandering(6), frame(1.2, CAR), frame(1.3, CAR), frame(1.4, CAR), frame(1.5, CAR)]
    early, *_ = stream(server.target, "m", [frame(1.4, CAR)], outputs=OUTPUTS)
    frames[7] = replace(frames[7], depth=None, reset_history=True)
    frames[9].tracker_state = early.tracker_state
    wanted = ids(stream(server.target, "m", frames, outputs=OUTPUTS))
    assert wanted[8] > wanted[6] > wanted[9] == [0]
    seen = across_kills(stream, flags, "m", frames, [3, 8, 9], read=ids, outputs=OUTPUTS, **mode)
    assert seen == wanted


def test_a_state_on_a_frame_that_is_unreadable_outlives_the_server(server, flags, stream):
    (early,) = stream(server.target, "m", [frame(0, ("cone", 9, 9), CAR)], outputs=OUTPUTS)
    unreadable = frame(0.1, images={"front": b"?"}, tracker_state=early.tracker_state)
    frames = [unreadable, frame(0.2, CAR)]
    assert across_kills(stream, flags, "m", frames, [1], read=ids, outputs=OUTPUTS)[1] == [1]


def test_a_dropped_frame_keeps_its_place_and_its_reset(server, stream):
    def frames():
        server.process.send_signal(signal.SIGSTOP)
        try:
            yield from [frame(0, CAR), frame(0.1, CAR, reset_history=True), frame(0.2, CAR)]
        finally:
            server.process.send_signal(signal.SIGCONT)

    results = stream(server.target, "m", frames(), outputs=OUTPUTS, live=True, window=2)
    assert ids(results) == [[0], StatusCode.ABORTED, [1]]
