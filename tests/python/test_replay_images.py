"""The encodings of a log's images, and video."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from bevserve import Client, Rig
from tests.e2e import wire
from tests.python import logs, videos
from tests.python.logs import PERIOD, START
from tests.python.programs import bevtools
from tests.python.replaying import RIG, grids, replay, server

__all__ = ["replay", "server"]

FRONT = RIG.cameras[0]
ALONE = Rig([FRONT])
WIDTH, HEIGHT = 64, 48


def scene(n=0):
    """Smooth, so that it survives subsampling. Its colours differ much from one n to the next."""
    y, x = np.indices((HEIGHT, WIDTH))
    return np.dstack([30 + 17 * n + x // 2, 200 - 13 * n - y, 40 + x + y // 2]).astype(np.uint8)


GREY = np.repeat(scene()[..., 1:2], 3, 2)


@pytest.fixture(scope="module")
def assert_shows(server):
    def check(grid, pixels, levels):
        """The colour in every cell is within so many of the 255 levels."""
        wanted = client.infer("small", ALONE, [pixels]).array
        seen = wanted[3] > 0
        assert seen.sum() > 50
        np.testing.assert_equal(grid[3], wanted[3])
        assert (abs(grid - wanted)[:3, seen] / wanted[3, seen]).max() * 255 <= levels

    with Client(server.target) as client:
        yield check


def mosaic(pattern):
    tiles = np.array(["rgb".index(colour) for colour in pattern]).reshape(2, 2)
    return np.take_along_axis(scene(), np.tile(tiles, (HEIGHT // 2, WIDTH // 2))[..., None], 2)


def yuv(kr=0.299, kb=0.114, full_range=False):
    red, green, blue = scene().transpose(2, 0, 1).astype(float)
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    planes = np.array([luma, (blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)])
    scales, black = ([1, 1, 1], 0) if full_range else ([219 / 255, 224 / 255, 224 / 255], 16)
    return (planes.T * scales + [black, 128, 128]).T.round().astype(np.uint8)


def yuv_rows(layout, **standard):
    y, u, v = yuv(**standard)
    if layout in ("nv12", "nv21"):
        chroma = np.dstack([u, v] if layout == "nv12" else [v, u])[::2, ::2]
        return np.vstack([y, chroma.reshape(-1, WIDTH)])
    chroma = np.dstack([u, v])[:, ::2].reshape(HEIGHT, WIDTH)
    return np.dstack([y, chroma] if layout == "yuyv" else [chroma, y])


def wide(pixels, order="<", bits=16):
    return ((pixels.astype(int) << (bits - 8)) + 1).astype(f"{order}u2")


def with_alpha(pixels):
    return np.dstack([pixels, np.full((HEIGHT, WIDTH), 9, np.uint8)])


# The encoding, its rows, the picture that they show, and how many levels it may be off by.
RAW = [
    ("rgb8", scene(), scene(), 0),
    ("bgr8", scene()[..., ::-1], scene(), 0),
    ("8UC3", scene()[..., ::-1], scene(), 0),
    ("rgba8", with_alpha(scene()), scene(), 0),
    ("bgra8", with_alpha(scene()[..., ::-1]), scene(), 0),
    ("rgb16", wide(scene()), scene(), 0),
    ("bgra16", wide(with_alpha(scene()[..., ::-1]), ">"), scene(), 0),
    ("mono8", GREY[..., 0], GREY, 0),
    ("mono16", wide(GREY[..., 0]), GREY, 0),
    ("mono16", wide(GREY[..., 0], ">"), GREY, 0),
    *((f"bayer_{p}8", mosaic(p), scene(), 2) for p in ("rggb", "bggr", "gbrg", "grbg")),
    ("bayer_grbg16", wide(mosaic("grbg"), ">"), scene(), 2),
    ("yuv422", yuv_rows("uyvy"), scene(), 3),
    ("yuv422_yuy2", yuv_rows("yuyv"), scene(), 3),
    ("nv12", yuv_rows("nv12"), scene(), 3),
    ("nv21", yuv_rows("nv21"), scene(), 4),
]


def write_raw(path, encoding, rows, padding=0, kind=logs.Ros2Log, **fields):
    if rows.dtype.byteorder == ">":
        fields["is_bigendian"] = 1
    rows = np.pad(rows.copy().reshape(len(rows), -1).view(np.uint8), ((0, 0), (0, padding)))
    sizes = {"width": WIDTH, "height": HEIGHT, "step": rows.shape[1]}
    with kind(path) as log:
        log.mount(FRONT)
        log.raw_image("front", START, encoding=encoding, data=rows.tobytes(), **sizes | fields)
    return path


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize(("encoding", "rows", "shown", "levels"), RAW, ids=[r[0] for r in RAW])
def test_a_raw_image(replay, assert_shows, tmp_path, encoding, rows, shown, levels, padding):
    assert replay(write_raw(tmp_path / "a.mcap", encoding, rows, padding)).stderr == ""
    assert_shows(grids(tmp_path)[str(START)], shown, levels)


def test_nv24_in_foxgloves_raw_image(replay, assert_shows, tmp_path):
    y, u, v = yuv()
    rows = np.vstack([y, np.dstack([u, v]).reshape(-1, WIDTH)])
    assert replay(write_raw(tmp_path / "a.mcap", "nv24", rows, kind=logs.FoxgloveLog)).stderr == ""
    assert_shows(grids(tmp_path)[str(START)], scene(), 2)


@pytest.mark.parametrize("layout", ["uyvy", "yuyv", "nv12", "nv21"])
def test_yuv_in_bt709_and_full_range(replay, assert_shows, tmp_path, layout):
    rows = yuv_rows(layout, kr=0.2126, kb=0.0722, full_range=True)
    replay(write_raw(tmp_path / "a.mcap", layout, rows), "--yuv-matrix", "bt709", "--full-range")
    assert_shows(grids(tmp_path)[str(START)], scene(), 4)


def test_12_bits_in_16(replay, assert_shows, tmp_path):
    path = write_raw(tmp_path / "a.mcap", "16UC1", wide(GREY[..., 0], bits=12))
    assert "it has only depth images" in replay(path).stderr
    chosen = "--camera", "front=/front/image_raw"
    assert ("give --bit-depth" in replay(path, *chosen).stderr, grids(tmp_path)) == (True, {})
    assert "raise --bit-depth from 10" in replay(path, *chosen, "--bit-depth", "10").stderr
    assert replay(path, *chosen, "--bit-depth", "12").stderr == ""
    assert_shows(grids(tmp_path)[str(START)], GREY, 0)


def test_a_dark_image_among_bright_ones_has_16_bits(replay, tmp_path):
    with logs.Ros2Log(tmp_path / "a.mcap") as log:
        log.mount(FRONT)
        for n, bits in enumerate((10, 16)):
            fields = {"width": WIDTH, "height": HEIGHT, "data": wide(scene(), bits=bits).tobytes()}
            log.raw_image("front", START + n * PERIOD, encoding="rgb16", **fields)
    assert replay(tmp_path / "a.mcap").returncode == 0


def write_compressed(path, data, form):
    with logs.Ros2Log(path) as log:
        log.mount(FRONT)
        log.image("front", START, data, form)
    return path


@pytest.mark.parametrize("suffix", [".tiff", ".png"])
def test_12_bits_in_a_colour_file(replay, assert_shows, tmp_path, suffix):
    data = cv2.imencode(suffix, wide(scene()[..., ::-1], bits=12))[1].tobytes()
    path = write_compressed(tmp_path / "a.mcap", data, suffix[1:])
    assert (replay(path).returncode, grids(tmp_path)) == (1, {})
    assert replay(path, "--bit-depth", "12").stderr == ""
    assert_shows(grids(tmp_path)[str(START)], scene(), 1)


@pytest.mark.parametrize("form", ["WEBP", "JPEG", "PNG"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1)])
def test_an_exif_orientation(replay, assert_shows, tmp_path, form, orientation, turns):
    (exif := Image.Exif())[274] = orientation
    for choice, stored in ("apply", np.rot90(scene(), turns)), ("ignore", scene()):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        data = wire.encode(stored, form, quality=98, lossless=True, exif=exif)
        path = write_compressed(tmp_path / "a.mcap", data, form.lower())
        assert f"EXIF orientation is {orientation}" in replay(path).stderr
        assert replay(path, "--exif-orientation", choice).stderr == ""
        assert_shows(grids(tmp_path)[str(START)], scene(), 4)


@pytest.mark.parametrize("is_grey", [False, True])
@pytest.mark.parametrize(("label", "layout"), [("yuv422", "yuyv"), ("yuv422_yuy2", "uyvy")])
def test_yuv_in_the_other_order(replay, assert_shows, tmp_path, label, layout, is_grey):
    rows = yuv_rows(layout)
    if is_grey:
        rows[..., int(layout == "yuyv")] = 128
    path = write_raw(tmp_path / "a.mcap", label, rows)
    assert f"--encoding 'front={layout}'" in replay(path).stderr
    for flag in (layout, f"front={layout}"):
        assert replay(path, "--encoding", flag).returncode == 0
        if not is_grey:
            assert_shows(grids(tmp_path)[str(START)], scene(), 3)


@pytest.mark.parametrize(
    ("encoding", "fields", "cause"),
    [
        ("rgb565", {}, "its encoding is 'rgb565'; publish it as mono, rgb"),
        ("rgb8", {"step": WIDTH}, "step of 64 are too few"),
        ("rgb8", {"height": HEIGHT + 1}, "bytes and step of 192 are too few"),
        ("rgb8", {"width": 0}, "it is 0 x 48 pixels"),
        (
            "yuyv",
            {"width": 96, "height": 32},
            "its image is 96 x 32, and its calibration is for 64",
        ),
    ],
)
def test_a_raw_image_that_cannot_be_read(replay, tmp_path, encoding, fields, cause):
    done = replay(write_raw(tmp_path / "a.mcap", encoding, scene(), **fields))
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


JPEG = wire.encode(scene(), "JPEG", quality=98)
COMPRESSED = [
    ("bayer_rggb8; png compressed ", wire.encode(mosaic("rggb")[..., 0], "PNG"), scene(), 2),
    ("bayer_gbrg16; png compressed ", wire.encode(wide(mosaic("gbrg")[..., 0]), "PNG"), scene(), 2),
    (
        "bayer_bggr8; jpeg compressed ",
        wire.encode(mosaic("bggr")[..., 0], "JPEG", quality=98),
        scene(),
        4,
    ),
    ("bayer_rggb8; jpeg compressed bgr8", JPEG, scene(), 4),
    ("bayer_rggb8; png compressed mono8", wire.encode(GREY[..., 0], "PNG"), GREY, 0),
    ("mono16; png compressed ", wire.encode(wide(GREY[..., 0]), "PNG"), GREY, 0),
    ("rgb8; tiff compressed bgr8", wire.encode(scene(), "TIFF"), scene(), 0),
    ("jpeg", JPEG[:-2] + bytes(500), scene(), 4),
]


@pytest.mark.parametrize(
    ("form", "data", "shown", "levels"), COMPRESSED, ids=[case[0] for case in COMPRESSED]
)
def test_a_compressed_image(replay, assert_shows, tmp_path, form, data, shown, levels):
    assert replay(write_compressed(tmp_path / "a.mcap", data, form)).stderr == ""
    assert_shows(grids(tmp_path)[str(START)], shown, levels)


SCENES = [scene(n) for n in range(11)]


@pytest.fixture
def assert_video(assert_shows, tmp_path):
    def check(numbers, start=START):
        found = grids(tmp_path)
        assert set(found) == {str(start + n * PERIOD) for n in numbers}
        for n in numbers:
            assert_shows(found[str(start + n * PERIOD)], SCENES[n], 6)

    return check


def write_video(path, packets, form="h264", kind=logs.Ros2Log, method="video"):
    with kind(path) as log:
        log.mount(FRONT)
        for n, data in packets:
            getattr(log, method)("front", START + n * PERIOD, data, form)
    return path


@pytest.mark.parametrize(
    ("encoder", "form", "kind", "method"),
    [
        ("libx264", "h264", logs.FoxgloveLog, "video"),
        ("libx265", "h265", logs.Ros2Log, "video"),
        ("libx264", "libx264", logs.Ros1Bag, "ffmpeg_packet"),
        ("libx265", "hevc;nv12;bgr8;bgr8", logs.Ros2Bag, "ffmpeg_packet"),
        ("libx264", "h264", logs.Ros2Log, "image"),
    ],
)
def test_video_in_a_bag(replay, assert_video, tmp_path, encoder, form, kind, method):
    packets = videos.encode(SCENES, encoder, b_frames=2)
    assert packets != sorted(packets)
    path = write_video(tmp_path / "bag", packets, form, kind, method)
    assert replay(path, "--shard", "1/3").stderr == ""
    assert replay(path).stdout == "7 frames written, 4 already there, 0 failed\n"
    assert_video(range(11))


@pytest.mark.parametrize("method", ["video", "ffmpeg_packet"])
def test_video_in_a_bag_with_no_definitions(replay, assert_video, tmp_path, method):
    class Log(logs.Ros2Log):
        def schema(self, kind):
            return kind, "ros2msg", b""

    replay(write_video(tmp_path / "a.mcap", videos.encode(SCENES, "libx264"), "h264", Log, method))
    assert_video(range(11))


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize(("colorspace", "color_range"), [(1, 1), (1, 2), (6, 2)])
def test_a_videos_own_colours(replay, assert_video, tmp_path, pix_fmt, colorspace, color_range):
    colours = {"colorspace": colorspace, "color_range": color_range, "pix_fmt": pix_fmt}
    replay(write_video(tmp_path / "a.mcap", videos.encode(SCENES[:2], "libx264", **colours)))
    assert_video(range(2))


def test_a_mosaic_in_ffmpeg_image_transport(replay, assert_video, tmp_path):
    packets, form = videos.encode([mosaic("grbg")[..., 0]], "libx265"), "bayer_grbg8"
    path = write_video(
        tmp_path / "a.mcap", packets, f"hevc;nv12;{form};{form}", method="ffmpeg_packet"
    )
    assert replay(path).stderr == ""
    assert_video([0])


@pytest.mark.parametrize("codec", ["264", "265"])
def test_video_that_starts_between_key_frames(replay, assert_video, tmp_path, codec):
    packets, path = videos.encode(SCENES, f"libx{codec}"), tmp_path / "a.mcap"
    assert "no key frame" in replay(write_video(path, packets[1:5], f"h{codec}")).stderr
    done = replay(write_video(path, packets[2:], f"h{codec}"))
    assert done.stderr == "note: 3 packets of '/front/video' come before its first key frame\n"
    assert_video(range(5, 11))


def test_lost_and_malformed_packets_are_named(replay, assert_video, tmp_path):
    packets = videos.encode(SCENES, "libx264")
    packets[7] = 7, b"words"
    del packets[2]
    done = replay(write_video(tmp_path / "a.mcap", packets))
    assert f"{START + 7 * PERIOD}: error: /front/video: the video has no whole" in done.stderr
    assert (done.returncode, done.stdout) == (1, "5 frames written, 0 already there, 5 failed\n")
    assert_video([0, 1, 5, 6, 10])


def test_video_or_a_file_in_a_message_for_pixels(replay, assert_video, tmp_path):
    files = [(n, wire.encode(SCENES[n], "JPEG", quality=98)) for n in range(3)]
    for encoding, packets in ("h264", videos.encode(SCENES[:3], "libx264")), ("mjpeg", files):
        with logs.Ros2Log(tmp_path / "a.mcap") as log:
            log.mount(FRONT)
            for n, data in packets:
                fields = {"encoding": encoding, "data": data, "width": WIDTH, "height": HEIGHT}
                log.raw_image("front", START + n * PERIOD, **fields)
        assert "3 frames written" in replay(tmp_path / "a.mcap").stdout
        assert_video(range(3))


def test_video_whose_clock_is_set_back(replay, tmp_path):
    packets = [(n if n < 5 else n - 100, data) for n, data in videos.encode(SCENES, "libx264")]
    assert "split the log there" in replay(write_video(tmp_path / "a.mcap", packets)).stderr


@pytest.mark.parametrize(
    ("suffix", "encoder"),
    [
        ("mp4", "libx264"),
        ("mkv", "libx265"),
        ("avi", "libx264"),
        ("h264", "libx264"),
        ("hevc", "libx265"),
    ],
)
def test_a_video_file(replay, assert_video, tmp_path, suffix, encoder):
    (folder := tmp_path / "drive").mkdir()
    videos.write_file(folder / f"front.{suffix}", SCENES, encoder)
    assert "with --rig FILE" in replay(folder).stderr
    ALONE.save(folder / "rig.json")
    done = replay(folder)
    assert ("holds no times" in done.stderr) == (suffix in ("h264", "hevc"))
    assert_video(range(11), start=0)


def test_a_bare_stream_that_starts_between_key_frames(replay, assert_video, tmp_path):
    packets = videos.encode(SCENES, "libx264")[2:]
    (tmp_path / "front.h264").write_bytes(b"".join(data for _, data in packets))
    ALONE.save(tmp_path / "rig.json")
    assert "3 packets of 'front.h264' come before" in replay(tmp_path / "front.h264").stderr
    assert_video(range(5, 11), start=-2 * PERIOD)


def test_a_video_file_for_each_camera(replay, tmp_path):
    (folder := tmp_path / "drive").mkdir()
    RIG.save(folder / "rig.json")
    for n, name in enumerate(RIG.names):
        videos.write_file(folder / f"{name}.mp4", SCENES[n:], "libx264")
    assert replay(folder).stdout == "9 frames written, 0 already there, 0 failed\n"
    assert "left    left.mp4   h264    64x48  10      10.00" in bevtools("inspect", folder).stdout
    (folder / "left.mp4").write_bytes((folder / "left.mp4").read_bytes()[:900])
    assert "left.mp4: FFmpeg finds no video in it" in replay(folder).stderr
