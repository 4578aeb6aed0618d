"""The package as users get it, and the examples in its manual."""

import re
import shutil
import subprocess
import sys
import tempfile

import pytest

from bevserve import Rig, __version__
from examples.local_server import BIN, ROOT, Server
from tests.python import logs
from tests.python.programs import ENVIRONMENT, bevtools
from tests.python.test_import_data_sets import waymo_record
from tests.python.test_import_frames import URDF

PACKAGE = ROOT / "client/python"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def test_its_descriptors_are_the_servers():
    built, ours = BIN.parent / "proto/bevserve.binpb", PACKAGE / "bevserve/bevserve.binpb"
    assert ours.read_bytes() == built.read_bytes(), f"copy {built} to {ours}"


def test_its_version_is_the_servers():
    assert run(BIN / "bevserve", "--version") == bevtools("--version").stdout == f"{__version__}\n"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Installs by each route, with no network and with nothing but git on PATH."""
    folder = tmp_path_factory.mktemp("installed")
    repository = folder / "repository"
    shutil.copytree(PACKAGE, repository / "client/python")
    shutil.copy(ROOT / "pyproject.toml", repository)
    git = "git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *step)
    (folder / "path").mkdir()
    (folder / "path/git").symlink_to(shutil.which("git"))

    def pip(*arguments):
        offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"
        run(sys.executable, "-m", "pip", *arguments, *offline, env={"PATH": str(folder / "path")})

    pip("wheel", PACKAGE, "--wheel-dir", folder)
    (wheel,) = folder.glob(f"bevserve-{__version__}-py3-none-any.whl")
    pip("install", wheel, "--target", folder / "wheel")
    pip(
        "install", f"git+file://{repository}#subdirectory=client/python", "--target", folder / "git"
    )
    return folder


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    return {path for path in paths if "__pycache__" not in path.parts}


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_installs(installed, route):
    assert files_in(installed / route / "bevserve") == files_in(PACKAGE / "bevserve")
    environment = {"PYTHONPATH": str(installed / route)}
    assert "replay" in run(installed / route / "bin/bevtools", "--help", env=environment, cwd="/")


@pytest.fixture(scope="module")
def desk(tmp_path_factory, street):
    """The files that the manual's examples name."""
    folder = tmp_path_factory.mktemp("desk")
    shutil.copytree(street, folder / "street")
    for name in ("first", "second"):
        shutil.copytree(street, folder / "drive" / name)
    rig = Rig.load(street / "rig.json")
    logs.write_bag(
        folder / "drive.mcap",
        rig,
        lambda _, name: (street / f"{name}.jpg").read_bytes(),
        2,
        lag=10**6,
    )
    return folder


def examples(page):
    """Those that need a network or a cluster are marked `text`."""
    text = (ROOT / "docs" / page).read_text()
    return {kind: re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL) for kind in ("python", "sh")}


def run_page(page, desk, installed, server):
    path = f"{installed}/wheel/bin:{BIN}:{ENVIRONMENT['PATH']}"
    environment = ENVIRONMENT | {"PATH": path, "BEVSERVE_SERVER": server.target}
    blocks = examples(page)
    assert blocks["python"] or blocks["sh"]
    script = "\n".join(blocks["python"]).replace("127.0.0.1:50051", server.target)
    run(sys.executable, "-c", script, cwd=desk, env=environment)
    return run("bash", "-ec", "\n".join(blocks["sh"]), cwd=desk, env=environment)


def test_the_examples_of_python_and_replay(desk, installed, preset_server):
    run_page("python.md", desk, installed, preset_server)
    assert run_page("replay.md", desk, installed, preset_server).count(" 0 failed") == 3


def test_the_examples_of_transport(desk, installed):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("--backend", "cpu", "--shared-memory-socket", f"{folder}/memory") as server,
    ):
        run_page("transport.md", desk, installed, server)
        assert server.metrics()['bevserve_frames_total{code="OK",model="bevdet-r50"}'] == 1


def test_the_examples_of_calibration(desk, installed, preset_server, calibrations):
    for name, source in {
        "v1.0-mini": "lyft_nuscenes_schema",
        "infos.pkl": "mmdet3d/infos_v2.pkl",
        "000001.txt": "kitti/000001.txt",
        "av2-log": "av2",
        "front.yaml": "ros/equidistant.yaml",
        "left.yaml": "opencv/fisheye_left.yaml",
        "camchain.yaml": "kalibr/euroc_camchain.yaml",
    }.items():
        (desk / name).symlink_to(calibrations / source)
    (desk / "segment.tfrecord").write_bytes(waymo_record(1))
    (desk / "car.urdf").write_text(URDF.replace("left", "front"))
    (kit := desk / "sample_sensor_kit_description").mkdir()
    (kit / "sensors_calibration.yaml").write_text(
        "base_link: {camera0/camera_link: {x: 1, y: 0, z: 2, roll: 0, pitch: 0, yaw: 0}}"
    )
    assert "Nothing looks wrong" in run_page("calibration.md", desk, installed, preset_server)


def test_the_example_of_compare(desk, installed):
    run(
        sys.executable,
        "-m",
        "examples.bevdet_r50",
        desk / "example",
        "--tiny",
        "--formats",
        "onnx",
        "--device",
        "cpu",
        "--sample",
        desk / "street",
        cwd=ROOT,
    )
    (desk / "dump.pt").symlink_to("example/stages.pt")
    config = desk / "example/models.yaml"
    config.write_text(config.read_text().replace("name: onnx", "name: mine"))
    with Server("--backend", "cpu", "--config", config) as server:
        assert run_page("comparing.md", desk, installed, server).count("agrees") == 40
