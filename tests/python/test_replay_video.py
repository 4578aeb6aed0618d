"""A video gives each picture undamaged and under its own stamp, or else fails it."""

from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from bevserve import Camera, InputError, Rig
from bevserve.logs.discovery import FoundLog
from bevserve.logs.options import PixelOptions, RecordingOptions
from bevserve.logs.recorded import RecordedLog
from bevserve.tools.recording_flags import open_recording
from tests.python import logs, videos
from tests.python.logs import PERIOD, START
from tests.python.replaying import RIG

WIDTH, HEIGHT, COUNT = 128, 192, 20
FRONT = Camera("front", WIDTH, HEIGHT, [80, 0, 64, 0, 80, 96], RIG.cameras[0].camera_to_ego)
_NOISE = gaussian_filter(np.random.default_rng(0).normal(size=(HEIGHT, 2 * WIDTH)), 2)
# A pan, so that each picture builds on the last.
PICTURES = [
    np.uint8(np.clip(128 + 300 * _NOISE[:, 3 * n :][:, :WIDTH], 16, 235)) for n in range(COUNT)
]
STREAMS = {
    "h264": ("libx264", 0, ""),
    "h264 B": ("libx264", 2, ""),
    "h264 open pyramid": ("libx264", 3, "open-gop=1:keyint=8:cqm=jvt"),
    "h264 slices": ("libx264", 0, "slices=3"),
    "h264 B slices": ("libx264", 2, "slices=3"),
    "h264 long": ("libx264", 0, "keyint=17"),
    "h264 refresh": ("libx264", 0, "intra-refresh=1:ref=1:keyint=8"),
    "h265": ("libx265", 0, ""),
    "h265 B": ("libx265", 2, ""),
    "h265 open pyramid": ("libx265", 3, "open-gop=1:keyint=8:repeat-headers=1"),
    "h265 slices": ("libx265", 0, "slices=3:pools=1:ctu=32"),
}


@cache
def stream(name):
    encoder, b_frames, more = STREAMS[name]
    return videos.encode(PICTURES, encoder, b_frames, more=more)


def number_of(luma):
    """Which picture it is, or None if it is damaged."""
    errors = [np.abs(luma.astype(int) - picture).max() for picture in PICTURES]
    return int(np.argmin(errors)) if min(errors) <= 12 else None


def read(path, rig=None, start=START, accept=(), **pixels):
    """What each frame shows, by its number: a picture's number, or "failed". And the damage."""
    options, damage = RecordingOptions(rig=rig, accept=accept, pixels=PixelOptions(**pixels)), []
    recording = open_recording(FoundLog.at(path), options, damage.append)
    log, shown = RecordedLog(recording, options), {}
    if log.faults:
        raise InputError(log.faults[0])
    for entry in log:
        try:
            found = number_of(entry.load().images["front"].data[:HEIGHT])
        except InputError:
            found = "failed"
        shown[round((entry.time - start) / PERIOD)] = found
    return shown, damage + recording.cut_short


def read_bag(tmp_path, name, messages):
    with logs.Ros2Log(tmp_path / "a.mcap") as log:
        log.mount(FRONT)
        for n, data in messages:
            log.video("front", START + round(n * PERIOD), data, name[:4])
    return read(tmp_path / "a.mcap")[0]


def right(shown):
    """The frames that have a picture, all of which must have their own."""
    assert {n: found for n, found in shown.items() if found not in (n, "failed")} == {}
    return {n for n, found in shown.items() if found == n}


def as_sent(packets):
    """Stamped in the order of decoding."""
    return [(n, data) for n, (_, data) in enumerate(packets)]


def by_unit(packets):
    return [(n, unit) for n, data in packets for unit in videos.units_of(data)]


def with_early_parameter_sets(packets):
    """In a message with a stamp of its own."""
    for n, unit in by_unit(packets):
        yield n - 0.07 * (unit[3] in (0x67, 0x68, 0x40, 0x42, 0x44)), unit


def twice(packets):
    return [packet for packet in packets for _ in range(2)]


@pytest.mark.parametrize("form", [list, as_sent, by_unit, with_early_parameter_sets, twice])
@pytest.mark.parametrize("name", STREAMS)
def test_a_whole_stream_gives_every_picture(tmp_path, name, form):
    assert read_bag(tmp_path, name, form(stream(name))) == {n: n for n in range(COUNT)}


