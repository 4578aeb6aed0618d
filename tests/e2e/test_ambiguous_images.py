"""Images that could be read in two ways fail their frame until the caller says which is meant."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from bevserve import Client, InputError
from bevserve.rig import Camera, Rig
from tests.e2e.scenes import pixel_frame
from tests.e2e.wire import INVALID_ARGUMENT, encode, grid_of, image, pb, write_sample

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)
GREY = PIXELS[..., 0]
RIG = Rig([Camera("c", 64, 40, np.eye(3), np.eye(4))])


def infer(client, kind, file, **fields):
    return client.infer("pixels", pixel_frame(image("c", kind, file, **fields), 64, 40))


def grid_for(client, pixels):
    kind = "RGB8" if pixels.ndim == 3 else "GREY8"
    return grid_of(infer(client, kind, pixels.tobytes()))


def turned_file(kind, orientation):
    """It is 64 x 40 once it has been turned upright."""
    exif = Image.Exif()
    exif[274] = orientation
    stored = PIXELS.swapaxes(0, 1) if orientation > 4 else PIXELS
    return encode(stored, kind, exif=exif, subsampling=0)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_an_orientation_is_refused_or_applied_as_pillow_does(client, kind, orientation):
    file = turned_file(kind, orientation)
    status = infer(client, kind, file).status
    assert status.code == INVALID_ARGUMENT
    assert f"EXIF orientation is {orientation}" in status.message
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    applied = infer(client, kind, file, exif_orientation=pb.EXIF_ORIENTATION_APPLY)
    np.testing.assert_array_equal(grid_of(applied), grid_for(client, upright))


@pytest.mark.parametrize(
    ("orientation", "fields"), [(1, {}), (3, {"exif_orientation": pb.EXIF_ORIENTATION_IGNORE})]
)
def test_an_orientation_of_1_or_an_ignored_one_leaves_the_picture(client, orientation, fields):
    result = infer(client, "PNG", turned_file("PNG", orientation), **fields)
    np.testing.assert_array_equal(grid_of(result), grid_for(client, PIXELS))


def wide(bits):
    return GREY.astype(np.uint16) << bits - 8


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_a_png_that_uses_few_of_its_16_bits_needs_its_depth(client, bits):
    file = encode(wide(bits), "PNG")
    assert f"take only {bits}; give bit_depth" in infer(client, "PNG", file).status.message
    stated = infer(client, "PNG", file, bit_depth=bits)
    np.testing.assert_array_equal(grid_of(stated), grid_for(client, GREY))


def test_a_depth_that_the_values_exceed_is_refused(client):
    status = infer(client, "PNG", encode(wide(16), "PNG"), bit_depth=12).status
    assert "bit_depth is 12, but the PNG's values take 16 bits" in status.message


AMBIGUOUS = {
    "bit_depth": (encode(wide(12), "PNG"), 12, GREY),
    "exif_orientation": (turned_file("PNG", 3), "apply", PIXELS[::-1, ::-1]),
}


@pytest.mark.parametrize("key", AMBIGUOUS)
def test_the_python_client_asks_the_same_of_decoded_images(server, key):
    file, choice, meant = AMBIGUOUS[key]
    with Client(server.target) as client:
        with pytest.raises(InputError, match=f"give {key}"):
            client.infer("pixels", RIG, [Image.open(io.BytesIO(file))])
        for given in (file, Image.open(io.BytesIO(file))):
            result = client.infer("pixels", RIG, [given], **{key: choice})
            np.testing.assert_array_equal(result.array, client.infer("pixels", RIG, [meant]).array)


@pytest.mark.parametrize("key", AMBIGUOUS)
def test_bevctl_has_a_flag_for_each_choice(server, client, tmp_path, key):
    file, choice, meant = AMBIGUOUS[key]
    sample = write_sample(tmp_path / "sample", json.loads(RIG.to_json()))
    (sample / "c.png").write_bytes(file)
    command = "infer", sample, "--model", "pixels", "--out", tmp_path / "grid.npy"
    assert key in server.bevctl(*command).stderr.replace("-", "_")
    done = server.bevctl(*command, "--" + key.replace("_", "-"), str(choice))
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "grid.npy"), grid_for(client, meant))
