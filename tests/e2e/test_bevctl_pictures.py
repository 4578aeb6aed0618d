"""`bevctl infer --png` for boxes, maps and voxels. Each head returns its own inputs, so a test
chooses the model's answer through its sample's files."""

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from scipy import ndimage

from examples.demo.street import camera_pose
from examples.local_server import Server
from tests.e2e import networks
from tests.e2e.wire import write_sample

CELLS, HALF, SIDE = 40, 20, 800  # of the view from above: cells, metres from its centre, pixels
WIDTH, HEIGHT, FOCAL = 640, 480, 300
PANEL = SIDE + 4  # from one picture's left edge to the next one's
ORANGE, BLUE, RED = (255, 158, 0), (0, 200, 255), (255, 60, 60)  # classes 0, 1 and 2
GREY = 90, 90, 90
BOX_MAPS = {"heatmap": 2, "reg": 2, "height": 1, "dim": 3, "rot": 2}
VIEW = {
    "input_size": [1, 1],
    "stride": 1,
    "depth": [10, 11, 1],
    "channels": 1,
    "grid": {"x_range": [-HALF, HALF, 1], "y_range": [-HALF, HALF, 1], "z_range": [-1, 3, 4]},
}
MIRRORED_AND_TURNED = [[0, 1.25, 0, 1], [1.25, 0, 0, -2], [0, 0, 1.25, 0.5], [0, 0, 0, 1]]


def head_of(folder, name, function, shape, outputs):
    examples = {"grid": torch.zeros(1, 1, CELLS, CELLS), "answer": torch.zeros(1, *shape)}
    network = networks.write(folder, name, "pt", function, examples, batched=False)
    return network | {"inputs": [{"name": "answer", "shape": list(shape)}], "outputs": outputs}


def models(folder):
    def split(_, grid, answer):
        return tuple(part + 0 * grid for part in answer.split(list(BOX_MAPS.values()), 1))

    def echo(_, grid, answer):
        return answer + 0 * grid.sum()

    coder = {"pc_range": [-HALF, -HALF], "voxel_size": [1, 1], "out_size_factor": 1}
    coder |= {"score_threshold": 0.1, "post_center_range": [-99] * 3 + [99] * 3}
    outputs = [f"0.{name}" for name in BOX_MAPS]
    detector = {
        "head": head_of(folder, "boxes", split, (10, CELLS, CELLS), outputs),
        "boxes": {
            "tasks": [["car", "bus"]],
            "coder": coder,
            "heatmap": "logits",
            "test_cfg": {"nms_type": "circle", "min_radius": 1, "post_max_size": 10},
        },
    }
    flat = {"from": "logits", "axes": "cyx", "classes": ["road", "kerb", "line"]}
    mapper = {
        "head": head_of(folder, "map", echo, (3, CELLS, CELLS), ["logits"]),
        "maps": [
            flat | {"name": "labels", "reduce": "argmax"},
            flat | {"name": "masks", "reduce": "threshold", "threshold": 0},
            {"name": "logits", "axes": "cyx"},
        ],
    }
    solid = {"from": "logits", "axes": "xyzc", "reduce": "argmax", "grid": {"x_range": [0, 40]}}
    occupancy = {
        "head": head_of(folder, "voxels", echo, (CELLS, CELLS, 4, 3), ["logits"]),
        "maps": [
            solid | {"name": "named", "classes": ["road", "car", "free"]},
            solid | {"name": "unnamed"},
        ],
    }
    entries = {"detector": detector, "mapper": mapper, "occupancy": occupancy}
    return [{"name": name, **VIEW, **entry} for name, entry in entries.items()]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("pictures") / "models.yaml"
    config.write_text(yaml.safe_dump({"models": models(config.parent)}))
    with Server("--backend", "cpu", "--config", config) as started:
        yield started


def sample_of(folder, answer, ego_to_grid=None, image=(WIDTH, HEIGHT), **camera):
    """One camera, 1.5 m above the origin, that looks forward at a grey scene."""
    camera |= {"name": "front", "width": WIDTH, "height": HEIGHT}
    camera["intrinsics"] = [[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]]
    camera["camera_to_ego"] = camera_pose((0, 0, 1.5)).tolist()
    ones = np.ones((1, 1, 1, 1))
    rig = {"cameras": [camera], "ego_to_grid": ego_to_grid}
    write_sample(folder, rig, depth=ones, features=ones, answer=answer)
    if image:
        Image.new("RGB", image, GREY).save(folder / "front.png")
    return folder


