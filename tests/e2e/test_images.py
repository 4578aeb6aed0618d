"""The model `pixels` returns its own input, so these compare decoding and resizing with Pillow."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.e2e.scenes import pixel_frame, ring_rig
from tests.e2e.wire import encode, grid_of, image, pb, rig_message


def noise(width, height, *channels):
    return np.random.default_rng(width).integers(0, 256, (height, width, *channels), np.uint8)


def pillows(picture):
    scale = 64 / picture.width
    size = int(picture.width * scale), int(picture.height * scale)
    resized = picture.convert("RGB").resize(size, Image.BICUBIC)
    return np.asarray(resized.crop((0, size[1] - 40, 64, size[1])))


def as_pixels(result):
    grid = grid_of(result)
    assert result.grid.channel_kind == pb.CHANNEL_KIND_COLOUR
    assert (grid[3] == 1).all()
    return np.rint(255 * grid[:3]).transpose(1, 2, 0)


def servers(client, encoding, data, size, **fields):
    return as_pixels(
        client.infer("pixels", pixel_frame(image("c", encoding, data, **fields), *size))
    )


@pytest.mark.parametrize(
    "size", [(64, 40), (1600, 900), (1242, 375), (23, 31), (49, 49), (300, 1000), (1, 1)]
)
def test_the_resize_is_pillows_to_the_bit(client, size):
    pixels = noise(*size, 3)
    actual = servers(client, "RGB8", pixels.tobytes(), size)
    np.testing.assert_array_equal(actual, pillows(Image.fromarray(pixels)))


def test_bgr_grey_and_padded_rows(client):
    pixels = noise(101, 77, 3)
    expected = pillows(Image.fromarray(pixels))
    padded = np.pad(
        pixels[..., ::-1].reshape(77, -1), ((0, 0), (0, 17)), constant_values=9
    ).tobytes()
    for data in (padded, padded[:-17]):
        actual = servers(client, "BGR8", data, (101, 77), row_stride=320, shape=(77, 101, 3))
        np.testing.assert_array_equal(actual, expected)
    grey = servers(client, "GREY8", pixels[..., 0].tobytes(), (101, 77))
    np.testing.assert_array_equal(grey, expected[..., [0, 0, 0]])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_png_in_every_mode(client, mode):
    picture = Image.fromarray(noise(90, 70, 4))
    picture = picture if mode == "RGBA" else picture.convert("RGB").convert(mode)
    actual = servers(client, "PNG", encode(picture, "PNG"), picture.size)
    np.testing.assert_array_equal(actual, pillows(picture))


def test_a_16_bit_png_keeps_its_high_byte(client):
    grey = noise(90, 70)
    actual = servers(client, "PNG", encode(grey.astype(np.uint16) * 256 + 200, "PNG"), (90, 70))
    np.testing.assert_array_equal(actual, pillows(Image.fromarray(grey)))


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("RGB", {"subsampling": 0}), ("RGB", {"progressive": True}), ("L", {})],
)
def test_jpeg_is_within_a_grey_level(client, mode, options):
    file = encode(Image.fromarray(noise(203, 151, 3)).convert(mode), "JPEG", **options)
    actual = servers(client, "JPEG", file, (203, 151))
    assert np.abs(actual - pillows(Image.open(io.BytesIO(file)))).max() <= 1


def test_a_webcams_padding_before_the_end_marker_is_harmless(client):
    file = encode(noise(64, 40, 3), "JPEG")
    padded = servers(client, "JPEG", file[:-2] + bytes(64) + file[-2:] + bytes(9), (64, 40))
    np.testing.assert_array_equal(padded, servers(client, "JPEG", file, (64, 40)))


def test_with_image_to_input_the_image_is_taken_as_it_is(client):
    pixels = noise(64, 40, 3)
    frame = pixel_frame(image("c", "RGB8", pixels.tobytes()), 1600, 1000)
    frame.rig.cameras[0].image_to_input.extend([0.04, 0, 0, 0, 0.04, 0])
    np.testing.assert_array_equal(as_pixels(client.infer("pixels", frame)), pixels)


def test_images_are_matched_to_cameras_by_name(preset_client):
    rig = ring_rig(3)
    images = [
        image(c["name"], "GREY8", bytes([80 * i]) * (c["width"] * c["height"]))
        for i, c in enumerate(rig["cameras"])
    ]
    frames = [pb.Frame(rig=rig_message(rig), inputs=order) for order in (images, images[::-1])]
    forward, backward = map(grid_of, preset_client.batch("surround", frames))
    assert forward[0].any()
    np.testing.assert_array_equal(forward, backward)


def test_eight_raw_4k_cameras(preset_client):
    rig = ring_rig(8)
    for camera in rig["cameras"]:
        camera.update(width=3840, height=2160)
    data = bytes([255, 51, 0]) * (3840 * 2160)
    images = [image(camera["name"], "RGB8", data) for camera in rig["cameras"]]
    grid = grid_of(preset_client.infer("surround", pb.Frame(rig=rig_message(rig), inputs=images)))
    np.testing.assert_allclose(grid.sum(axis=(1, 2)) / grid[3].sum(), [1, 0.2, 0, 1], atol=1e-4)
