"""record.py COMMIT SOURCES: rewrites recorded/ from the build of a release in $BEVSERVE_BIN.

Run it as `scripts/test-release --record COMMIT`, which makes that build.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from examples.local_server import Server
from tests.release import facts
from tests.release.drive import FRAMES, IMAGE_MODELS, grid_from_bevctl, replay, serve, write_drive
from tests.release.networks import write_missing_networks
from tests.release.release import RECORDED


def record(commit, sources, scratch, out):
    def save(name, lines):
        (out / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))

    drive = write_drive(scratch)
    (out / "grids").mkdir(parents=True)
    save("commit", [commit])
    save("flags", facts.flags("bevserve") | facts.flags("bevctl"))
    save("installed", filter(facts.is_promised, facts.install(scratch / "installed")))
    with Server("--backend", "cpu") as presets, serve() as server:
        save("hashes", facts.hashes(presets) | facts.hashes(server))
        save("metrics", facts.metrics(server))
        for model in IMAGE_MODELS:
            grid_from_bevctl(server, drive / FRAMES[0], model, out / f"grids/{model}.npy")
        replay(sources, server, drive, out / "replays" / commit[:7])


def main(commit, sources):
    write_missing_networks()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "recorded")
        record(commit, Path(sources), Path(folder), out)
        # Copied only once all is recorded. The replay folders of earlier releases stay.
        shutil.copytree(out, RECORDED, dirs_exist_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
