"""Soaks replicas with video streams that lose packets, kills them in turn, and checks each answer.

Run from the top folder: PYTHONPATH=client/python python3 -m benchmarks.video_soak SAMPLE

An answer must be the one for the same pixels sent raw. A frame must fail if it builds on a lost
packet, and otherwise may fail only by being dropped from a live stream.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

import numpy as np
from grpc import StatusCode

from benchmarks.recordings import load_drive
from bevserve import Client, Frame, Result, Rig, VideoPacket
from bevserve.video import ENCODINGS
from examples.local_server import Server
from examples.video import decode_video, encode_video

_MODEL = {"name": "soak", "preset": "bevdet-r50", "encoder": "colour"}
_SIZE, _HERTZ, _PICTURES = (704, 396), 10, 24
_KEY_INTERVALS = 6, 8, 12  # the cameras take these in turn, and the codecs likewise
_LOSS = 0.01  # of each camera's packets
_OUTCOMES = "right", "refused rightly", "dropped", "wrong", "refused wrongly"


@dataclass(frozen=True)
class Clip:
    rig: Rig
    packets: dict[str, list[VideoPacket]]  # by camera
    grids: list[bytes]  # by picture


def make_clip(sample: Path, client: Client) -> Clip:
    drive, packets, raw = load_drive(sample, _SIZE), {}, []
    cameras = zip(drive.pixels.items(), cycle(ENCODINGS), cycle(_KEY_INTERVALS))
    for (name, pixels), codec, interval in cameras:
        pictures = (np.roll(pixels, 5 * n, 1) for n in range(_PICTURES))
        coded = encode_video(pictures, codec, _HERTZ, interval)
        packets[name] = [VideoPacket(data, codec, 0) for data in coded]
        raw.append(decode_video(coded, codec))
    results = client.stream("soak", (Frame(drive.rig, images) for images in zip(*raw, strict=True)))
    return Clip(drive.rig, packets, [result.array.tobytes() for result in results])


class LossyStream:
    """A frame that loses a camera's packet is not sent, and the others' go with the next."""

    def __init__(self, clip: Clip, seed: int, live: bool, end: float) -> None:
        self._clip, self._random, self._live, self._end = clip, random.Random(seed), live, end
        # For each frame under way: its picture, and the cameras that have lost what it builds on.
        self._expected: deque[tuple[int, set[str]]] = deque()

    def _frames(self) -> Iterator[Frame]:
        unsent: dict[str, list[VideoPacket]] = {name: [] for name in self._clip.packets}
        broken: set[str] = set()
        for index in count():
            if time.monotonic() > self._end:
                return
            lost = {name for name in unsent if self._random.random() < _LOSS}
            for name in unsent.keys() - lost:
                packet = self._clip.packets[name][index % _PICTURES]
                unsent[name].append(VideoPacket(packet.data, packet.codec, index))
                if packet.is_key_frame:
                    broken.discard(name)
            broken |= lost
            if not lost:
                self._expected.append((index % _PICTURES, set(broken)))
                yield Frame(self._clip.rig, unsent)
                unsent = {name: [] for name in unsent}

    def _judge(self, result: Result) -> str:
        picture, broken = self._expected.popleft()
        if result.error is None:
            is_right = not broken and result.array.tobytes() == self._clip.grids[picture]
            return "right" if is_right else "wrong"
        if self._live and result.error.code == StatusCode.ABORTED:
            return "dropped"
        if broken and set(result.needs_key_frame) == broken:
            return "refused rightly"
        print(f"picture {picture}, after losses in {broken}: {result.error}", file=sys.stderr)
        return "refused wrongly"

    def run(self, target: str) -> Counter[str]:
        with Client(target, retries=100) as client:
            return Counter(map(self._judge, client.stream("soak", self._frames(), live=self._live)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sample", type=Path, help="a sample of JPEG files, which the video pans over"
    )
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--streams", type=int, default=4, help="every fourth is live")
    parser.add_argument("--kill-every", type=float, default=2, help="seconds")
    args = parser.parse_args()

    with ExitStack() as stack, ThreadPoolExecutor(args.streams) as pool:
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "models.yaml")
        config.write_text(json.dumps({"models": [_MODEL]}))
        flags = "--backend", args.backend, "--config", config
        replicas = deque(stack.enter_context(Server(*flags)) for _ in range(2))
        target = "ipv4:" + ",".join(replica.target for replica in replicas)
        with Client(target) as client:
            clip = make_clip(args.sample, client)
        end, kills = time.monotonic() + args.seconds, 0
        streams = [LossyStream(clip, n, n % 4 == 3, end) for n in range(args.streams)]
        runs = [pool.submit(stream.run, target) for stream in streams]
        while time.monotonic() + args.kill_every < end:
            time.sleep(args.kill_every)
            (victim := replicas.popleft()).process.kill()
            victim.stop()
            replicas.append(stack.enter_context(Server(*flags, listen=victim.target)))
            kills += 1
        total = sum((run.result() for run in runs), Counter[str]())

    print(f"| replicas killed | {' | '.join(_OUTCOMES)} |\n|--:|{'--:|' * len(_OUTCOMES)}")
    print(f"| {kills} | {' | '.join(str(total[outcome]) for outcome in _OUTCOMES)} |")
    if total["wrong"] or total["refused wrongly"] or not total["right"]:
        sys.exit("error: the soak failed")


if __name__ == "__main__":
    main()
