"""Where a bag's ego motion comes from, and whose tf is the vehicle's."""

import json

import numpy as np
import pytest

from bevserve.calibration.poses import make_pose
from tests.python import logs
from tests.python.logs import LAG, PERIOD, START, ego_pose
from tests.python.programs import bevtools
from tests.python.replaying import RIG, by_number, grid_of, motion, picture, replay, server

__all__ = ["grid_of", "replay", "server"]

FRAMES = 3
TIMES = [START + n * PERIOD + 7_000_000 for n in range(-1, FRAMES + 1)]
RAISED = make_pose(np.eye(3), (0.3, 0, 0.5))
IDENTITY = np.eye(4)


def other_pose(time):
    """Of a second robot, which goes the other way."""
    return make_pose(np.eye(3), (-(time - START) / 1e8, 3, 0))


def cameras(log, namespace="", tf="/tf_static", change=IDENTITY):
    for index, camera in enumerate(RIG.cameras):
        name = f"{namespace}{camera.name}"
        fields = {"header": log.header(0, camera.name), **logs.info_fields(camera)}
        log.write("sensor_msgs/msg/CameraInfo", f"/{name}/camera_info", 0, fields)
        log.tf(tf, 0, camera.name, "base_link", change @ camera.camera_to_ego)
        for n in range(FRAMES):
            log.image(
                name, START + n * PERIOD + index * LAG, picture(n, camera.name), frame=camera.name
            )


def drive(log, topic="/tf", child="base_link", parent="odom", pose=ego_pose, times=TIMES):
    for time in times:
        (log.odometry if "odom" in topic else log.tf)(topic, time, child, parent, pose(time))


def second_robot(log, namespace="/robot2"):
    drive(log, f"{namespace}/tf", pose=other_pose)
    for camera in RIG.cameras:
        log.tf(f"{namespace}/tf_static", 1, camera.name, "base_link", RAISED @ camera.camera_to_ego)


def under_footprint(log, topic):
    log.tf("/tf_static", 0, "base_link", "base_footprint", RAISED)
    drive(log, topic, "base_footprint", pose=lambda time: ego_pose(time) @ np.linalg.inv(RAISED))


def on_imu(log):
    log.tf("/tf_static", 0, "imu", "base_link", RAISED)
    drive(log, "/ins/odom", "imu", pose=lambda time: ego_pose(time) @ RAISED)


def in_map(log):
    drive(log)
    drive(log, child="odom", parent="map", pose=lambda _: RAISED)


@pytest.fixture
def bag(tmp_path):
    def write(*steps):
        with logs.Ros2Log(tmp_path / "a.mcap") as log:
            for step in steps:
                step(log)
        return tmp_path / "a.mcap"

    return write


@pytest.fixture
def assert_moving(tmp_path, grid_of):
    def check(done, numbers=range(FRAMES)):
        assert done.returncode == (len(numbers) < FRAMES), done.stderr
        wanted = {n: grid_of(n, ego_motion=motion(n)) for n in numbers}
        assert not any(np.array_equal(grid, grid_of(n)) for n, grid in wanted.items())
        np.testing.assert_equal(by_number(tmp_path), wanted)

    return check


@pytest.mark.parametrize(
    ("step", "world"),
    [
        (drive, "odom"),
        (in_map, "map"),
        (lambda log: under_footprint(log, "/tf"), "odom"),
        (lambda log: drive(log, times=[START + 30_000_000, START + 2 * PERIOD]), "odom"),
        (lambda log: drive(log, "/odom"), "odom"),
        (lambda log: under_footprint(log, "/odom"), "odom"),
        (on_imu, "odom"),
    ],
    ids=[
        "tf",
        "map",
        "footprint",
        "beyond the ends",
        "Odometry",
        "Odometry below",
        "Odometry above",
    ],
)
def test_recorded_motion_is_used_unasked(replay, bag, assert_moving, step, world):
    assert_moving(replay(path := bag(cameras, step)))
    assert json.loads(bevtools("inspect", path, "--json").stdout)["world_frame"] == world


