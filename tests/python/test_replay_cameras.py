"""Which of a bag's topics are cameras, where they are, and which images make a frame."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from bevserve import Camera, Distortion, EgoMotion, Rig
from bevserve._arrays import invert
from bevserve.calibration.poses import OPTICAL_TO_BODY, make_pose
from bevserve.errors import InputError
from bevserve.logs.transforms import Link, Moment, Transforms
from tests.e2e import wire
from tests.python import logs
from tests.python.logs import LAG, PERIOD, START
from tests.python.programs import bevtools
from tests.python.replaying import RIG, by_number, grid_of, grids, motion, picture, replay, server

__all__ = ["grid_of", "replay", "server"]

FRONT, LEFT, _ = RIG.cameras
ALONE = Rig([FRONT])
DEPTH_PNG = wire.encode(np.full((48, 64), 3000, np.uint16), "PNG")


def moved(camera, pose, name=None):
    return Camera(name or camera.name, camera.width, camera.height, camera.intrinsics, pose)


def turned(axes, degrees, position=(0, 0, 0)):
    return make_pose(Rotation.from_euler(axes, degrees, True).as_matrix(), position)


def imported(path, *flags):
    done = bevtools("import", "log", path, *flags)
    assert done.returncode == 0, done.stderr
    return Rig.from_dict(json.loads(done.stdout))


def inspected(path, *flags):
    return json.loads(bevtools("inspect", path, "--json", *flags).stdout)


@pytest.fixture
def bag(tmp_path):
    return tmp_path / "a.mcap"


@pytest.fixture
def assert_front_alone(tmp_path, grid_of):
    def check(rig=ALONE):
        np.testing.assert_equal(grids(tmp_path), {str(START): grid_of(0, ["front"], rig=rig)})

    return check


def write_front(log):
    log.mount(FRONT)
    log.image("front", START, picture(0, "front"))


@pytest.fixture
def lossy(bag):
    """The left camera lost its third image."""
    return logs.write_bag(bag, RIG, lambda *key: None if key == (2, "left") else picture(*key), 5)


def test_a_lost_image_is_never_replaced_by_its_neighbour(replay, lossy, tmp_path):
    done = replay(lossy, "--tolerance-ms", "500")
    assert (done.returncode, done.stdout) == (1, "4 frames written, 0 already there, 1 failed\n")
    assert f"{START + 2 * PERIOD}: error: 'left' has no image" in done.stderr
    assert sorted(by_number(tmp_path)) == [0, 1, 3, 4]


def losing(bag, name, lost):
    def pictures(n, camera):
        return None if camera == name and n in lost else picture(n, camera)

    return logs.write_bag(bag, RIG, pictures, 20)


@pytest.mark.parametrize("name", ["front", "right"])
@pytest.mark.parametrize("lost", [range(2, 20), range(9), range(1, 19), range(1, 20), [7]])
def test_a_dead_cameras_frames_fail(replay, bag, tmp_path, name, lost):
    done = replay(losing(bag, name, lost))
    assert (done.returncode, done.stdout.endswith(f", {len(lost)} failed\n")) == (1, True)
    assert set(by_number(tmp_path)) == set(range(20)) - set(lost)
    assert replay(bag, "--accept", "missing_camera").returncode == 0


@pytest.mark.parametrize("name", ["front", "right"])
def test_cameras_may_start_and_stop_a_little_apart(replay, bag, tmp_path, name):
    assert replay(losing(bag, name, [0, 1, 19])).returncode == 0
    assert set(by_number(tmp_path)) == set(range(2, 19))


def test_the_slowest_camera_must_come_first(replay, bag, tmp_path):
    assert "name it first with --camera" in replay(losing(bag, "left", range(1, 20, 2))).stderr
    assert replay(losing(bag, "front", range(1, 20, 2))).returncode == 0


def test_a_camera_with_no_images_at_all_is_missed(replay, bag):
    done = replay(losing(bag, "left", range(20)))
    assert (done.returncode, "'/left/camera_info' has no images" in done.stderr) == (1, True)
    assert replay(bag, "--camera", "front=/front/image_raw/compressed").returncode == 0


@pytest.mark.parametrize("name", ["front", "left"])
def test_a_model_that_allows_it_goes_without_a_camera(replay, bag, grid_of, tmp_path, name):
    for _ in range(2):
        done = replay(losing(bag, name, [2]), model="named")
        assert (done.returncode, "1 warning of missing_camera" in done.stdout) == (0, True)
    others = [each for each in RIG.names if each != name]
    poses = motion(2).ego_to_world | {name: motion(2).reference_to_world}
    wanted = grid_of(2, others, "named", ego_motion=EgoMotion(motion(2).reference_to_world, poses))
    np.testing.assert_equal(by_number(tmp_path)[2], wanted)
    (file,) = (tmp_path / "out/warnings").iterdir()
    (warning,) = json.loads(file.read_text())
    assert (file.stem, warning["code"]) == (str(START + 2 * PERIOD), "missing_camera")
    assert replay(losing(bag, name, []), model="named").returncode == 0
    assert not file.exists()


def test_different_images_with_one_stamp_fail(replay, bag, tmp_path):
    with logs.Ros2Log(bag) as log:
        log.mount(FRONT)
        for n, shown in (0, 0), (0, 0), (1, 1), (1, 2):
            log.image("front", START + n * PERIOD, picture(shown, "front"))
    assert "different images have this stamp" in replay(bag).stderr
    assert list(by_number(tmp_path)) == [0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tolerance-ms", "30"], "the stamps of 'right' are 0.04 s ahead of those of 'front'"),
        (["--tolerance-ms", "nan"], "give milliseconds"),
        (["--ego-frame", "baselink"], "did you mean 'base_link'"),
        (["--world-frame", "map"], "--world-frame: unknown tf frame 'map'"),
        (["--camera", "a=/left/image/compressed"], "did you mean '/left/image_raw/compressed'"),
        (["--clock-offset", "lift=1"], "did you mean 'left'"),
        (["--clock-offset", "left=soon"], "give NAME=SECONDS"),
    ],
)
def test_a_wrong_flag_is_named(replay, lossy, flags, cause):
    done = replay(lossy, *flags)
    assert (done.returncode > 0, cause in done.stderr) == (True, True), done.stderr


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("range", "16UC1; png compressed "),
        ("range", "32FC1; compressedDepth png"),
        ("depth", "mono16; png compressed "),
        ("aligned_depth_to_color", "png"),
    ],
)
def test_a_depth_topic_is_no_camera(replay, bag, assert_front_alone, name, form):
    with logs.Ros2Log(bag) as log:
        write_front(log)
        log.info(moved(FRONT, np.eye(4), name), START, frame="front")
        log.image(name, START, DEPTH_PNG, form, frame="front")
    assert f"'/{name}/image_raw/compressed' is left out: it is a depth image" in replay(bag).stderr
    assert_front_alone()


def test_a_foxglove_overlay_in_ros_2_is_no_camera(replay, bag, assert_front_alone):
    with logs.Ros2Log(bag) as log:
        fields = {"timestamp": logs.stamp(10**9), "frame_id": "front", "data": picture(1, "left")}
        log.write("foxglove_msgs/msg/CompressedImage", "/debug/overlay", START, fields)
        write_front(log)
    assert "'/debug/overlay' is left out: it has no camera info of its own" in replay(bag).stderr
    assert_front_alone()


def test_one_camera_on_several_topics(replay, bag, assert_front_alone):
    with logs.Ros2Log(bag) as log:
        write_front(log)
        log.image("front", START, picture(1, "front"), topic="image_rect/compressed")
        log.image("front", START, picture(2, "front"), topic="debug/image/compressed")
    assert "choose with --camera NAME=TOPIC" in replay(bag).stderr
    assert "'/front/image_rect/compressed' is left out" in replay(bag, "--images", "raw").stderr
    assert_front_alone()


@pytest.mark.parametrize("name", ["semantic_segmentation_front", "second"])
def test_a_simulators_labels_are_never_pooled(replay, bag, assert_front_alone, name):
    with logs.Ros2Log(bag) as log:
        write_front(log)
        log.mount(moved(FRONT, FRONT.camera_to_ego, name))
        log.image(name, START, picture(0, name))
    if name == "second":
        assert "have one pose" in replay(bag).stderr
    flags = ["--camera", "front=/front/image_raw/compressed"] * (name == "second")
    assert replay(bag, *flags).returncode == 0
    assert_front_alone()


@pytest.mark.parametrize("grey_images", [2, 3])
def test_a_grey_transport_never_stands_in_for_colour(replay, bag, assert_front_alone, grey_images):
    grey = wire.encode(np.zeros((48, 64), np.uint8), "JPEG")
    with logs.Ros2Log(bag) as log:
        write_front(log)
        for n in range(grey_images):
            log.image("front", START + n * PERIOD, grey, topic="image_raw/foxglove")
    if grey_images == 3:
        assert "has only 1 images, and '/front/image_raw/foxglove' has 3" in replay(bag).stderr
    else:
        assert replay(bag).returncode == 0
        assert_front_alone()


def test_zeros_in_k_or_after_the_coefficients(bag):
    coefficients = [-0.03, 0.035, 0.001, 0.002, -0.012]
    with logs.Ros2Log(bag) as log:
        log.info(FRONT, 0, d=[*coefficients, 0, 0, 0])
        log.info(LEFT, 0, k=[0] * 9)
        for camera in FRONT, LEFT:
            log.tf("/tf_static", 0, camera.name, "base_link", camera.camera_to_ego)
            log.image(camera.name, START, picture(0, camera.name))
    (front,) = imported(bag, "--cameras", "front", "--images", "raw").cameras
    assert front.distortion == Distortion("plumb_bob", coefficients)
    (left,) = imported(bag, "--cameras", "left", "--images", "rectified").cameras
    np.testing.assert_equal(left.intrinsics, LEFT.intrinsics)


BASELINE = 0.54
BESIDE = make_pose(np.eye(3), (BASELINE, 0, 0))
SECOND = moved(FRONT, FRONT.camera_to_ego @ BESIDE, "second")
SECOND_P = np.column_stack([FRONT.intrinsics, [-41 * BASELINE, 0, 0]]).ravel()


@pytest.mark.parametrize("first_is_recorded", [True, False])
@pytest.mark.parametrize("frame", ["front", "second"])
def test_the_baseline_in_p_moves_a_camera_once(bag, frame, first_is_recorded):
    with logs.Ros2Log(bag) as log:
        for camera in FRONT, SECOND:
            log.tf("/tf_static", 0, camera.name, "base_link", camera.camera_to_ego)
        if first_is_recorded:
            write_front(log)
        log.info(SECOND, START, frame, p=SECOND_P)
        log.image("second", START, picture(0, "second"), frame=frame)
    pose = imported(bag).camera("second").camera_to_ego
    np.testing.assert_allclose(pose, SECOND.camera_to_ego, atol=1e-12)
    assert any("a baseline of 0.540 m" in note for note in inspected(bag)["notes"])


def test_a_baseline_that_only_later_camera_info_has(bag):
    with logs.Ros2Log(bag) as log:
        write_front(log)
        log.info(SECOND, START, "front", k=[0] * 9, p=[0] * 12)
        log.info(SECOND, START + PERIOD, "front", p=SECOND_P)
        for time in START, START + PERIOD:
            log.image("second", time, picture(0, "second"), frame="front")
    pose = imported(bag).camera("second").camera_to_ego
    np.testing.assert_allclose(pose, SECOND.camera_to_ego, atol=1e-12)


def test_images_that_change_their_frame_are_refused(replay, bag):
    with logs.Ros2Log(bag) as log:
        log.image("front", START - PERIOD, picture(1, "front"), frame="spare")
        write_front(log)
    assert "its images name both 'spare' and 'front'" in replay(bag).stderr
    assert replay(bag, "--accept", "frame_id").returncode == 0


@pytest.mark.parametrize("images", ["raw", "rectified"])
def test_a_pair_that_is_not_parallel(bag, images):
    """The expected poses are those from which stereoRectify would have made R and P."""
    to_rectified = {"front": turned("yz", [2, 1]), "second": turned("yx", [-3, 1])}
    rectified = FRONT.camera_to_ego @ invert(to_rectified["front"])
    with logs.Ros2Log(bag) as log:
        log.tf("/tf_static", 0, "front", "base_link", FRONT.camera_to_ego)
        log.info(FRONT, 0, r=to_rectified["front"][:3, :3].ravel())
        log.info(SECOND, 0, "front", p=SECOND_P, r=to_rectified["second"][:3, :3].ravel())
        for name in to_rectified:
            log.image(name, START, picture(0, name), frame="front")
    for camera, pose in zip(
        imported(bag, "--images", images).cameras, [rectified, rectified @ BESIDE], strict=True
    ):
        wanted = pose @ to_rectified[camera.name] if images == "raw" else pose
        np.testing.assert_allclose(camera.camera_to_ego, wanted, atol=1e-12)


def test_a_frame_with_x_forward_is_diagnosed_and_can_be_read(
    replay, bag, assert_front_alone, tmp_path
):
    with logs.Ros2Log(bag) as log:
        log.mount(moved(FRONT, FRONT.camera_to_ego @ invert(OPTICAL_TO_BODY)))
        log.image("front", START, picture(0, "front"))
    done = replay(bag)
    assert "the calibration looks wrong: axes (front): " in done.stderr
    assert "give --axes body" in done.stderr
    assert (done.returncode, (tmp_path / "out").exists()) == (1, False)
    assert replay(bag, "--axes", "body").stderr == ""
    assert_front_alone()


def test_a_camera_that_is_binned_twice_is_diagnosed(replay, bag):
    with logs.Ros2Log(bag) as log:
        log.info(FRONT, START, width=256, height=192, binning_x=4, binning_y=4)
        write_front(log)
    assert "the calibration looks wrong: resolution (front): " in replay(bag).stderr
    assert replay(bag, "--accept", "resolution").returncode == 0


@pytest.mark.parametrize("stamp", [0, START + 2 * PERIOD])
def test_a_static_transform_that_is_sent_again(replay, bag, grid_of, tmp_path, stamp):
    later = moved(FRONT, turned("z", 10) @ FRONT.camera_to_ego)
    with logs.Ros2Log(bag) as log:
        log.mount(FRONT, START + PERIOD)
        for n in range(4):
            log.image("front", START + n * PERIOD, picture(n, "front"))
        log.latency += START + 2 * PERIOD - stamp
        log.tf("/tf_static", stamp, "front", "base_link", later.camera_to_ego)
    assert "tf gives 'front' more than one pose on tf_static" in replay(bag).stderr
    rigs = ALONE, ALONE, Rig([later]), Rig([later])
    wanted = {str(START + n * PERIOD): grid_of(n, ["front"], rig=r) for n, r in enumerate(rigs)}
    np.testing.assert_equal(grids(tmp_path), wanted)


def test_faults_of_tf_that_no_camera_meets(replay, bag, assert_front_alone):
    with logs.Ros2Log(bag) as log:
        write_front(log)
        for child, parent in ("mesh", "base_link"), ("mesh", "imu"), ("a", "b"), ("b", "a"):
            log.tf("/tf_static", 0, child, parent, np.eye(4))
        log.tf("/tf_static", 1, "front", "front", np.eye(4))
        log.tf("/tf_static", 2, "front", "base_link", np.eye(4), rotation={"w": 0})
        log.tf("/tf_static", 3, "front", "base_link", np.eye(4), translation={"x": np.nan})
    assert replay(bag).stderr.count("are ignored as tf2 ignores them") == 3
    assert_front_alone()


def along_x(parent, x):
    return Link(parent, (x, 0, 0, 0, 0, 0, 1))


def test_a_parent_that_changes_is_followed():
    tree = Transforms(patience=5)
    for child, x in ("truck", 100), ("trailer", 200):
        tree.add(child, along_x("map", x), Moment(0, 0), static=True)
    for time, parent, x in (
        (10, "truck", 0),
        (20, "truck", 2),
        (30, "trailer", 8),
        (40, "trailer", 9),
    ):
        tree.add("camera", along_x(parent, x), Moment(time, time), static=False)
    found = [tree.lookup("camera", "map", Moment(t, t))[0, 3] for t in (5, 15, 29, 30, 35, 45)]
    assert found == [99, 101, 102, 208, 208.5, 209.5]
    with pytest.raises(InputError, match="no nearer than"):
        tree.lookup("camera", "map", Moment(46, 46))
    tree.add("camera", along_x("truck", 7), Moment(0, 50), static=True)
    assert [tree.lookup("camera", "map", Moment(t, t))[0, 3] for t in (15, 900)] == [101, 107]


def test_rotations_are_interpolated_as_scipy_does():
    turns = Rotation.from_quat(np.random.default_rng(1).normal(size=(30, 4)))
    tree = Transforms(patience=0)
    for n, turn in enumerate(turns):
        tree.add("a", Link("b", (0, 0, 0, *turn.as_quat())), Moment(10 * n, 0), static=False)
    times = range(0, 290, 7)
    found = [tree.lookup("a", "b", Moment(time, 0))[:3, :3] for time in times]
    np.testing.assert_allclose(
        found, Slerp(range(0, 300, 10), turns)(times).as_matrix(), atol=1e-12
    )


def write_images(log, names=RIG.names):
    for name in names:
        log.image(name, START, picture(0, name))


def test_with_no_tf_the_poses_come_from_flags(replay, bag, assert_front_alone, tmp_path):
    with logs.Ros2Log(bag) as log:
        log.info(FRONT, START)
        write_images(log, ["front"])
    assert "it has no tf, so nothing says where 'front' is mounted" in replay(bag).stderr
    pose = ",".join(map(str, FRONT.camera_to_ego.ravel()))
    flags = "--axes", "optical", "--pose"
    assert "unknown camera 'rear'" in bevtools("import", "log", bag, *flags, f"rear={pose}").stderr
    imported(bag, *flags, f"front={pose}").save(tmp_path / "rig.json")
    assert replay(bag, "--rig", tmp_path / "rig.json").stderr == ""
    assert_front_alone()


def test_with_no_camera_info_a_rig_comes_from_a_file(replay, bag, grid_of, tmp_path):
    with logs.Ros2Log(bag) as log:
        write_images(log, [*RIG.names, "cabin"])
    assert "it has no camera info; take the calibration from a file" in replay(bag).stderr
    assert len(inspected(bag)["lacks"]) == 2
    rig, file = Rig(RIG.cameras[::-1], turned("z", 0, (2, 0, 0))), tmp_path / "rig.json"
    Rig([*RIG.cameras, moved(FRONT, np.eye(4), "rear")]).save(file)
    assert "the rig's camera 'rear' is named in none of" in replay(bag, "--rig", file).stderr
    rig.save(file)
    assert "--lens does not apply" in replay(bag, "--rig", file, "--lens", "equidistant").stderr
    assert "'/cabin/image_raw/compressed' is left out" in replay(bag, "--rig", file).stderr
    np.testing.assert_equal(grids(tmp_path), {str(START): grid_of(0, rig=rig)})


def test_a_rig_is_imported_from_a_log(lossy):
    rig = imported(lossy)
    assert rig.names == RIG.names
    for found, wanted in zip(rig.cameras, RIG.cameras, strict=True):
        np.testing.assert_equal(found.intrinsics, wanted.intrinsics)
        np.testing.assert_allclose(found.camera_to_ego, wanted.camera_to_ego, atol=1e-12)
    assert imported(lossy, "--camera", "eye=/left/image_raw/compressed").names == ["eye"]


def test_a_urdf_places_a_logs_cameras(bag, tmp_path):
    with logs.Ros2Log(bag) as log:
        for camera in FRONT, LEFT:
            log.info(camera, START)
            log.image(camera.name, START, picture(0, camera.name), frame="mast")
    (urdf := tmp_path / "robot.urdf").write_text(
        '<robot name="r"><link name="base_link"/><link name="mast"/><joint name="j" type="fixed">'
        '<parent link="base_link"/><child link="mast"/><origin xyz="1 0 2"/></joint></robot>'
    )
    flags = "--urdf", urdf, "--axes", "body"
    assert "would be at the same frame" in bevtools("import", "log", bag, *flags).stderr
    rig = imported(bag, *flags, "--pose", "left=0,1,0,0,0,0@mast")
    for camera, position in zip(rig.cameras, [(1, 0, 2), (1, 1, 2)], strict=True):
        np.testing.assert_equal(camera.camera_to_ego, turned("z", 0, position) @ OPTICAL_TO_BODY)


def write_offset_clock(bag, frames, log_times_follow):
    with logs.Ros2Log(bag) as log:
        for camera, offset in (FRONT, 0), (LEFT, 37 * 10**9):
            log.mount(camera)
            log.latency = 0 if log_times_follow else -offset
            for n in range(frames):
                log.image(camera.name, START + n * 10**9 + offset, picture(n, camera.name))


@pytest.mark.parametrize("log_times_follow", [True, False])
@pytest.mark.parametrize("frames", [3, 40])
def test_a_clock_offset_is_named(replay, bag, grid_of, tmp_path, frames, log_times_follow):
    """In the longer log, images that are 37 s apart have the same stamps."""
    write_offset_clock(bag, frames, log_times_follow)
    done = replay(bag)
    assert done.returncode == 1
    assert "the stamps of 'left' are 37 s ahead of those of 'front'" in done.stderr
    assert "--clock-offset 'left=37'" in done.stderr
    assert [topic["clock_offset_s"] for topic in inspected(bag)["topics"]] == [0, 37]
    assert replay(bag, "--clock-offset", "left=37").stderr == ""
    found = grids(tmp_path)
    assert len(found) == frames
    wanted = grid_of(1, ["front", "left"], rig=Rig([FRONT, LEFT]))
    np.testing.assert_equal(found[str(START + 10**9)], wanted)


def write_late_camera(bag, stamps, log_times):
    """The left camera's images have these stamps, and the recorder hears them at these times."""
    with logs.Ros2Log(bag) as log:
        for camera, times in (
            (FRONT, zip(*[range(40)] * 2, strict=True)),
            (LEFT, zip(stamps, log_times, strict=True)),
        ):
            log.mount(camera)
            for n, heard in times:
                log.latency = (heard - n) * PERIOD
                log.image(camera.name, START + n * PERIOD, picture(heard % 40, camera.name))
    return bag


