"""A head's memory across a lost server, with the blocking client and with asyncio."""

import pytest

from examples.local_server import Server
from tests.e2e.test_head_memory import SHAPE, frame, remember, write_config, write_head
from tests.python.test_history import across_kills, answers
from tests.python.test_streams import stream

__all__ = ["stream"]


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    head = write_head(folder, "head", remember, SHAPE, "onnx")
    model = {"head": head, "history": {"frames": 0, "rebuild_frames": 5}}
    return "--backend", "cpu", "--config", write_config(folder, {"m": model})


def test_the_answers_are_those_of_an_unbroken_stream_until_one_says_otherwise(flags, stream):
    frames = [frame(n) for n in range(8)]
    with Server(*flags) as server:
        wanted = answers(stream(server.target, "m", frames, outputs=["answer"]))
    seen = across_kills(stream, flags, "m", frames, [4, 7], outputs=["answer"])
    assert seen[:7] == wanted[:7]
    assert seen[7][1] != wanted[7][1]
    assert seen[7][3] == ["history_gap"]
