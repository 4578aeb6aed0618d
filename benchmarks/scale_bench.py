"""Measures time and memory as a frame grows to ten times the usual pixels, or channels.

Run from the top folder: python3 -m benchmarks.scale_bench SAMPLE_DIR (a folder of JPEG files)
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from examples.local_server import Server


def write_pixels(sample: Path, times: int, out: Path) -> None:
    rig = json.loads((sample / "rig.json").read_text())
    for camera in rig["cameras"]:
        size = [round(camera[side] * times**0.5) for side in ("width", "height")]
        scale = np.diag([size[0] / camera["width"], size[1] / camera["height"], 1])
        camera.update(
            width=size[0], height=size[1], intrinsics=(scale @ camera["intrinsics"]).tolist()
        )
        with Image.open(sample / f"{camera['name']}.jpg") as image:
            image.resize((size[0], size[1])).save(out / f"{camera['name']}.jpg")
    (out / "rig.json").write_text(json.dumps(rig))


def write_channels(sample: Path, times: int, out: Path) -> None:
    rig = (sample / "rig.json").read_text()
    cameras = len(json.loads(rig)["cameras"])
    np.save(out / "depth.npy", np.full((cameras, 59, 16, 44), 1 / 59, np.float16))
    np.save(out / "features.npy", np.ones((cameras, 16, 44, 80 * times), np.float16))
    (out / "rig.json").write_text(rig)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--seconds", default="2")
    args = parser.parse_args()
    print("| grows | times | call ms | in the server ms | host MiB added | device MiB |")
    print("|---|" + "--:|" * 5)
    for label, write, model in (
        ("pixels", write_pixels, "surround"),
        ("channels", write_channels, "bevdet-r50"),
    ):
        for times in (1, 10):
            one_slot = "--lanes", "1", "--slots-per-lane", "1"
            with (
                tempfile.TemporaryDirectory() as out,
                Server("--backend", args.backend, *one_slot) as server,
            ):
                write(args.sample, times, Path(out))
                idle = server.memory_mib("VmRSS")
                load = "--dtype", "fp16", "--warmup", "0.2", "--seconds", args.seconds
                run = server.bench(Path(out), "--model", model, *load)
                device = server.metrics()["bevserve_device_pool_reserved_bytes"] / 2**20
                print(
                    f"| {label} | {times} | {run['latency_ms']['p50']:.1f} | "
                    f"{run['median_ms']['server']:.1f} | "
                    f"{server.memory_mib('VmHWM') - idle:.0f} | {device:.0f} |"
                )


if __name__ == "__main__":
    main()
