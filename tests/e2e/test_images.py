"""The model `pixels` returns its own input, so these compare decoding and resizing with Pillow."""

import io

import numpy as np
import pytest
import yaml
from PIL import Image

from examples.local_server import Server
from tests.e2e.scenes import MODELS, pixel_frame, ring_rig
from tests.e2e.wire import Client, encode, grid_of, image, pb, rig_message


def noise(width, height, *channels):
    return np.random.default_rng(width).integers(0, 256, (height, width, *channels), np.uint8)


def pillows(picture, kind=Image.BICUBIC):
    scale = 64 / picture.width
    size = int(picture.width * scale), int(picture.height * scale)
    resized = picture.convert("RGB").resize(size, kind)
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


SIZES = [(64, 40), (1600, 900), (1242, 375), (23, 31), (49, 49), (300, 1000), (1, 1)]


@pytest.mark.parametrize("size", SIZES)
def test_the_resize_is_pillows_to_the_bit(client, size):
    pixels = noise(*size, 3)
    actual = servers(client, "RGB8", pixels.tobytes(), size)
    np.testing.assert_array_equal(actual, pillows(Image.fromarray(pixels)))


def test_a_model_may_ask_for_pillows_bilinear_resize(backend, tmp_path):
    (usual,) = (model for model in yaml.safe_load(MODELS)["models"] if model["name"] == "pixels")
    models = [usual | {"resize_filter": "bilinear"}, usual | {"name": "usual"}]
    (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": models}))
    with Server("--backend", backend, "--config", tmp_path / "models.yaml") as server:
        client = Client(server)
        for size in SIZES:
            pixels = noise(*size, 3)
            actual = servers(client, "RGB8", pixels.tobytes(), size)
            np.testing.assert_array_equal(actual, pillows(Image.fromarray(pixels), Image.BILINEAR))
        bilinear, bicubic = client.method("unary_unary", "ListModels")(
            pb.ListModelsRequest()
        ).models
    assert bilinear.preprocessing.resize_filter == pb.RESIZE_FILTER_BILINEAR
    assert bicubic.preprocessing.resize_filter == pb.RESIZE_FILTER_BICUBIC
    assert bilinear.hash != bicubic.hash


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


# The standards' weights of V in red, of U and V in green, and of U in blue.
MATRICES = {"BT601": (1.402, 0.3441, 0.7141, 1.772), "BT709": (1.5748, 0.1873, 0.4681, 1.8556)}


def as_yuv(encoding, width, height, matrix="BT601", full_range=False):
    """Rows of random bytes, and the picture that they stand for."""
    rows_to_a_chroma = 2 if encoding == "NV12" else 1
    y = noise(width, height)
    uv = noise(width // 2, height // rows_to_a_chroma, 2)
    u, v = uv.repeat(rows_to_a_chroma, 0).repeat(2, 1).transpose(2, 0, 1) - 128.0
    luma, u, v = (y, u, v) if full_range else ((y - 16.0) * 255 / 219, u * 255 / 224, v * 255 / 224)
    red, u_green, v_green, blue = MATRICES[matrix]
    rgb = np.dstack([luma + red * v, luma - u_green * u - v_green * v, luma + blue * u])
    chroma = uv.reshape(len(uv), -1)
    if encoding == "NV12":
        rows = np.vstack([y, chroma])
    else:
        rows = np.dstack([y, chroma] if encoding == "YUYV" else [chroma, y]).reshape(height, -1)
    return rows, Image.fromarray(np.rint(rgb).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("size", [(64, 40), (202, 150)])
@pytest.mark.parametrize("encoding", ["NV12", "YUYV", "UYVY"])
def test_yuv_is_within_a_grey_level(client, encoding, size):
    rows, picture = as_yuv(encoding, *size)
    packed = servers(client, encoding, rows.tobytes(), size)
    assert np.abs(packed - pillows(picture)).max() <= 1
    rows = np.pad(rows, ((0, 0), (0, 6)), constant_values=9)
    padded = servers(client, encoding, rows.tobytes(), size, row_stride=rows.shape[1])
    np.testing.assert_array_equal(padded, packed)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("encoding", ["NV12", "YUYV", "UYVY"])
def test_yuv_says_its_matrix_and_its_range(client, encoding, matrix, full_range):
    rows, picture = as_yuv(encoding, 64, 40, matrix, full_range)
    coding = {"yuv_matrix": "YUV_MATRIX_" + matrix, "full_range": full_range}
    pixels = servers(client, encoding, rows.tobytes(), (64, 40), **coding)
    assert np.abs(pixels - pillows(picture)).max() <= 1


JPEG_KINDS = {
    "4:2:0": ("RGB", {}),
    "4:2:2": ("RGB", {"subsampling": 1}),
    "4:4:4": ("RGB", {"subsampling": 0}),
    "grey": ("L", {}),
    "rgb": ("RGB", {"keep_rgb": True}),
    "progressive": ("RGB", {"progressive": True}),
}


def jpeg_error(client, kind):
    mode, options = JPEG_KINDS[kind]
    picture = Image.fromarray(noise(29, 21, 3)).resize((203, 151), Image.BICUBIC)
    file = encode(picture.convert(mode), "JPEG", **options)
    actual = servers(client, "JPEG", file, (203, 151))
    return np.abs(actual - pillows(Image.open(io.BytesIO(file))))


def usual_decoder(server):
    return "hardware" if "decoded by the GPU's engines" in "".join(server.log) else "cpu"


def test_the_cpu_decoder_is_within_a_grey_level(backend, config):
    with Server("--backend", backend, "--config", config, "--jpeg-decoder", "cpu") as server:
        assert max(jpeg_error(Client(server), kind).max() for kind in JPEG_KINDS) <= 1
        assert server.metrics()['bevserve_jpeg_images_total{decoder="cpu"}'] == len(JPEG_KINDS)


@pytest.mark.parametrize("kind", JPEG_KINDS)
def test_each_jpeg_goes_to_a_decoder_that_can_take_it(server, client, kind):
    decoder = "cpu" if kind in ("progressive", "rgb") else usual_decoder(server)
    counter = f'bevserve_jpeg_images_total{{decoder="{decoder}"}}'
    before = server.metrics()[counter]
    assert jpeg_error(client, kind).mean() < 1
    assert server.metrics()[counter] == before + 1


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


def test_a_frame_of_more_pixels_than_the_engines_take_at_once(preset_server, preset_client):
    rig, size = ring_rig(6), (4096, 3072)
    files, raws = [], []
    for i, camera in enumerate(rig["cameras"]):
        camera.update(width=size[0], height=size[1])
        picture = Image.new("L", size, 40 * i)
        files.append(image(camera["name"], "JPEG", encode(picture.convert("RGB"), "JPEG")))
        raws.append(image(camera["name"], "GREY8", picture.tobytes()))
    counter = f'bevserve_jpeg_images_total{{decoder="{usual_decoder(preset_server)}"}}'
    before = preset_server.metrics()[counter]
    frames = [pb.Frame(rig=rig_message(rig), inputs=inputs) for inputs in (files, raws)]
    decoded, raw = (grid_of(preset_client.infer("surround", frame)) for frame in frames)
    assert raw[0].any()
    np.testing.assert_allclose(decoded, raw, rtol=1e-5)
    assert preset_server.metrics()[counter] == before + 6