def draw(server, sample, model, outputs, *flags):
    """The picture, and what was printed."""
    path = sample / "picture.png"
    done = server.bevctl(
        "infer", sample, "--model", model, "--outputs", outputs, "--png", path, *flags
    )
    assert done.returncode == 0, done.stderr
    return np.asarray(Image.open(path)), done.stdout


def maps_of(*boxes):
    """Each box is its class, score, centre, size and yaw."""
    maps = np.zeros((10, CELLS, CELLS), np.float32)
    maps[:2] = -20
    for label, score, (x, y, z), size, yaw in boxes:
        cell = maps[:, int(y + HALF), int(x + HALF)]
        cell[label] = np.log(score / (1 - score))
        cell[2:] = x % 1, y % 1, z, *np.log(size), np.sin(yaw), np.cos(yaw)
    return maps


def outline(centre, size, yaw):
    """Points all along a box's twelve edges and the cross on its front."""
    t = np.linspace(-1, 1, 20000)
    one = np.ones_like(t)
    edges = [
        np.roll([t, a * one, b * one], k, 0) for a in (-1, 1) for b in (-1, 1) for k in range(3)
    ]
    points = np.hstack([*edges, [one, t, t], [one, t, -t]]).T * size / 2
    c, s = np.cos(yaw), np.sin(yaw)
    return points @ np.array([[c, s, 0], [-s, c, 0], [0, 0, 1]]) + centre


def project(points, distortion=None):
    """From the ego frame to the camera's pixels, by OpenCV's formulas with k1 alone."""
    ahead = points[points[:, 0] > 0.02 * np.linalg.norm(points - [0, 0, 1.5], axis=1)]
    rays = np.stack([-ahead[:, 1], 1.5 - ahead[:, 2]], 1) / ahead[:, :1]
    if distortion:
        radius = np.linalg.norm(rays, axis=1, keepdims=True)
        bent = np.arctan(radius) if distortion["model"] == "equidistant" else radius
        k1 = distortion["coefficients"][0]
        before_the_fold = (1 + 3 * k1 * bent**2 > 0)[:, 0]
        rays = (rays * bent * (1 + k1 * bent**2) / radius)[before_the_fold]
    return rays * FOCAL + [WIDTH / 2, HEIGHT / 2]


def assert_traces(image, colour, pixels):
    """The colour is near all of those pixels that are in the image, and nowhere else."""
    inside = ((pixels >= 0) & (pixels <= np.array(image.shape[1::-1]) - 1)).all(1)
    expected = np.zeros(image.shape[:2], bool)
    expected[*np.round(pixels[inside]).astype(int).T[::-1]] = True
    drawn = (image == colour).all(2)
    expected[:20, :52] = False  # under the camera's name
    assert expected.sum() > 100
    assert ndimage.distance_transform_edt(~drawn)[expected].max() <= 3
    assert ndimage.distance_transform_edt(~expected)[3:-3, 3:-3][drawn[3:-3, 3:-3]].max() <= 4


def from_above(picture, x, y, panel=0):
    """The colour at a point of the ego frame."""
    row, column = (int((HALF - metres) * SIDE / (2 * HALF)) for metres in (x, y))
    return tuple(picture[row, panel * PANEL + column].tolist())


def legend_colours(picture):
    below = picture[SIDE + 44 :, :SIDE]
    return [colour for colour in (ORANGE, BLUE, RED) if (below == colour).all(2).any()]


@pytest.mark.parametrize(
    "distortion",
    [
        None,
        {"model": "plumb_bob", "coefficients": [-0.2, 0, 0, 0]},
        {"model": "equidistant", "coefficients": [-0.05, 0, 0, 0]},
    ],
    ids=["pinhole", "plumb_bob", "equidistant"],
)
def test_edges_follow_the_lens_and_stop_behind_the_camera(server, tmp_path, distortion):
    ahead = (6.5, 1.25, 1), (4, 2, 2), 0.4
    alongside = (1.5, -2.75, 1.75), (12, 2.5, 3.5), 0.05
    behind = (-8.5, 0.5, 1), (4, 2, 2), 0
    maps = maps_of((0, 0.9, *ahead), (1, 0.8, *alongside), (0, 0.7, *behind))
    sample = sample_of(tmp_path, maps, distortion=distortion)
    picture, printed = draw(server, sample, "detector", "boxes")
    image = picture[:HEIGHT, PANEL:]
    assert_traces(image, ORANGE, project(outline(*ahead), distortion))
    assert_traces(image, BLUE, project(outline(*alongside), distortion))
    assert tuple(image[-1, 0]) == GREY
    assert "[3, 11] fp32\n          2  car\n          1  bus\n" in printed
    assert legend_colours(picture) == [ORANGE, BLUE]


