"""Calibration on a stream. tests/client has the cases that need the lanes held still."""

import grpc
import pytest

from tests.e2e.scenes import axis_rig, occupied, point_frame
from tests.e2e.wire import FAILED_PRECONDITION, INVALID_ARGUMENT, grid_of, pb


def outcome(result):
    """The point's x, or the error's code."""
    if result.status.code:
        return result.status.code
    ((_, _, x),) = occupied(grid_of(result))
    return x


@pytest.mark.parametrize("call", ["stream", "batch"])
def test_a_rig_lasts_until_it_is_replaced(client, call):
    singular = axis_rig()
    singular["cameras"][0]["intrinsics"][0][0] = 0
    bad_frame_with_good_rig = point_frame(axis_rig((1.3, 0.4, 1.5)))
    bad_frame_with_good_rig.inputs[0].data = b"short"
    steps = [
        (point_frame(None), FAILED_PRECONDITION),
        (point_frame(axis_rig()), 77),
        (point_frame(None), 77),
        (bad_frame_with_good_rig, INVALID_ARGUMENT),
        (point_frame(None), 78),
        (point_frame(singular), INVALID_ARGUMENT),
        (point_frame(None), FAILED_PRECONDITION),
        (point_frame(None), FAILED_PRECONDITION),
        (point_frame(axis_rig()), 77),
    ]
    for i, (frame, _) in enumerate(steps):
        frame.id = str(i)
    results = getattr(client, call)("bevdet-r50", [frame for frame, _ in steps])
    assert [outcome(result) for result in results] == [expected for _, expected in steps]
    assert [result.id for result in results] == [frame.id for frame, _ in steps]
    assert "cameras[0] (front).intrinsics" in results[6].status.message


def test_a_rig_does_not_outlast_its_call(client):
    assert outcome(client.stream("bevdet-r50", [point_frame(axis_rig())])[0]) == 77
    assert outcome(client.stream("bevdet-r50", [point_frame(None)])[0]) == FAILED_PRECONDITION


def test_settings_choose_the_output_and_cannot_change(client):
    settings = {"model": "strip", "outputs": [{"layout": pb.LAYOUT_CHANNELS_LAST}]}
    frame = point_frame(axis_rig())
    replies = client.stream_messages(
        pb.InferStreamRequest(settings=sent, frame=sent_frame)
        for sent, sent_frame in ((settings, None), (settings, frame), ({"model": "xy"}, frame))
    )
    first = next(replies)
    assert (first.sequence, occupied(grid_of(first.result))) == (0, {(4, 10, 0): 5})
    with pytest.raises(grpc.RpcError, match="settings: they cannot change"):
        next(replies)


@pytest.mark.parametrize(
    ("settings", "text"),
    [(None, "the first message"), ({"model": "xy", "mode": 9}, "settings.mode")],
)
def test_a_stream_needs_valid_settings(client, settings, text):
    with pytest.raises(grpc.RpcError, match=text):
        list(client.stream_messages([pb.InferStreamRequest(settings=settings)]))


def test_an_empty_stream_ends_cleanly(client):
    assert list(client.stream_messages([])) == []