@pytest.mark.parametrize(
    ("stamps", "log_times", "cause"),
    [
        (range(8, 48), range(8, 48), "0.8 s ahead"),
        (range(8, 47), range(8, 47), "0.8 s ahead"),
        (range(-4, 36), range(-4, 36), "0.4 s behind"),
        (range(8, 30), range(22), "0.8 s ahead"),
        (range(40), range(40, 80), "4 s behind"),
    ],
)
def test_a_likely_clock_offset_is_refused(replay, bag, tmp_path, stamps, log_times, cause):
    done = replay(write_late_camera(bag, stamps, log_times))
    assert (done.returncode, f"the stamps of 'left' are {cause}" in done.stderr) == (1, True)
    assert not (tmp_path / "out").exists()
    assert "frames written" in replay(bag, "--clock-offset", "left=0").stdout


def test_a_corrected_clock_offset_leaves_no_wrong_result(replay, bag, grid_of, tmp_path):
    write_late_camera(bag, range(8, 48), range(40))
    assert "give --accept clock" in replay(bag, "--clock-offset", "left=-0.8").stderr
    assert " written, " in replay(bag, "--clock-offset", "front=-0.05", "--accept", "clock").stdout
    assert "begun with --clock-offset" in replay(bag, "--clock-offset", "left=0.8").stderr
    offsets = "--clock-offset", "front=0", "--clock-offset", "left=0.8"
    assert "1 result was removed" in replay(bag, *offsets).stdout
    wanted = {
        str(START + n * PERIOD): grid_of(n, ["front", "left"], rig=Rig([FRONT, LEFT]))
        for n in range(40)
    }
    np.testing.assert_equal(grids(tmp_path), wanted)
    assert {file.name for file in (tmp_path / "out/.inputs").iterdir()} == set(wanted)
    record = json.loads((tmp_path / "out/replay.json").read_text())
    assert record["corrections"] == {"--clock-offset": ["front=0", "left=0.8"]}


