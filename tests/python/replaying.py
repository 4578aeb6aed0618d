"""What the tests of replay share: a small rig, its pictures, and a server for them."""

import numpy as np
import pytest

from bevserve import Camera, Client, EgoMotion, Rig
from examples.demo.street import camera_pose
from tests.e2e import wire
from tests.e2e.conftest import serve
from tests.python.logs import LAG, PERIOD, START, ego_pose
from tests.python.programs import bevtools

VIEW = """encoder: colour, input_size: [24, 32], stride: 2, depth: [1, 9, 0.5],
    grid: {x_range: [-8, 8, 0.5], y_range: [-8, 8, 0.5], z_range: [-3, 3, 6]}"""
RIG = Rig(
    [
        Camera(name, 64, 48, [41, 0, 31, 0, 42, 25], camera_pose((0.71, 0.13, 1.4), yaw, 9, 1))
        for name, yaw in (("front", 3), ("left", 71), ("right", -83))
    ]
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("replay") / "models.yaml"
    named = f"name: named, cameras: {RIG.names}, strict_cameras: false"
    config.write_text(f"models: [{{name: small, {VIEW}}}, {{{named}, {VIEW}}}]")
    yield from serve("--backend", "cpu", "--config", config, "--max-message-mib", "16")


@pytest.fixture(scope="module")
def grid_of(server):
    def grid(n, names=RIG.names, model="small", rig=RIG, **options):
        return client.infer(model, rig, {name: picture(n, name) for name in names}, **options).array

    with Client(server.target) as client:
        yield grid


def picture(n, name):
    random = np.random.default_rng([n, *name.encode()])
    return wire.encode(random.integers(0, 256, (48, 64, 3), np.uint8), "JPEG")


@pytest.fixture
def replay(server, tmp_path):
    def run(*words, model="small"):
        where = "--out", tmp_path / "out", "--target", server.target
        return bevtools("replay", *where, "--model", model, *words)

    return run


def grids(tmp_path):
    return {file.stem: np.load(file) for file in (tmp_path / "out/grid").glob("*")}


def by_number(tmp_path):
    return {(int(time) - START) // PERIOD: grid for time, grid in grids(tmp_path).items()}


def motion(n):
    time = START + n * PERIOD
    return EgoMotion(
        ego_pose(time), {name: ego_pose(time + i * LAG) for i, name in enumerate(RIG.names)}
    )


TOO_LARGE = "--max-message-mib allows 16777216"