@pytest.mark.parametrize("outputs", ["boxes", "grid,boxes"])
def test_both_views_undo_ego_to_grid(server, tmp_path, outputs):
    # In the ego frame it is at (8, 2, 1), 4 x 2 x 2 m, and faces forward.
    maps = maps_of((0, 0.9, (3.5, 8, 1.75), (5, 2.5, 2.5), np.pi / 2))
    picture, _ = draw(server, sample_of(tmp_path, maps, MIRRORED_AND_TURNED), "detector", outputs)
    assert_traces(picture[:HEIGHT, PANEL:], ORANGE, project(outline((8, 2, 1), (4, 2, 2), 0)))
    # The grid reaches 17.6 m ahead and 15.2 m to the left, at 25 pixels a metre.
    rows, columns = np.nonzero((picture[:SIDE, :SIDE] == ORANGE).all(2))
    x, y = 17.6 - rows / 25, 15.2 - columns / 25
    assert [x.min(), x.max(), y.min(), y.max()] == pytest.approx([6, 10, 1, 3], abs=0.1)
    assert np.median(x[abs(y - 2) < 0.05]) == pytest.approx(9, abs=0.2)  # the line to its front


def test_boxes_land_on_an_image_of_another_size(server, tmp_path):
    box = (6.5, 1.25, 1), (4, 2, 2), 0.4
    sample = sample_of(tmp_path, maps_of((0, 0.9, *box)), image=(2 * WIDTH, 2 * HEIGHT))
    picture, _ = draw(server, sample, "detector", "boxes")
    assert_traces(picture[:528, PANEL:], ORANGE, project(outline(*box)) * 704 / WIDTH)


def test_min_score_hides_boxes_and_a_sample_needs_no_images(server, tmp_path):
    maps = maps_of((0, 0.9, (5, 5, 1), (4, 2, 2), 0), (1, 0.3, (-5, 5, 1), (4, 2, 2), 0))
    sample = sample_of(tmp_path, maps, image=None)
    picture, _ = draw(server, sample, "detector", "boxes", "--min-score", "0.5")
    assert picture.shape[1] == SIDE
    assert from_above(picture, 6.99, 5.5) == ORANGE
    assert not (picture == BLUE).all(2).any()
    np.save(sample / "answer.npy", maps_of())
    picture, printed = draw(server, sample, "detector", "boxes")
    assert ("[0, 11]" in printed, legend_colours(picture)) == (True, [])


def test_maps_are_drawn_by_class_in_each_of_their_forms(server, tmp_path):
    logits = np.full((3, CELLS, CELLS), -1, np.float32)
    logits[1] = -0.5
    logits[0, 20:, 30:] = 5  # over 10 m ahead, on the left
    logits[2, 25, 35] = 1
    picture, _ = draw(server, sample_of(tmp_path, logits), "mapper", "labels,masks,logits")
    road, line, elsewhere = (12.5, 8.5), (15.5, 5.5), (8.5, 12.5)
    colours = [[from_above(picture, *at, k) for at in (road, line, elsewhere)] for k in range(3)]
    assert colours[0] == colours[2] == [ORANGE, ORANGE, BLUE]
    assert colours[1] == [ORANGE, RED, (16, 16, 20)]
    assert legend_colours(picture) == [ORANGE, BLUE]


@pytest.mark.parametrize("output", ["named", "unnamed"])
def test_voxels_show_the_highest_that_is_not_free(server, tmp_path, output):
    labels = np.full((CELLS, CELLS, 4), 2)
    labels[:, 10:, 0] = 0
    labels[30, 25, 1:] = 1
    picture, _ = draw(server, sample_of(tmp_path, np.eye(3)[labels]), "occupancy", output)
    assert from_above(picture, 10.5, 5.5) == BLUE
    assert from_above(picture, 5.5, 10.5) == pytest.approx(np.multiply(ORANGE, 0.55), abs=1)
    assert from_above(picture, 5.5, -15) == (16, 16, 20)
    assert legend_colours(picture) == [ORANGE, BLUE]


def test_what_cannot_be_sent_or_drawn_is_named(server, tmp_path):
    def error(outputs):
        flags = "--model", "detector", "--outputs", outputs, "--png", tmp_path / "picture.png"
        return server.bevctl("infer", tmp_path, *flags).stderr

    sample_of(tmp_path, maps_of())
    assert "--png needs grid, boxes or a map" in error("0.heatmap")
    (tmp_path / "front.png").write_bytes((tmp_path / "front.png").read_bytes()[:200])
    assert "error: cameras[0] (front): " in error("boxes")
    (tmp_path / "answer.npy").unlink()
    assert "answer.npy: No such file" in error("boxes")
    assert "error" not in error("grid")  # the head does not run, so it needs no inputs