def test_images_of_another_size_than_their_camera_info(replay, bag):
    with logs.Ros2Log(bag) as log:
        log.info(FRONT, START, width=128, height=96)
        write_front(log)
    done = replay(bag)
    assert (done.returncode, done.stdout) == (1, "")
    assert "its image is 64 x 48, and its calibration is for 128 x 96" in done.stderr


def test_inspect_lists_a_log(lossy):
    report = inspected(lossy)
    keys = "camera", "width", "height", "images", "rate_hz", "gaps", "clock_offset_s"
    assert [[topic[key] for key in keys] for topic in report["topics"]] == [
        ["front", 64, 48, 5, 10, 0, 0],
        ["left", 64, 48, 4, 10, 1, LAG / 1e9],
        ["right", 64, 48, 5, 10, 0, 2 * LAG / 1e9],
    ]
    assert (report["frames"], report["lacks"]) == (4, [])
    lines = bevtools("inspect", lossy).stdout.splitlines()
    assert " ".join(lines[2].split()) == (
        "left /left/image_raw/compressed jpeg 64x48 4 10.00 1 +0.020 left"
    )
    assert lines[-1] == "4 frames can be replayed"


def test_inspect_lists_every_lack_and_escapes_the_logs_text(bag):
    with logs.Ros2Log(bag) as log:
        log.info(FRONT, START, k=[0] * 9)
        log.mount(FRONT, START)
        log.info(LEFT, START)
        log.image("front", START, picture(0, "front"), "jpeg\x1b[2J\n")
        write_images(log, ["left"])
    uncalibrated, unplaced = inspected(bag)["lacks"]
    assert "not calibrated" in uncalibrated
    assert "tf cannot place 'left'" in unplaced
    assert "jpeg\\x1b[2J\\n" in bevtools("inspect", bag).stdout
