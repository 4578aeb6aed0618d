"""How a live rig forms frames, on a clock that the tests set."""

import copy

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bevserve import InputError, Rig
from bevserve.calibration.poses import make_pose
from bevserve.live.frames import FrameFormer
from bevserve.live.poses import numbers_of
from tests.e2e.scenes import axis_rig

MS, START = 10**6, 1_700_000_000 * 10**9


def rig_of(names, stationary):
    cameras = [copy.copy(Rig.from_dict(axis_rig()).cameras[0]) for _ in names]
    for camera, name in zip(cameras, names, strict=True):
        camera.name = name
    return Rig(cameras, stationary=stationary)


def pose_at(ms):
    return make_pose(Rotation.from_euler("z", ms / 1000).as_matrix(), [4e6 + ms / 50, 0, 0])


def play(cameras, poses=None, late=None, allow_missing=False, pose_at=pose_at):
    """Stamps and lateness are in ms. Gives each frame's time, its forming's, and what it became."""
    former = FrameFormer(rig_of(cameras, poses is None), allow_missing, 50, 200)
    sources, late, formed = cameras | {"pose": poses or ()}, late or {}, []
    for now in range(6000):
        for name, stamps in sources.items():
            if (ms := now - late.get(name, 0)) not in stamps:
                continue
            if name == "pose":
                former.add_pose(START + ms * MS, numbers_of(pose_at(ms)), now / 1e3)
            else:
                former.add_image(name, START + ms * MS, ms, now / 1e3)
        while each := former.next_frame(now / 1e3):
            formed.append(((each.frame.timestamp_ns - START) // MS, now, each))
    return formed


def outcomes(formed):
    return {ms: fault.message if fault else frame.images for ms, _, (frame, fault) in formed}


def ticks(start=0, end=1000, step=100, without=()):
    return [ms for ms in range(start, end, step) if ms not in without]


def test_staggered_cameras_get_the_pose_of_their_own_exposure_without_waiting():
    cameras = {"a": ticks(100), "b": ticks(133), "c": ticks(61, 900)}
    formed = play(cameras, ticks(0, 1100, 20), late={"a": 30, "pose": 50})
    assert outcomes(formed) == {t: {"a": t, "b": t + 33, "c": t - 39} for t in ticks(100)}
    assert [now - ms for ms, now, _ in formed[1:]] == [90] * 8  # as the pose after b's comes
    for ms, _, (frame, _) in formed:
        poses = frame.ego_motion.ego_to_world
        np.testing.assert_allclose(frame.ego_motion.reference_to_world, pose_at(ms), 0, 1e-6)
        for name, stamp in frame.images.items():
            np.testing.assert_allclose(poses[name], pose_at(stamp), 0, 1e-6)


@pytest.mark.parametrize("step", [100, 300])
def test_a_faster_camera_gives_its_nearest_image(step):
    formed = play({"a": ticks(0, 901, step), "b": ticks(5, 920, 20)}, late={"a": 60})
    found = {t: images for t, images in outcomes(formed).items() if isinstance(images, dict)}
    assert found == {t: {"a": t, "b": t + 5} for t in ticks(0, 901, step)}
    # Until the first camera's second image, nothing says that it is slow, and has lost none.
    assert all(ms in found for ms, *_ in formed if ms > step or step < 200)


@pytest.mark.parametrize("allow_missing", [False, True])
@pytest.mark.parametrize("lost", "ab")
def test_a_camera_that_stops_and_comes_back_loses_no_frame_silently(lost, allow_missing):
    gap, phases = ticks(300, 800), {"a": 0, "b": 30}
    cameras = {n: [t + p for t in ticks() if n != lost or t not in gap] for n, p in phases.items()}
    found = outcomes(play(cameras, allow_missing=allow_missing))
    assert list(found) == ticks()
    for t, outcome in found.items():
        if t in gap and not allow_missing:
            assert outcome.startswith(f"{lost!r} has no image")
        else:
            assert outcome == {n: t + p for n, p in phases.items() if t + p in cameras[n]}


def test_an_image_does_not_stand_in_for_its_lost_neighbour():
    found = outcomes(play({"a": ticks(0, 300, 30), "b": ticks(0, 300, 30, [150])}, late={"a": 40}))
    assert "'b' has no image" in found.pop(150)
    assert found == {t: {"a": t, "b": t} for t in ticks(0, 300, 30, [150])}


@pytest.mark.parametrize("slow", "ab")
def test_a_camera_may_be_late_until_the_deadline(slow):
    cameras = {"a": ticks(), "b": ticks()}
    assert outcomes(play(cameras, late={slow: 190})) == {t: {"a": t, "b": t} for t in ticks()}
    formed = play(cameras, late={slow: 350})
    assert [ms for ms, *_ in formed] == ticks()
    assert all("raise deadline_ms" in text for text in outcomes(formed).values())


@pytest.mark.parametrize(
    ("poses", "late", "text"),
    [
        ([], 0, "no pose has come"),
        (ticks(0, 4000), 300, "raise deadline_ms"),
        (ticks(0, 2000), 0, "the newest pose is 1.000 s before"),
        (ticks(3000, 4000), 0, "the oldest pose is 0.100 s after"),
        ([0, 3000], 0, "no pose came for 3.000 s"),
    ],
)
def test_a_frame_without_poses_round_it_is_refused(poses, late, text):
    assert text in outcomes(play({"a": [2900]}, poses, {"pose": late}))[2900]


def test_a_jump_between_exposures_is_refused():
    def jumping(ms):
        return make_pose(np.eye(3), [50 * (ms > 110), 0, 0])

    formed = play({"a": [100], "b": [130]}, ticks(0, 200, 10), pose_at=jumping)
    assert "jumps 50.0 m" in outcomes(formed)[100]


@pytest.mark.parametrize(
    ("stamp", "text"),
    [
        (START - MS, "is before the last one"),
        (START, "push each image once"),
        (START // 1000, "on one clock"),
        (START + 3600 * 10**9, "on one clock"),
        (START / 1e9, "as an integer"),
        (START * 1000, "from 0 to"),
    ],
)
def test_a_wrong_stamp_is_refused_and_harms_no_later_one(stamp, text):
    former = FrameFormer(rig_of("a", True), False, 50, 200)
    former.add_image("a", START, 0, 0)
    with pytest.raises(InputError, match=text):
        former.add_image("a", stamp, 1, 0)
    former.add_image("a", np.int64(START + 100 * MS), 2, 0)
    assert [former.next_frame(0).frame.images for _ in range(2)] == [{"a": 0}, {"a": 2}]


def test_microseconds_never_come_to_look_right():
    former = FrameFormer(rig_of("a", True), False, 50, 200)
    former.add_image("a", 0, 0, 0)
    for n in range(1, 50):
        with pytest.raises(InputError, match="not microseconds"):
            former.add_image("a", n * 100_000, n, n / 10)


def test_images_do_not_pile_up_before_a_deadline():
    former, count = FrameFormer(rig_of("ab", True), False, 50, 10_000), 0
    for n in range(200):
        former.add_image("a", n * 100 * MS, n, 0)
        count += bool(former.next_frame(0))
    assert count == 200 - 63
