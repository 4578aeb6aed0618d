"""Requests that are refused before they are parsed."""

import grpc
import pytest

from tests.e2e.scenes import axis_rig, point_frame
from tests.e2e.wire import grid_of, pb

GOOD = pb.InferRequest(model="xy", frames=[point_frame(axis_rig())]).SerializeToString()


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (GOOD[:-9], "not a valid bevserve.v1."),
        (b"\x0a\x02\xff\xfe", "is its text UTF-8"),
        (b"\x12\x00" * 1_000_000, "over 32768 frames, cameras and tensors"),
        (b"\x78\x00" * 5_000_000, "bytes beside its tensors' data"),
    ],
    ids=["cut", "text", "parts", "padding"],
)
def test_a_malformed_or_bloated_request_is_refused(client, data, text):
    infer = client.channel.unary_unary("/bevserve.v1.BevService/Infer")
    with pytest.raises(grpc.RpcError, match=text) as refusal:
        infer(data)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert grid_of(pb.InferResponse.FromString(infer(GOOD)).results[0]).sum() == 5


def test_compression_and_unknown_methods_are_unimplemented(client):
    for method, options in (("Infer", {"compression": grpc.Compression.Gzip}), ("Other", {})):
        with pytest.raises(grpc.RpcError) as refusal:
            client.channel.unary_unary(f"/bevserve.v1.BevService/{method}")(GOOD, **options)
        assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
