"""The drives that the detector is trained and scored on: their pixels, labels and poses agree."""

import io

import numpy as np
import pytest
from PIL import Image

from bevserve import Boxes
from bevserve.calibration.nuscenes import Tables
from examples.detector import dataset, render, shapes
from examples.detector.drive import Drive
from examples.detector.frames import CENTRE, CLASS, SIZE, VELOCITY, Split, record
from examples.detector.mesh import Mesh
from examples.detector.rig import CAMERA_TO_EGO, INTRINSICS, RIG

SEED = Split.DEMO, 147


@pytest.fixture(scope="module")
def drive():
    return Drive(SEED, 10)


@pytest.fixture(scope="module")
def frames(drive):
    return [record(drive, seconds)[0] for seconds in (2, 2.1, 6)]


def test_a_seed_gives_the_same_files_and_another_split_gives_others(frames):
    assert record(Drive(SEED, 10), 2)[0].jpegs == frames[0].jpegs
    assert record(Drive((Split.TRAINING, SEED[1]), 10), 2)[0].jpegs != frames[0].jpegs
    camera = RIG.cameras[0]
    assert Image.open(io.BytesIO(frames[0].jpegs[0])).size == (camera.width, camera.height)


def test_the_vehicle_turns_and_its_calibration_changes_from_frame_to_frame(frames):
    first, _, last = frames
    motion = np.linalg.inv(first.ego_to_world) @ last.ego_to_world
    assert abs(np.arctan2(motion[1, 0], motion[0, 0])) > 0.3
    assert np.abs(first.cameras_in(first) - CAMERA_TO_EGO).max() > 0.2
    assert np.abs(first.cameras_in(first) - last.cameras_in(last)).max() > 0.005


def test_a_label_goes_where_its_velocity_says(frames):
    before, after, _ = frames
    boxes = [
        Boxes.from_rows(frame.labels, shapes.CLASSES).transformed(frame.ego_to_world)
        for frame in (before, after)
    ]
    # No two bodies have the same size.
    old, new = np.nonzero((before.labels[:, None, SIZE] == after.labels[:, SIZE]).all(2))
    velocities = (boxes[1].centre[new] - boxes[0].centre[old]) / (after.seconds - before.seconds)
    np.testing.assert_allclose(velocities, boxes[0].velocity[old], atol=0.4)

    moves = np.hypot(*before.labels[old, VELOCITY].T) > 0.5
    kinds = set(zip(before.labels[old, CLASS], moves, strict=True))
    assert len(kinds) == 2 * len(shapes.CLASSES)


def test_the_ray_of_each_probe_passes_through_the_box_of_the_body_it_hit(drive):
    pose = drive.ego_to_world(2) @ CAMERA_TO_EGO[RIG.names.index("CAM_FRONT")]
    probes = render.photograph(drive, pose, 2).probes
    rows, columns = np.nonzero(probes != render.NOTHING)
    bodies = probes[rows, columns]
    assert len(set(bodies)) > 10
    u, v = (np.array([columns, rows]) + 0.5) * render.PROBE_SPACING - 0.5
    rays = np.column_stack([u, v, np.ones_like(u)]) @ (pose[:3, :3] @ np.linalg.inv(INTRINSICS)).T

    positions, yaws = drive.bodies_at(2)
    rows = np.zeros((len(bodies), 11))
    rows[:, CENTRE], rows[:, 6] = (positions + drive.sizes * [0, 0, 0.5])[bodies], yaws[bodies]
    boxes = Boxes.from_rows(rows, shapes.CLASSES)
    eye = np.einsum("nij,ni->nj", boxes.rotation, pose[:3, 3] - boxes.centre)
    rays = np.einsum("nij,ni->nj", boxes.rotation, rays)
    one_pixel = np.linalg.norm(eye, axis=1, keepdims=True) / INTRINSICS[0, 0]
    half = drive.sizes[bodies] / 2 + one_pixel
    crossings = np.sort([(-half - eye) / rays, (half - eye) / rays], axis=0)
    assert (crossings[0].max(1) <= crossings[1].min(1)).all()


def test_a_pedestrian_beside_the_far_end_of_a_truck_is_not_hidden_by_it():
    random, street = np.random.default_rng(0), Drive(SEED, 1)
    truck, person = shapes.truck(random), shapes.pedestrian(random, walking=False)
    street.mesh = Mesh.join([truck.mesh, person.mesh])
    street.body_of_face = np.repeat([0, 1], [len(truck.mesh), len(person.mesh)])
    street.sizes = np.array([truck.size, person.size])
    street.labels = np.array([truck.label, person.label])

    def probes_on_the_person(truck_y):
        # The truck's centre and its near end are both closer to the camera than the person is.
        positions = np.array([[12, truck_y, 0], [14.5, 3.2, 0]])
        street.bodies_at = lambda _: (positions, np.zeros(2))
        front = CAMERA_TO_EGO[RIG.names.index("CAM_FRONT")]
        return (render.photograph(street, front, 0).probes == 1).sum()

    assert probes_on_the_person(truck_y=4.8) == probes_on_the_person(truck_y=-50) > 0
    assert probes_on_the_person(truck_y=2) == 0


def test_the_package_reads_the_calibration_that_the_renderer_used(frames, tmp_path):
    tables = Tables(dataset.write(tmp_path, {"drive": frames}))
    samples = dataset.by_token(dataset.read(tmp_path))
    for frame, (token, read) in zip(frames, samples.items(), strict=True):
        rig = tables.rig(token)
        assert rig.names == RIG.names
        for cameras in ([camera.camera_to_ego for camera in rig.cameras], read.cameras_in(read)):
            np.testing.assert_allclose(cameras, frame.cameras_in(frame), atol=1e-9)
        assert read.jpegs == frame.jpegs
        np.testing.assert_array_equal(read.labels, frame.labels)
