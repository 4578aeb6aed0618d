"""C++ written against the release builds and runs with the new headers, libraries and server."""

import copy
import re

import numpy as np
import pytest
import yaml

from tests.release import facts
from tests.release.drive import MODELS, grid_from_bevctl, serve
from tests.release.release import HERE, RECORDED, STORED, assert_kept, output_of


@pytest.fixture(scope="module")
def prefix(work):
    return work / "installed"


@pytest.fixture(scope="module")
def installed(prefix):
    return facts.install(prefix)


def configure(project, folder, *settings):
    launcher = "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"
    output_of("cmake", "-G", "Ninja", "-S", HERE / project, "-B", folder, launcher, *settings)


@pytest.fixture(scope="module")
def build(work, release, prefix, installed):
    """Builds a target of consumer/CMakeLists.txt, and returns the build folder."""
    folder = work / "consumer"
    configure("consumer", folder, f"-DRELEASE={release}", f"-DINSTALLED={prefix}")

    def build_target(target):
        output_of("cmake", "--build", folder, "--target", target)
        return folder

    return build_target


def test_every_program_and_library_is_installed_at_its_path(installed):
    assert_kept(facts.recorded("installed"), installed)


def test_installed_sources_include_only_installed_headers(prefix, installed):
    """Of new headers too, and of the LibTorch plug-in, which users compile from the archive."""
    sources = [path for path in installed if path.endswith((".h", ".cc"))]
    assert "server/runtime/plugins/torch/plugin.cc" in sources
    ours = re.compile(r'#include "((?:kernels|server|client|common|proto)/.*)"')
    for source in sources:
        root = "include/bevserve/" if source.startswith("include/") else ""
        for header in ours.findall((prefix / source).read_text()):
            assert root + header in installed, f"{source} includes it"


def test_each_header_compiles_alone(build):
    build("headers")


def test_the_released_consumer(build):
    output_of(build("consumer") / "released/consumer")


def test_the_released_plugin(build, sample, tmp_path):
    # Only the ONNX model, since that folder has no other plug-in.
    model = copy.deepcopy(MODELS["onnx"]) | {"colour_order": "bgr"}
    for network in (model["encoder"], model["head"]):
        network["path"] = str(STORED / network["path"])
    config = tmp_path / "models.yaml"
    config.write_text(yaml.safe_dump({"models": [model]}))
    with serve("--plugin-dir", build("plugin") / "plugins", config=config) as server:
        grid = grid_from_bevctl(server, sample, "onnx", tmp_path / "grid.npy")
    np.testing.assert_allclose(grid, np.load(RECORDED / "grids/onnx.npy"), atol=1e-4)


def test_the_manuals_client_calls_build_with_no_cuda_and_nothing_of_the_server(
    work, server, sample
):
    absent = "CUDAToolkit hwy spdlog prometheus-cpp opentelemetry-cpp yaml-cpp CLI11 JPEG PNG GTest"
    settings = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in absent.split()]
    folder = work / "client"
    configure(
        "client_only",
        folder,
        "-DCMAKE_CUDA_COMPILER=/absent",
        "-DCMAKE_BUILD_TYPE=Debug",
        "-DCMAKE_CXX_FLAGS_DEBUG=",
        *settings,
    )
    output_of("cmake", "--build", folder)
    output_of(folder / "client_program", server.target, sample, RECORDED / "grids/colour.npy")
