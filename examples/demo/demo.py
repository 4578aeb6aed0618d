"""Starts a server, sends it one sample, and draws the frames beside their bird's-eye view.

Unless a sample is given, it then serves a rendered drive through a trained detector, and leaves an
animation of its boxes.
"""

import argparse
import json
import math
import sys
from pathlib import Path

import numpy as np
import yaml
from PIL import Image, ImageDraw, ImageFont, ImageOps

from examples.demo.street import Street
from examples.detector import trained
from examples.detector.animation import FRAME_RATE, MATCH_DISTANCE, NEARBY, animate_drive
from examples.local_server import BUILD, Server

# The right grid scores about 0.9: its slab is 20 cm thick, which blurs the paint. A mirrored or
# turned one scores below 0.5.
_LEAST_AGREEMENT = 0.8
_LEAST_SHARE_FOUND = 0.8
_DRIVE_FRAMES = 48
_GAP = 8


def find_frames(sample: Path) -> list[Path]:
    """The sample's images, in the order of its rig where that can be read."""
    frames = [p for p in sorted(sample.iterdir()) if p.suffix.lower() in (".jpg", ".jpeg", ".png")]
    rig = (sample / "rig.json").read_text(errors="replace")
    places = {frame: rig.find(json.dumps(frame.stem)) for frame in frames}
    return sorted((frame for frame in frames if places[frame] >= 0), key=places.__getitem__)


def compose(frames: list[Path], view: Image.Image) -> Image.Image:
    if not frames:
        return view
    columns = 1 if len(frames) < 3 else 2
    rows = math.ceil(len(frames) / columns)
    width, height = 960 // columns, view.height // rows
    picture = Image.new("RGB", (columns * width + view.width, view.height))
    draw = ImageDraw.Draw(picture)
    for i, path in enumerate(frames):
        left, top = i // rows * width, i % rows * height
        with Image.open(path) as frame:
            small = ImageOps.contain(frame.convert("RGB"), (width - _GAP, max(height - _GAP, 1)))
        picture.paste(small, (left, top))
        font = ImageFont.load_default(16)
        draw.text((left + _GAP, top + _GAP), path.stem, font=font, stroke_width=2, stroke_fill=0)
    picture.paste(view, (columns * width, 0))
    return picture


def detector_config(folder: Path, has_gpu: bool) -> Path:
    """The detector's models.yaml, with its networks on the GPU if there is a runtime for that."""
    config = trained.FOLDER / "models.yaml"
    if not has_gpu:
        return config
    if not (BUILD / "runtimes/onnx/libraries.txt").exists():
        print("\nThe detector's networks will run on the CPU. For the GPU, first run:")
        print("    scripts/install-runtime onnx")
        return config
    content = yaml.safe_load(config.read_text())
    for network in (content["models"][0][role] for role in ("encoder", "head")):
        network.update(path=str(trained.FOLDER / network["path"]), provider="cuda")
    (folder / config.name).write_text(yaml.safe_dump(content))
    return folder / config.name


def show_drive(animation: Path, frames: int, backend: str, config: Path) -> None:
    print(f"\nServing {frames} frames of a rendered drive through the trained detector.")
    found = animate_drive(animation, frames, backend, config)
    print(f"Animation: {animation}")
    print(f"Labels within {NEARBY} m that have a box within {MATCH_DISTANCE} m: {found:.1%}")
    if not found >= _LEAST_SHARE_FOUND:
        sys.exit(f"error: that is below {_LEAST_SHARE_FOUND:.0%}, so the boxes are wrong")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("sample", nargs="?", type=Path, help="default: a rendered street")
    parser.add_argument("--model", help="default: surround, or bevdet-r50 for a sample of tensors")
    parser.add_argument("--backend", default="auto", choices=["auto", "cuda", "cpu"])
    parser.add_argument("--out", default=BUILD / "demo", type=Path, help="the folder for results")
    parser.add_argument(
        "--drive-frames",
        type=int,
        metavar="N",
        help=f"at {FRAME_RATE} a second; default: {_DRIVE_FRAMES}, or 0 if a sample is given",
    )
    args = parser.parse_args()
    if args.drive_frames is None:
        args.drive_frames = 0 if args.sample else _DRIVE_FRAMES
    if args.drive_frames < 0:
        parser.error(f"--drive-frames: got {args.drive_frames}; give 0 or more")

    args.out.mkdir(parents=True, exist_ok=True)
    sample = args.sample or args.out / "street"
    street = None if args.sample else Street()
    if street:
        street.write_sample(sample)
    model = args.model or ("bevdet-r50" if (sample / "features.npy").exists() else "surround")
    grid, view, picture = (args.out / name for name in ("grid.npy", "grid.png", "demo.png"))

    with Server("--backend", args.backend, "--lanes", "1", "--slots-per-lane", "1") as server:
        print(*(line for line in server.log if " model " not in line), sep="")
        for title in ("First call, which builds the plan and the buffers:", "Second call:"):
            done = server.bevctl("infer", sample, "--model", model, "--out", grid, "--png", view)
            print(done.stderr, end="", file=sys.stderr)
            if done.returncode:
                sys.exit(done.returncode)
            print(title, done.stdout, sep="\n")

    with Image.open(view) as drawn:
        compose(find_frames(sample), drawn).save(picture)
    print(f"Picture: {picture}")
    if street:
        agreement = street.agreement(np.load(grid), low=-16, step=0.2)
        print(f"Correlation of the grid with the painted street: {agreement:.3f}")
        if not agreement >= _LEAST_AGREEMENT:
            sys.exit(f"error: that is below {_LEAST_AGREEMENT}, so the grid is wrong")
    if args.drive_frames:
        config = detector_config(args.out, has_gpu="back end cuda" in "".join(server.log))
        show_drive(args.out / "drive.webp", args.drive_frames, args.backend, config)


if __name__ == "__main__":
    main()