@pytest.mark.parametrize("form", [list, as_sent])
@pytest.mark.parametrize("name", STREAMS)
def test_no_lost_packet_gives_a_wrong_picture(tmp_path, name, form):
    packets = form(stream(name))
    for lost in np.random.default_rng(1).choice(range(1, 12), 4, replace=False):
        found = right(read_bag(tmp_path, name, packets[:lost] + packets[lost + 1 :]))
        assert {0, COUNT - 1} <= found or (name, lost > 7) == ("h264 refresh", True)


@pytest.mark.parametrize("form", [list, as_sent])
@pytest.mark.parametrize("name", ["h264", "h264 B", "h265", "h265 B"])
def test_a_loss_as_long_as_the_key_frames_interval(tmp_path, name, form):
    """The headers show nothing, since their counts go on where they left off."""
    packets = form(stream(name))
    found = right(read_bag(tmp_path, name, packets[:7] + packets[7 + videos.KEY_INTERVAL :]))
    assert found >= {*range(5), *range(15, COUNT)}


def test_a_lost_key_frame_after_which_the_count_goes_on(tmp_path):
    """Its frame_num has just wrapped round to 0, so the next picture's 1 seems to follow."""
    packets = stream("h264 long")
    shown = read_bag(tmp_path, "h264", packets[:17] + packets[18:])
    assert (right(shown), shown[18], shown[19]) == (set(range(17)), "failed", "failed")


@pytest.mark.parametrize("name", ["h264 slices", "h264 B slices", "h265 slices"])
@pytest.mark.parametrize("slice_number", [0, 1, 2])
def test_no_lost_slice_gives_a_wrong_picture(tmp_path, name, slice_number):
    messages = by_unit(packets := stream(name))
    messages.remove((packets[6][0], videos.units_of(packets[6][1])[slice_number - 3]))
    shown = read_bag(tmp_path, name, messages)
    assert right(shown) == set(range(COUNT)) - set(range(6, 10))
    assert shown[6] == "failed"


