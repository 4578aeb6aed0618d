"""The server's folders include each other one way, in the order that the manual gives."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/architecture.md").read_text()
LAYERS = re.findall(r"^\| `server/([\w/]+)/` \|", MANUAL, re.MULTILINE)


def includes(folder):
    for file in (ROOT / folder).rglob("*"):
        if file.suffix in {".h", ".cc", ".cu", ".cuh"}:
            for header in re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE):
                yield str(file.relative_to(ROOT)), header


def rank(path):
    """Of the innermost layer that holds it."""
    return LAYERS.index(max((x for x in LAYERS if path.startswith(f"server/{x}/")), key=len))


def test_the_manual_lists_every_folder():
    folders = {folder.name for folder in (ROOT / "server").iterdir() if folder.is_dir()}
    assert {layer.split("/")[0] for layer in LAYERS} == folders


def test_a_folder_includes_only_those_before_it():
    found = [pair for pair in includes("server") if pair[1].startswith("server/")]
    assert found
    assert [(file, header) for file, header in found if rank(header) > rank(file)] == []


def test_only_the_front_end_knows_grpc():
    knowing = {f for f, header in includes("server") if header.startswith(("grpc", "bevserve/v1"))}
    assert {file.split("/")[1] for file in knowing} == {"frontend"}


def test_the_executor_knows_no_particular_step():
    known = {header for _, header in includes("server/exec") if header.startswith("server/steps/")}
    assert known == {"server/steps/build_program.h", "server/steps/resources.h"}


@pytest.mark.parametrize(
    ("folder", "others"),
    [
        ("kernels", ("server/", "client/", "proto/", "common/")),
        ("common", ("server/", "client/")),
        ("client", ("server/", "kernels/detail/", "kernels/cuda/")),
    ],
)
def test_a_library_includes_nothing_above_it(folder, others):
    # The geometry's errors quote the names of cameras.
    found = [pair for pair in includes(folder) if pair[1] != "common/quote.h"]
    assert found
    assert [pair for pair in found if pair[1].startswith(others)] == []
