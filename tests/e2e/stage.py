"""A real server whose lanes a test can hold or break, through tests/faults/scripted_runtime.cc."""

import queue
import time

import grpc
import numpy as np

from examples.local_server import BIN, Server
from tests.e2e.scenes import axis_rig
from tests.e2e.wire import Client, array_of, pb, tensor_frame

# Frames of one point. It lands in cell 10 of `row`, and `big` answers it with 4 MiB.
MODELS = """
models:
  - {name: bevdet-r50, preset: bevdet-r50}
  - {name: wide, preset: bevdet-r50, channels: 1, head: {path: head.onnx, provider: cpu}}
  - {name: row, input_size: [1, 1], stride: 1, depth: [10, 11, 1], channels: 1,
     head: {path: head.onnx, provider: cpu},
     grid: {x_range: [0, 64, 1], y_range: [0, 1, 1], z_range: [0, 2, 2]}}
  - {name: big, input_size: [1, 1], stride: 1, depth: [10, 11, 1],
     grid: {x_range: [0, 1024, 1], y_range: [0, 1024, 1], z_range: [0, 2, 2]}}
"""
OUTPUTS = [{"name": "grid"}, {"name": "zero"}]
ONE_SLOT = "--lanes", "1", "--slots-per-lane", "1"
GAUGES = (
    "bevserve_queue_frames",
    "bevserve_queue_bytes",
    "bevserve_queue_arriving_calls",
    "bevserve_output_leased_bytes",
    "bevserve_lane_busy_slots",
    "bevserve_open_calls",
    "bevserve_work_bytes",
)


def until(condition):
    """Polls for a state of another process. The limit only turns a hang into a failure."""
    give_up = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < give_up, "the condition never came to hold"
        time.sleep(0.005)


def frame(value=1):
    rig = axis_rig()
    rig["cameras"][0].update(width=1, height=1)
    return tensor_frame(rig, np.ones((1, 1, 1, 1)), np.full((1, 1, 1, 1), value))


def value_in(result):
    assert result.status.code == 0, result.status.message
    return array_of(result.outputs[0])[0, 0, 10]


def code_of(step):
    """The status of a call, given a function that waits for it."""
    try:
        step()
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


class Unary:
    """One frame for `row`, under way."""

    def __init__(self, client, message, timeout=120):
        request = pb.InferRequest(model="row", frames=[message], outputs=OUTPUTS)
        self.call = client.method("unary_unary", "Infer").future(request, timeout=timeout)

    def result(self):
        return self.call.result().results[0]


class Stream:
    """Likewise, on a stream that stays open."""

    def __init__(self, client, message, timeout=120):
        self.outbox = queue.SimpleQueue()
        self.outbox.put(pb.InferStreamRequest(settings={"model": "row", "outputs": OUTPUTS}))
        method = client.method("stream_stream", "InferStream")
        self.call = method(iter(self.outbox.get, None), timeout=timeout)
        self.call.add_done_callback(lambda _: self.close())
        if message is not None:
            self.send(message)

    def send(self, message):
        self.outbox.put(pb.InferStreamRequest(frame=message))

    def close(self):
        self.outbox.put(None)

    def result(self):
        return next(self.call).result


class Stage(Server):
    expected_exit = 0

    def __init__(self, backend, folder, *flags):
        self.folder = folder
        (folder / "head.onnx").touch()
        (folder / "models.yaml").write_text(MODELS)
        plugins = BIN.parent / "lib/scripted"
        super().__init__(
            "--backend",
            backend,
            "--config",
            folder / "models.yaml",
            "--plugin-dir",
            plugins,
            *flags,
        )
        self.client = Client(self)

    def order(self, word):
        return self.folder / f"head.onnx.{word}"

    def hold(self, kind=Unary, value=1):
        """Starts a call, and returns once its frame is stuck in the head."""
        self.order("held").unlink(missing_ok=True)
        self.order("hold").touch()
        call = kind(Client(self), frame(value))
        until(self.order("held").exists)
        return call

    def release(self):
        self.order("hold").unlink(missing_ok=True)

    def total(self, *parts):
        """The sum of the series that have all of `parts` in their name and labels."""
        values = [v for name, v in self.metrics().items() if all(part in name for part in parts)]
        assert values, parts
        return sum(values)

    def await_total(self, expected, *parts):
        until(lambda: self.total(*parts) == expected)

    def await_idle(self):
        """Until every slot and byte is back."""
        until(lambda: not any(v for name, v in self.metrics().items() if name.startswith(GAUGES)))
