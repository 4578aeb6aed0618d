"""Measures how far the encoder's input is from Pillow's, in grey levels, for each JPEG decoder.

Run from the top folder on a GPU host: python3 -m benchmarks.decoder_parity JPEG_SAMPLE
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from examples.bevdet_r50.detector import HEIGHT, STRIDE, WIDTH, pillow_pixels, read_sample
from examples.bevdet_r50.export import save
from examples.local_server import Server

# Its input is the pixels as they are. The network is only there for the server to feed.
CONFIG = """
models:
  - {name: pixels, preset: bevdet-r50, colour_order: rgb, mean: [0, 0, 0], deviation: [1, 1, 1],
     encoder: {path: encoder.onnx, provider: cpu}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    sample = parser.parse_args().sample
    expected = pillow_pixels(read_sample(sample).files).numpy()
    print("| decoder | files in hardware | equal | within 1 | mean | largest |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images = {"images": torch.zeros(1, 3, HEIGHT, WIDTH)}
        save(nn.Conv2d(3, 60, 1, STRIDE), images, folder / "encoder.onnx", batched=True)
        (folder / "models.yaml").write_text(CONFIG)
        for decoder in ("cpu", "auto"):
            with Server("--config", folder / "models.yaml", "--jpeg-decoder", decoder) as server:
                done = server.bevctl(
                    "infer", sample, "--model", "pixels", "--outputs", "input", "--out-dir", folder
                )
                in_hardware = server.metrics()['bevserve_jpeg_images_total{decoder="hardware"}']
            if done.returncode:
                sys.exit(done.stderr)
            levels = np.abs(np.load(folder / "input.npy") - expected)
            print(
                f"| {decoder} | {in_hardware:.0f} | {np.mean(levels == 0):.2%} | "
                f"{np.mean(levels <= 1):.2%} | {levels.mean():.3f} | {levels.max():.0f} |"
            )


if __name__ == "__main__":
    main()
