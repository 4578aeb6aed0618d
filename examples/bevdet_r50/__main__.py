"""Exports BEVDet-R50 with seeded weights, serves it, and compares each stage with PyTorch.

Run from the top folder: python3 -m examples.bevdet_r50 OUT_DIR [--sample SAMPLE_DIR]
"""

import argparse
import sys
from pathlib import Path

import torch
import yaml

from examples.bevdet_r50.compare import errors, write_decoded
from examples.bevdet_r50.detector import Detector, read_sample
from examples.bevdet_r50.export import FORMATS, export
from examples.bevdet_r50.model import HEAD_OUTPUTS
from examples.demo.street import Street
from examples.local_server import Server

# For fp16. Rounding adds up from layer to layer, so the head gets more room.
TOLERANCE, HEAD_TOLERANCE = 1e-2, 3e-2
_HEAD = "the head's worst"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="gets the networks and their models.yaml")
    parser.add_argument("--sample", type=Path, help="of images; the default is the demo's street")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--device", choices=("cuda", "cpu"), help="the default is a GPU, if any")
    parser.add_argument("--tiny", action="store_true", help="a small trunk in place of ResNet-50")
    args = parser.parse_args()
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    args.out.mkdir(parents=True, exist_ok=True)
    if args.sample is None:
        args.sample = args.out / "street"
        Street().write_sample(args.sample)

    torch.backends.cudnn.allow_tf32 = False  # so that PyTorch's answer is truly fp32
    sample = read_sample(args.sample)
    detector = Detector(sample, device, args.tiny)
    expected = detector.stages(sample)
    torch.save(expected, args.out / "stages.pt")  # for `bevtools compare`
    config = args.out / "models.yaml"
    entries = [export(detector, name, device == "cuda", args.out) for name in args.formats]
    config.write_text(yaml.safe_dump({"models": entries}, sort_keys=False))

    decoded = write_decoded(sample, args.out / "decoded")
    print(f"Relative error against PyTorch in fp32 on {device}:\n")
    columns = [*(name for name in expected if name not in HEAD_OUTPUTS), _HEAD]
    print("| format | dtype | images |", " | ".join(columns), "|")
    print("|---|---|---|" + "--:|" * len(columns))
    agrees = True
    with Server("--backend", device, "--config", config) as server:
        for entry in entries:
            for label, folder in (("same pixels", decoded), ("files", args.sample)):
                row = errors(server, entry["name"], folder, expected)
                row[_HEAD] = max(row.pop(name) for name in HEAD_OUTPUTS)
                cells = [
                    entry["name"],
                    entry["encoder"]["dtype"],
                    label,
                    *(f"{e:.1e}" for e in row.values()),
                ]
                print("|", " | ".join(cells), "|")
                agrees &= folder != decoded or all(
                    error <= (HEAD_TOLERANCE if name == _HEAD else TOLERANCE)
                    for name, error in row.items()
                )
    if not agrees:
        sys.exit("error: from the same pixels, a stage differs by more than rounding explains")
    print(f"\nServe it with: bevserve --config {config}")


if __name__ == "__main__":
    main()
