"""The released commit, and what was recorded from a build of it."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

from examples.local_server import ROOT

HERE = Path(__file__).parent
STORED = HERE / "stored"  # files such as a user of the release keeps
RECORDED = HERE / "recorded"  # written by record.py
COMMIT = (RECORDED / "commit.txt").read_text().strip()


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def assert_kept(released, current):
    lost = sorted(set(released) - set(current))
    assert not lost, "the release had these, and this build does not:\n" + "\n".join(lost)


def unpack(folder):
    """Puts the release's sources in `folder`, and returns it."""
    done = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(
            f"the released commit {COMMIT} cannot be read ({done.stderr.decode().strip()}). These "
            "checks need a clone with its history; in a shallow one, run `git fetch --unshallow`"
        )
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def with_package_of(tree):
    """An environment in which `import bevserve` finds the package of this source tree."""
    return os.environ | {"PYTHONPATH": str(tree / "client/python")}
