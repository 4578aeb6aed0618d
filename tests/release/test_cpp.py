"""C++ written against the release builds and runs with the new headers, libraries and server."""

import copy
import re

import numpy as np
import pytest
import yaml

from examples.local_server import BIN
from tests.release import facts
from tests.release.drive import MODELS, grid_from_bevctl, serve
from tests.release.release import HERE, RECORDED, STORED, assert_kept, output_of


@pytest.fixture(scope="module")
def prefix(work):
    return work / "installed"


@pytest.fixture(scope="module")
def installed(prefix):
    return facts.install(prefix)


@pytest.fixture(scope="module")
def build(work, release, prefix, installed):
    """Builds a target of consumer/CMakeLists.txt, and returns the build folder."""
    paths = sorted(facts.recorded("installed"))
    headers = [p.removeprefix("include/bevserve/") for p in paths if p.startswith("include/")]
    folder = work / "consumer"
    settings = f"-DRELEASE={release}", f"-DINSTALLED={prefix}", f"-DHEADERS={';'.join(headers)}"
    launcher = "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"
    output_of("cmake", "-G", "Ninja", "-S", HERE / "consumer", "-B", folder, launcher, *settings)

    def build_target(target):
        output_of("cmake", "--build", folder, "--target", target)
        return folder

    return build_target


def test_every_file_is_installed_at_its_path(installed):
    assert_kept(facts.recorded("installed"), installed)


def test_installed_sources_include_only_installed_headers(prefix, installed):
    """Of new headers too, and of the LibTorch plug-in, which users compile from the archive."""
    sources = [path for path in installed if path.endswith((".h", ".cc"))]
    assert "server/runtime/plugins/torch/plugin.cc" in sources
    ours = re.compile(r'#include "((?:kernels|server|client|proto)/.*)"')
    for source in sources:
        root = "include/bevserve/" if source.startswith("include/") else ""
        for header in ours.findall((prefix / source).read_text()):
            assert root + header in installed, f"{source} includes it"


def test_each_header_compiles_alone(build):
    build("headers")


def test_the_released_consumer(build):
    output_of(build("consumer") / "released/consumer")


def test_the_released_kernel_tests_compile_and_link(build):
    """The new tests check the results, which a correction may change."""
    build("kernel_tests")


@pytest.mark.parametrize("plugin", ["plugin_with_released_headers", "plugin_with_new_headers"])
def test_the_released_plugin(build, sample, tmp_path, plugin):
    # Only the ONNX model, since that folder has no other plug-in.
    model = copy.deepcopy(MODELS["onnx"]) | {"colour_order": "bgr"}
    for network in (model["encoder"], model["head"]):
        network["path"] = str(STORED / network["path"])
    config = tmp_path / "models.yaml"
    config.write_text(yaml.safe_dump({"models": [model]}))
    with serve("--plugin-dir", build(plugin) / "plugins" / plugin, config=config) as server:
        grid = grid_from_bevctl(server, sample, "onnx", tmp_path / "grid.npy")
    np.testing.assert_allclose(grid, np.load(RECORDED / "grids/onnx.npy"), atol=1e-4)


def test_a_program_written_for_the_released_client(server, sample):
    output_of(BIN / "released_client_program", server.target, sample, RECORDED / "grids/colour.npy")
