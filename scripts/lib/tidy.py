"""tidy.py BUILD PREFIX CACHE FILE...: runs clang-tidy on the translation units with those files.

A pass is remembered under a hash of the command, the settings, and every file that the compiler
read, so it holds for any checkout with the same content.
"""

import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SETTINGS = ROOT / ".clang-tidy"


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def clang_flags(command: str, source: Path, prefix: Path) -> list[str]:
    """Turns a command for GCC or nvcc into flags for clang."""
    words = shlex.split(command)
    flags = [f"--gcc-toolchain={prefix}", "--target=x86_64-conda-linux-gnu", "-Wall", "-Wextra"]
    flags += [f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot"]
    flags += ["-Wno-missing-field-initializers", "-Wno-missing-designated-field-initializers"]
    flags += ["-Wthread-safety"]  # which GCC lacks
    for previous, word in zip(["", *words], words, strict=False):
        if word.startswith(("-D", "-I", "-std=", "-isystem")) or previous == "-isystem":
            flags.append(word)
    if source.suffix == ".cu":
        toolkit = prefix / "targets/x86_64-linux"
        flags += ["-xcuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}"]
        flags += ["-Wno-unknown-cuda-version", f"-isystem{toolkit}/include/cccl"]
    return flags


class Unit:
    """A translation unit of the build, which usually includes several source files."""

    def __init__(self, entry: dict[str, str], build: Path, prefix: Path) -> None:
        self.file = Path(entry["file"]).resolve()
        self.flags = clang_flags(entry["command"], self.file, prefix)
        target = os.path.relpath(build / entry["output"], build)
        listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", target], text=True)
        lines = listing.splitlines() if "(VALID)" in listing else []
        self.inputs = [
            Path(os.path.normpath(build / line.strip())) for line in lines if line.startswith(" ")
        ]

    def check(self, cache: Path) -> bool:
        key = hashlib.sha256(shlex.join(self.flags).replace(str(ROOT), "").encode())
        for path in (SETTINGS, Path(__file__), *self.inputs):
            key.update(digest(path))
        passed = cache / key.hexdigest()
        if passed.exists():
            return True
        file = self.file
        if file.parent.name == "Unity":
            # The static analyser looks inside included files only if the main one has this name.
            file = file.with_name(f"UnifiedSource-{file.name}")
            shutil.copy(self.file, file)
        command = [
            "clang-tidy",
            "--quiet",
            f"--config-file={SETTINGS}",
            str(file),
            "--",
            *self.flags,
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            print(done.stdout, done.stderr, flush=True)
        else:
            passed.touch()
        return not done.returncode


def main() -> None:
    build, prefix, cache, *files = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    database = json.loads((build / "compile_commands.json").read_text())
    sources = set(files)
    units = [Unit(entry, build, prefix) for entry in database]
    units = [unit for unit in units if not sources.isdisjoint(unit.inputs)]
    if unbuilt := sources.difference(*(unit.inputs for unit in units)):
        sys.exit(f"{min(unbuilt)} has not been built; add it to a target, and run scripts/build")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        results = list(threads.map(lambda unit: unit.check(cache), units))
    print(f"clang-tidy: {results.count(False)} of {len(results)} translation units have findings")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