@pytest.mark.parametrize("name", ["h264", "h264 B"])
def test_a_cut_packet_fails_the_pictures_that_build_on_it(tmp_path, name):
    packets = list(stream(name))
    packets[6] = packets[6][0], packets[6][1][: len(packets[6][1]) // 2]
    assert right(read_bag(tmp_path, name, packets)) == set(range(COUNT)) - set(range(6, 10))


@pytest.mark.parametrize("name", ["h264", "h265"])
def test_pictures_that_the_camera_dropped_harm_no_other(tmp_path, name):
    packets = [(n + (n > 2), data) for n, data in stream(name)]
    assert read_bag(tmp_path, name, packets) == {n + (n > 2): n for n in range(COUNT)}
    # Straight after a key frame, the gap may as well be the loss of another.
    packets = [(n + (n > 0), data) for n, data in stream(name)]
    assert read_bag(tmp_path, name, packets)[2] == "failed"
    assert read(tmp_path / "a.mcap", accept=["video_gap"])[0][2] == 1


@pytest.mark.parametrize("form", [list, as_sent])
@pytest.mark.parametrize("name", STREAMS)
def test_a_recording_that_starts_and_stops_in_mid_stream(tmp_path, name, form):
    for first, last in (2, 20), (3, 19), (0, 17):
        assert len(right(read_bag(tmp_path, name, form(stream(name))[first:last]))) >= 2


def test_intra_refresh_starts_and_recovers_without_a_key_frame(tmp_path):
    packets = stream("h264 refresh")
    assert read_bag(tmp_path, "h264", packets[3:]) == {n: n for n in range(14, COUNT)}
    assert right(read_bag(tmp_path, "h264", packets[:3] + packets[4:])) == {
        0,
        1,
        2,
        *range(14, COUNT),
    }


def read_file(path, **pixels):
    return read(path, Rig([FRONT]), start=0, **pixels)


@pytest.mark.parametrize("b_frames", [0, 2])
@pytest.mark.parametrize(
    ("suffix", "encoder"),
    [("mp4", "libx264"), ("mkv", "libx264"), ("mkv", "libx265"), ("avi", "libx264")],
)
def test_a_file_that_lost_a_packet(tmp_path, suffix, encoder, b_frames):
    videos.write_file(path := tmp_path / f"front.{suffix}", PICTURES, encoder, b_frames, lose=[5])
    assert right(read_file(path)[0]) >= {0, 1, *range(10, COUNT)}


@pytest.mark.parametrize(("encoder", "b_frames"), [("libx264", 0), ("libx264", 2), ("mpeg4", 2)])
def test_an_avi_file_keeps_the_slots_of_dropped_pictures(tmp_path, encoder, b_frames):
    with av.open(str(path := tmp_path / "front.avi"), "w") as file:
        out = file.add_stream(encoder, videos.RATE, width=WIDTH, height=HEIGHT)
        for n, (_, data) in enumerate(videos.encode(PICTURES, encoder, b_frames)):
            packet = av.Packet(data)
            packet.stream, packet.time_base = out, Fraction(1, videos.RATE)
            packet.pts = packet.dts = n + 3 * (n >= 10)
            file.mux(packet)
    assert read_file(path) == ({n + 3 * (n >= 10): n for n in range(COUNT)}, [])


@pytest.mark.parametrize("name", ["h264", "h264 B", "h265", "h265 B"])
def test_a_bare_stream_is_not_counted_beyond_a_loss(tmp_path, name):
    packets, path = stream(name), tmp_path / f"front.{name[:4]}"
    path.write_bytes(b"".join(data for _, data in packets[:7] + packets[8:]))
    shown, (damage,) = read_file(path)
    assert (set(range(5)) <= right(shown), "cannot be counted" in damage) == (True, True)


@pytest.mark.parametrize(
    ("suffix", "options"), [("mp4", {"movflags": "faststart"}), ("mkv", {}), ("avi", {})]
)
def test_half_a_file_is_known_to_be_cut_short(tmp_path, suffix, options):
    videos.write_file(path := tmp_path / f"front.{suffix}", PICTURES, "libx264", **options)
    assert read_file(path) == ({n: n for n in range(COUNT)}, [])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    shown, damage = read_file(path)
    assert (5 <= len(right(shown)) < 15, damage) == (True, [path.name])


def remux(source, path, shift=0, sound_seconds=0, **options):
    """`shift` pictures come before time 0, so that an MP4 file gets an edit list."""
    with av.open(str(source)) as old, av.open(str(path), "w", options=options) as new:
        video = new.add_stream_from_template(old.streams.video[0])
        sound = new.add_stream("aac", 8000, layout="mono") if sound_seconds else None
        for packet in filter(lambda packet: packet.size, old.demux()):
            ticks = round(shift / videos.RATE / packet.time_base)
            packet.stream, packet.pts, packet.dts = video, packet.pts - ticks, packet.dts - ticks
            new.mux(packet)
        if sound:
            samples = np.zeros((1, 8000 * sound_seconds), np.float32)
            frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            new.mux([*sound.encode(frame), *sound.encode(None)])


@pytest.mark.parametrize(
    ("suffix", "options", "count"),
    [
        ("mp4", {"shift": 7}, COUNT - 7),
        ("mp4", {"movflags": "frag_keyframe+empty_moov"}, COUNT),
        ("mp4", {"sound_seconds": 4}, COUNT),
        ("mkv", {"sound_seconds": 4}, COUNT),
        ("ts", {}, COUNT),
    ],
)
def test_a_whole_file_is_not_taken_for_a_cut_one(tmp_path, suffix, options, count):
    videos.write_file(source := tmp_path / "source.mp4", PICTURES, "libx264")
    remux(source, path := tmp_path / f"front.{suffix}", **options)
    shown, damage = read_file(path)
    assert (list(shown.values()), damage) == (list(range(COUNT - count, COUNT)), [])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_display_matrix_is_applied(tmp_path, turns, mirrored):
    stored = [np.rot90(p[:, ::-1] if mirrored else p, -turns).copy() for p in PICTURES[:2]]
    videos.write_file(
        path := tmp_path / "front.mp4", stored, "libx264", turn=(90 * turns, mirrored)
    )
    assert read_file(path)[0] == {0: 0, 1: 1}


def test_a_display_matrix_that_the_calibration_does_not_follow(tmp_path):
    path = tmp_path / "front.mp4"
    for degrees, cause in (90, "orientation turns it"), (30, "no quarter turn"):
        videos.write_file(path, PICTURES[:2], "libx264", turn=(degrees,))
        with pytest.raises(InputError, match=f"{cause}.* --exif-orientation ignore"):
            read_file(path)
        assert read_file(path, orientation="ignore")[0] == {0: 0, 1: 1}
