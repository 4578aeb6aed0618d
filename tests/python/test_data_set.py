"""What a nuScenes-schema data set's frames hold for each code base. No server is needed."""

import json

import numpy as np
import pytest

from bevserve import Axis, Grid, InputError, Rig
from bevserve.calibration.code_bases import CODE_BASES
from bevserve.history import History
from bevserve.logs.lidar import bevfusion_bounds
from bevserve.logs.nuscenes import NuscenesLog, NuscenesOptions
from tests.e2e.vehicle import RIG
from tests.python import drives
from tests.python.drives import LIDAR_TO_EGO, pose_of
from tests.python.programs import bevtools

inv = np.linalg.inv
HISTORY = History(1, 0.5)


@pytest.fixture(scope="module")
def data_set(tmp_path_factory):
    return drives.write_drives(tmp_path_factory.mktemp("drives") / "set", "aaab")


def entries(data_set, code_base, **options):
    ego = CODE_BASES[code_base]
    options = NuscenesOptions(ego.to_world, **options)
    return list(NuscenesLog(data_set, (), ego.reference, ego.lidar_grid, options))


@pytest.mark.parametrize(
    ("code_base", "flags"),
    [
        ("bevdet", "--reference CAM_FRONT_LEFT"),
        ("flashocc", "--reference CAM_FRONT_LEFT"),
        ("lss", "--reference none"),
        ("bevdepth", "--reference none"),
        ("bevfusion", "--reference LIDAR_TOP --lidar-grid"),
    ],
)
def test_import_for_a_code_base(data_set, code_base, flags):
    done, spelt_out = (
        bevtools("import", "nuscenes", data_set, *words)
        for words in (("--for", code_base), flags.split())
    )
    assert Rig.from_dict(json.loads(done.stdout)).names == RIG.names
    assert (done.stdout, spelt_out.stderr) == (spelt_out.stdout, "")
    assert done.stderr == f"note: --for {code_base} means {flags}\n"


def test_import_says_what_it_chose_and_refuses_a_contradiction(data_set):
    assert "using --reference LIDAR_TOP" in bevtools("import", "nuscenes", data_set).stderr
    for flags in (["--reference", "none"], ["--lidar-grid"]):
        done = bevtools("import", "nuscenes", data_set, "--for", "bevdet", *flags)
        assert (done.returncode, "leave out either" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("code_base", "wanted"),
    [
        ("bevdet", pose_of(2, "CAM_FRONT")),
        ("lss", pose_of(2, "LIDAR_TOP")),
        ("bevdepth", np.mean([pose_of(2, name) for name in RIG.names], 0)),
        ("bevfusion", pose_of(2, "LIDAR_TOP") @ LIDAR_TO_EGO),
    ],
)
def test_the_way_to_the_world(data_set, code_base, wanted):
    place = entries(data_set, code_base)[2].locate()
    np.testing.assert_allclose(place.grid_to_world, wanted, rtol=0, atol=1e-5)


@pytest.mark.parametrize("code_base", CODE_BASES)
def test_ego_motion_puts_the_cameras_where_a_model_without_history_has_them(data_set, code_base):
    plain, temporal = (entries(data_set, code_base, history=h)[2].load() for h in (None, HISTORY))
    assert plain.ego_motion is None
    motion = temporal.ego_motion
    for camera in temporal.rig.cameras:
        moved = inv(motion.reference_to_world) @ motion.ego_to_world[camera.name]
        wanted = plain.rig.camera(camera.name).camera_to_ego
        np.testing.assert_allclose(moved @ camera.camera_to_ego, wanted, atol=1e-7)


def test_scenes_that_overlap_in_time_are_kept_apart(tmp_path):
    data_set = drives.write_drives(tmp_path / "set", "abab")
    assert [e.id for e in entries(data_set, "lss")] == ["s0", "s1", "s2", "s3"]
    assert [e.id for e in entries(data_set, "lss", history=HISTORY)] == ["s0", "s2", "s1", "s3"]
    assert [e.id for e in entries(data_set, "lss", scenes={"scene-b"})] == ["s1", "s3"]
    with pytest.raises(InputError, match="no sample of 'scene-c'"):
        entries(data_set, "lss", scenes={"scene-c"})


@pytest.mark.parametrize(("sample", "sweeps"), [(0, 1), (1, 7), (2, 10), (3, 1)])
def test_points_are_the_last_sweeps_of_the_scene_in_the_grids_frame(data_set, sample, sweeps):
    key, wanted = sample * drives.SWEEPS_PER_KEY, []
    for sweep in range(key, key - sweeps, -1):
        points = drives.sweep_points(sweep)[int(sweep != key) :, :3]
        to_grid = inv(pose_of(sample, "CAM_FRONT_LEFT")) @ drives.sweep_pose(sweep) @ LIDAR_TO_EGO
        wanted.append(points @ to_grid[:3, :3].T + to_grid[:3, 3])
    points = entries(data_set, "bevdet", points=True)[sample].load().points
    np.testing.assert_allclose(points, np.concatenate(wanted), atol=1e-5)


def test_bevfusions_points_are_cropped_in_the_lidars_frame(data_set):
    grid = Grid(Axis(-4, 1, 8), Axis(-3, 1, 6), Axis(-10, 20, 1), "xy", "truncate", 1, "features")
    entry = entries(data_set, "bevfusion", points=True, point_bounds=bevfusion_bounds(grid))[0]
    points = drives.sweep_points(0)[:, :3]
    wanted = points[(np.abs(points) < [4, 3, 3]).all(1)]
    assert 1 < len(wanted) < len(points) - 1
    np.testing.assert_allclose(entry.load().points, wanted, atol=1e-5)


def test_a_sweep_that_is_cut_short_is_named(tmp_path):
    data_set = drives.write_drives(tmp_path / "set", "aa")
    (data_set / "FILES/sweep3.pcd.bin").write_bytes(bytes(30))
    with pytest.raises(InputError, match=r"sweep3\.pcd\.bin: it has 30 bytes"):
        entries(data_set, "bevfusion", points=True)[1].load()


def test_a_lens_can_be_named_for_the_coefficients_in_a_table(tmp_path):
    data_set = drives.write_drives(tmp_path / "set", "a")
    (table,) = data_set.rglob("calibrated_sensor.json")
    records = [
        r | {"camera_distortion": [-0.04, 0.02, 0, 0]} for r in json.loads(table.read_text())
    ]
    table.write_text(json.dumps(records))
    (entry,) = entries(data_set, "bevdet", lens="equidistant")
    assert {camera.distortion.model for camera in entry.load().rig.cameras} == {"equidistant"}
