"""A head's memory across a lost server, and in a replay that is cut up."""

import json

import pytest
import torch

from examples.local_server import Server
from tests.e2e.test_head_memory import SHAPE, frame, remember, write_config, write_head
from tests.e2e.vehicle import RIG, VIEW, picture
from tests.python.logs import write_bag
from tests.python.programs import bevtools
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


def test_a_replay_that_resumes_or_skips_frames_sends_the_whole_scene(tmp_path):
    grid = torch.zeros(1, 4, 24, 32)
    head = write_head(tmp_path, "head", remember, grid.shape[1:], "onnx", grid)
    history = {"frames": 0, "rebuild_frames": 2}
    model = {"name": "m", "encoder": "colour", "head": head, "history": history, **VIEW}
    (tmp_path / "models.yaml").write_text(json.dumps({"models": [model]}))
    log = write_bag(tmp_path / "a.mcap", RIG.select(["CAM_FRONT"]), picture, 12)

    def replay(out, *flags):
        where = "--out", tmp_path / out, "--target", server.target
        done = bevtools("replay", log, *where, "--model=m", "--outputs=answer", *flags)
        assert done.returncode == 0, done.stderr
        return {file.name: file.read_bytes() for file in (tmp_path / out / "answer").iterdir()}

    with Server("--backend", "cpu", "--config", tmp_path / "models.yaml") as server:
        whole = replay("whole")
        (tmp_path / "whole/answer" / max(whole)).unlink()
        assert replay("whole") == whole
        assert replay("some", "--every=10") == {name: whole[name] for name in sorted(whole)[::10]}
    assert len(set(whole.values())) == 12
