"""Scores the served detector on H.265, beside the JPEG files that the video is made from.

Run from the top folder: python3 -m examples.detector.compression

The cameras run at 10 Hz, with a key frame every two seconds. Every fifth picture is a frame, as in
nuScenes, and brings the packets of the four before it.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image

from bevserve import Client, Frame, VideoPacket
from examples.demo.street import Floats
from examples.detector import trained
from examples.detector.dataset import Scenes, token_of
from examples.detector.drive import Drive
from examples.detector.frames import KEY_FRAME_SECONDS, Recording, Split, record, request_for
from examples.detector.rig import HEIGHT, RIG, WIDTH
from examples.detector.score import score_rows, table
from examples.local_server import Server
from examples.video import encode_video

_HERTZ, _SECONDS, _KEY_INTERVAL = 10, 10, 20
_STEP = round(KEY_FRAME_SECONDS * _HERTZ)
_SHARE_OF_PIXELS = WIDTH * HEIGHT / (1600 * 900)  # rates are given for nuScenes' size


def as_video(frames: list[Recording], bits_per_second: int) -> Iterator[Frame]:
    packets = {}
    for place, name in enumerate(RIG.names):
        pictures = (np.asarray(Image.open(BytesIO(frame.jpegs[place]))) for frame in frames)
        coded = encode_video(pictures, "h265", _HERTZ, _KEY_INTERVAL, bits_per_second)
        packets[name] = [VideoPacket(data, "h265", n) for n, data in enumerate(coded)]
    for n in range(0, len(frames), _STEP):
        images = {name: own[max(n - _STEP + 1, 0) : n + 1] for name, own in packets.items()}
        yield replace(request_for(frames[n]), images=images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drives", type=int, default=5, help=f"of {_SECONDS} s each")
    parser.add_argument(
        "--mbits", type=float, nargs="+", default=[2], help="a second, for a 1600 x 900 camera"
    )
    args = parser.parse_args()
    scenes: Scenes = {}
    boxes: dict[str, dict[str, Floats]] = {}
    with (
        Server("--backend", "cpu", "--config", trained.FOLDER / "models.yaml") as server,
        Client(server.target) as client,
    ):
        for number in range(args.drives):
            name, drive = f"drive-{number:03d}", Drive((Split.VALIDATION, number), _SECONDS)
            frames = [record(drive, n / _HERTZ)[0] for n in range(_SECONDS * _HERTZ)]
            scenes[name] = [replace(frame, jpegs=[]) for frame in frames[::_STEP]]
            runs: dict[str, Iterator[Frame]] = {"JPEG": map(request_for, frames[::_STEP])}
            for mbits in args.mbits:
                rate = round(mbits * 1e6 * _SHARE_OF_PIXELS)
                runs[f"H.265 at {rate // 1000} kbit/s, for {mbits:g} Mbit/s"] = as_video(
                    frames, rate
                )
            for run, sent in runs.items():
                results = client.stream(trained.MODEL_NAME, sent, outputs=["boxes"])
                found = {token_of(name, n): result["boxes"] for n, result in enumerate(results)}
                boxes.setdefault(run, {}).update(found)
    print(table({run: score_rows(scenes, rows) for run, rows in boxes.items()}))


if __name__ == "__main__":
    main()