def test_a_fixed_link_above_the_vehicle_is_no_odometry(replay, bag, grid_of, tmp_path):
    path = bag(cameras, lambda log: log.tf("/tf_static", 0, "base_link", "base_footprint", RAISED))
    assert "it has no odometry" in replay(path).stderr
    np.testing.assert_equal(by_number(tmp_path), {n: grid_of(n) for n in range(FRAMES)})


@pytest.mark.parametrize(
    ("steps", "cause", "mend"),
    [
        (
            [
                lambda log: drive(log, "/odom"),
                lambda log: drive(log, "/wheel/odom", pose=other_pose),
            ],
            "choose with --odometry",
            "--odometry /odom",
        ),
        (
            [lambda log: drive(log, "/localisation/tf")],
            "only '/localisation/tf' places 'base_link'",
            "--tf /tf --tf /localisation/tf",
        ),
    ],
)
def test_motion_that_may_be_anothers_is_refused(replay, bag, assert_moving, steps, cause, mend):
    path = bag(cameras, *steps)
    assert cause in replay(path).stderr
    assert_moving(replay(path, *mend.split()))


def test_a_rig_from_a_file_does_not_hide_the_odometry(replay, bag, assert_moving, tmp_path):
    RIG.save(rig := tmp_path / "rig.json")
    path = bag(cameras, lambda log: drive(log, child="vehicle"))
    assert (
        "it has the motion of 'vehicle' but not of 'base_link'" in replay(path, "--rig", rig).stderr
    )
    assert_moving(replay(path, "--rig", rig, "--ego-frame", "vehicle"))


@pytest.mark.parametrize(
    "steps",
    [
        (cameras, drive, second_robot),
        (second_robot, cameras, drive),
        (cameras, drive, lambda log: drive(log, "/tf_old", pose=other_pose)),
        (
            cameras,
            second_robot,
            lambda log: drive(log, "/odom"),
            lambda log: drive(log, "/robot2/odom", pose=other_pose),
        ),
        (
            lambda log: cameras(log, "car/", "/car/tf_static"),
            lambda log: drive(log, "/car/tf"),
            lambda log: second_robot(log, ""),
        ),
    ],
)
def test_another_robots_tf_is_left_out(replay, bag, assert_moving, steps):
    done = replay(bag(*steps))
    assert "is left out: it is another vehicle's tf" in done.stderr
    assert_moving(done)


def test_two_robots_with_no_sign_of_which_is_meant(replay, bag, assert_moving):
    path = bag(
        lambda log: cameras(log, tf="/a/tf_static"), lambda log: drive(log, "/a/tf"), second_robot
    )
    for done in replay(path), bevtools("import", "log", path):
        assert "both '/a/tf' and '/robot2/tf' place" in done.stderr
    assert "did you mean '/a/tf'" in replay(path, "--tf", "/b/tf").stderr
    assert bevtools("import", "log", path, "--tf", "/a/tf").returncode == 0
    assert_moving(replay(path, "--tf", "/a/tf"))


def test_another_robots_cameras_are_refused(replay, bag):
    path = bag(cameras, drive, lambda log: cameras(log, "robot2/", "/robot2/tf_static", RAISED))
    assert "looks like a camera of another vehicle" in replay(path).stderr


def test_a_jump_between_exposures_fails_its_frame(replay, bag, assert_moving):
    def relocalise(log):
        times = [*TIMES[:3], START + PERIOD + 17_000_000, *TIMES[3:]]
        drive(
            log,
            child="odom",
            parent="map",
            times=times,
            pose=lambda time: make_pose(np.eye(3), (0, 9 * (time > TIMES[2]), 0)),
        )

    done = replay(bag(cameras, drive, relocalise))
    assert "the vehicle jumps 9.0 m in 'map'" in done.stderr
    assert_moving(done, [0, 2])


def test_odometry_that_drops_out_fails_the_frames_meanwhile(replay, bag, assert_moving):
    done = replay(bag(cameras, lambda log: drive(log, times=[*TIMES[:3], START + 50 * PERIOD])))
    assert "and it moved meanwhile" in done.stderr
    assert_moving(done, [0, 1])
