"""Renders drives, trains the detector on them, and writes a folder that the server can load.

Run from the top folder: python3 -m examples.detector.train OUT_DIR
"""

import argparse
import json
import math
import os
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from examples.detector import weights
from examples.detector.clips import CLIP_FRAMES, ClipBuffer, Clips, Tensors
from examples.detector.loss import depth_loss, detection_losses
from examples.detector.network import DEPTH_BINS, Detector

_BUFFER_CLIPS = 1000  # 21 GB
_PEAK_LEARNING_RATE = 4e-3
_WARM_UP, _COOL_DOWN = 0.03, 0.6  # the shares of the steps over which the rate rises and falls
_REPORTS = 20


def losses_of(detector: Detector, batch: Tensors) -> dict[str, Tensor]:
    pixels = batch["pixels"]
    with torch.autocast("cuda", torch.bfloat16, enabled=pixels.is_cuda):
        encoded = detector.encode(pixels)
        with torch.no_grad():  # as in BEVDet4D, the earlier frame gets no gradient
            earlier = detector.encode(batch["earlier_pixels"])
            earlier_grid = detector.lift(earlier, batch["earlier_cameras"])
        maps = detector.detect(detector.lift(encoded, batch["cameras"]), earlier_grid)
    depth = depth_loss(encoded[:, :, :DEPTH_BINS], batch["depths"])
    return {"depth": depth, **detection_losses(maps, batch["labels"])}


def _count_clips(args: argparse.Namespace) -> int:
    return int(args.batch + math.ceil(args.steps / args.steps_per_clip))


def train(args: argparse.Namespace, device: torch.device) -> Detector:
    torch.manual_seed(args.seed)
    torch.backends.cudnn.benchmark = True
    loader = DataLoader(
        Clips(args.seed, _count_clips(args)),
        batch_size=None,
        num_workers=args.workers,
        pin_memory=device.type == "cuda",
    )
    clips, buffer = iter(loader), ClipBuffer(min(len(loader), _BUFFER_CLIPS), device)
    detector = Detector().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(
        detector.parameters(), _PEAK_LEARNING_RATE, (0.9, 0.98), weight_decay=0.03
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: (
            min((step + 1) / _WARM_UP, args.steps, (args.steps - step) / _COOL_DOWN) / args.steps
        ),
    )
    for _ in range(args.batch):
        buffer.add(next(clips))

    start = time.monotonic()
    for step in range(args.steps):
        if step % args.steps_per_clip == 0:
            buffer.add(next(clips))
        losses = losses_of(detector, buffer.sample(args.batch))
        total = torch.stack(list(losses.values())).sum()
        optimiser.zero_grad()
        total.backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), 5)
        optimiser.step()
        schedule.step()
        if (step + 1) % math.ceil(args.steps / _REPORTS) == 0:
            shown = ("depth", "0.heatmap", "1.heatmap", "0.reg", "0.vel")
            parts = ", ".join(f"{name} {losses[name].item():.3f}" for name in shown)
            seconds = time.monotonic() - start
            print(
                f"step {step + 1}, {seconds:.0f} s: loss {total.item():.3f} ({parts})", flush=True
            )
            torch.save(detector.state_dict(), args.out / weights.CHECKPOINT)
    return detector  # type: ignore[no-any-return]


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text}; give 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="gets the networks, models.yaml and training.json")
    add("--seed", type=int, default=0, help="of the drives, the first weights and the batches")
    add("--steps", type=_positive, default=12000)
    add("--batch", type=_positive, default=16, help="frames in a step, each with its earlier one")
    add("--steps-per-clip", type=_positive, default=4, help="how often a new drive is added")
    cores = len(os.sched_getaffinity(0))
    add("--workers", type=int, default=max(cores - 2, 1), help="processes that render")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    start = time.monotonic()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    weights.save_onnx(train(args, device).cpu(), args.out)
    flags = (
        f"--{name.replace('_', '-')} {getattr(args, name)}"
        for name in ("seed", "steps", "batch", "steps_per_clip")
    )
    summary = {
        "command": " ".join(["python3 -m examples.detector.train OUT_DIR", *flags]),
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
        "cores": cores,
        "pytorch": torch.__version__,
        "frames_rendered": _count_clips(args) * CLIP_FRAMES,
        "seconds": round(time.monotonic() - start),
    }
    (args.out / "training.json").write_text(json.dumps(summary, indent=2) + "\n")
    print(f"That took {summary['seconds']} s. Serve it: bevserve --config {args.out}/models.yaml")


if __name__ == "__main__":
    main()
