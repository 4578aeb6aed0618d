"""Video packets on a stream. The right answer is the one for libavcodec's pixels, sent raw."""

import functools
import queue
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from examples.local_server import Server
from examples.video import decode_video
from tests.e2e.scenes import axis_rig
from tests.e2e.stage import until
from tests.e2e.wire import (
    FAILED_PRECONDITION,
    INVALID_ARGUMENT,
    RESOURCE_EXHAUSTED,
    Client,
    encode,
    grid_of,
    image,
    pb,
    rig_message,
)
from tests.python import videos

ABORTED, UNIMPLEMENTED = 10, 12
WIDTH, HEIGHT = 250, 154  # no multiple of a block, so the stream crops
KEY = videos.KEY_INTERVAL
# Each pixel has a cell of its own.
MODELS = f"""
models:
  - name: pixels
    encoder: colour
    input_size: [{HEIGHT}, {WIDTH}]
    fit: width
    stride: 1
    depth: [1, 2, 1]
    grid: {{x_range: [0, 2, 2], y_range: [-{WIDTH}, 1, 1], z_range: [-{HEIGHT}, 1, 1]}}
"""
SLICES = "slices=3:ctu=16:pools=2"  # x265 needs a thread pool for them
ENCODERS = {"H264": "libx264", "H265": "libx265"}


@pytest.fixture(params=list(ENCODERS))
def codec(request):
    return request.param


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "models.yaml"
    path.write_text(MODELS)
    return path


@pytest.fixture(scope="module")
def server(backend, models):
    with Server("--backend", backend, "--config", models) as started:
        decoder = "NVDEC" if backend == "cuda" else "libavcodec"
        assert f"video is decoded by {decoder}" in "".join(started.log)
        yield started
        assert started.stop() == 0, "".join(started.log)


@pytest.fixture
def client(server):
    return Client(server)


def rig(*names):
    camera = axis_rig((0, 0.5, 0.5))["cameras"][0]
    camera.update(width=WIDTH, height=HEIGHT, intrinsics=np.eye(3).tolist())
    return rig_message({"cameras": [{**camera, "name": name} for name in names or ["front"]]})


def pictures(count, seed, size):
    """Coloured blocks that drift, so that each picture leans on the one before."""
    blocks = np.random.default_rng(seed).integers(0, 256, (40, 60, 3), np.uint8)
    scene = blocks.repeat(7, 0).repeat(7, 1)
    return [scene[n : n + size[1], 3 * n : 3 * n + size[0]].copy() for n in range(count)]


@functools.cache
def packets_of(codec, count=3 * KEY, seed=0, size=(WIDTH, HEIGHT), **settings):
    coded = videos.encode(pictures(count, seed, size), ENCODERS[codec], **settings)
    return tuple(data for _, data in coded)


def decoded(codec, packets, camera="front", **colours):
    raw = decode_video(packets, codec.lower())
    return [image(camera, "NV12", picture.data.tobytes(), **colours) for picture in raw]


def packet(codec, data, index, camera="front", **fields):
    return image(camera, codec, data, packet_index=index, **fields)


def frames_of(codec, packets):
    """A packet of None is lost."""
    sent = [packet(codec, data, n) for n, data in enumerate(packets) if data is not None]
    return [pb.Frame(rig=rig(), inputs=[one]) for one in sent]


def right_grids(client, codec, packets, **colours):
    frames = [pb.Frame(rig=rig(), inputs=[raw]) for raw in decoded(codec, packets, **colours)]
    grids = [grid_of(result) for result in client.stream("pixels", frames)]
    assert len({grid.tobytes() for grid in grids}) == len(packets)
    return grids


def outcomes(results, grids):
    """For each result, which of the grids it has, or else its status code negated."""
    numbers = {grid.tobytes(): n for n, grid in enumerate(grids)}
    return [-r.status.code or numbers.get(grid_of(r).tobytes(), "wrong") for r in results]


def run(client, codec, sent, whole):
    results = client.stream("pixels", frames_of(codec, sent))
    return outcomes(results, right_grids(client, codec, whole)), results


def is_slice(codec, unit):
    return unit[3] & 31 <= 5 if codec == "H264" else unit[3] >> 1 < 32


@pytest.mark.parametrize(
    "more",
    ["", SLICES, "ref=4", "open-gop=1", "cqm=jvt:scaling-list=default:overscan=show:chromaloc=2"],
)
def test_each_picture_is_the_one_that_libavcodec_gives(client, codec, more):
    packets = packets_of(codec, more=more)
    assert run(client, codec, packets, packets)[0] == list(range(len(packets)))
    assert getattr(pb, f"ENCODING_{codec}") in client.models().capabilities.image_encodings


def test_counters_in_the_headers_may_wrap(client, codec):
    packets = packets_of(codec, 40, more="keyint=99:log2-max-poc-lsb=4")
    assert run(client, codec, packets, packets)[0] == list(range(40))


@pytest.mark.parametrize(
    ("stated", "asked", "meant"),
    [
        ({"colorspace": 1, "color_range": 2}, pb.YUV_MATRIX_BT601, (pb.YUV_MATRIX_BT709, True)),
        ({"colorspace": 6, "color_range": 1}, pb.YUV_MATRIX_BT709, (pb.YUV_MATRIX_BT601, False)),
        ({}, pb.YUV_MATRIX_BT709, (pb.YUV_MATRIX_BT709, False)),
    ],
)
def test_the_streams_own_colours_come_before_the_requests(client, codec, stated, asked, meant):
    packets = packets_of(codec, 2, **stated)
    frames = frames_of(codec, packets)
    for frame in frames:
        frame.inputs[0].yuv_matrix = asked
    grids = right_grids(client, codec, packets, yuv_matrix=meant[0], full_range=meant[1])
    assert outcomes(client.stream("pixels", frames), grids) == [0, 1]


def test_cameras_may_mix_codecs_and_files(client):
    file = image("c", "JPEG", encode(pictures(1, 5, (WIDTH, HEIGHT))[0], "JPEG"))
    a, b = packets_of("H264"), packets_of("H265", seed=1)
    video = [
        (packet("H264", x, n, "a"), packet("H265", y, n + 70, "b"))
        for n, (x, y) in enumerate(zip(a, b, strict=True))
    ]
    raw = zip(decoded("H264", a, "a"), decoded("H265", b, "b"), strict=True)
    got, wanted = (
        client.stream("pixels", [pb.Frame(rig=rig(*"abc"), inputs=[*two, file]) for two in images])
        for images in (video, raw)
    )
    assert outcomes(got, [grid_of(result) for result in wanted]) == list(range(len(a)))


@pytest.mark.parametrize("lost", [0, 1, KEY - 1, KEY, KEY + 2])
@pytest.mark.parametrize("index_shows_it", [True, False])
def test_after_a_loss_frames_fail_until_a_key_frame(client, codec, lost, index_shows_it):
    whole = packets_of(codec)
    sent = list(whole)
    sent[lost : lost + 1] = [None] if index_shows_it else []
    got, results = run(client, codec, sent, whole)
    next_key = (lost // KEY + 1) * KEY
    failed = [-FAILED_PRECONDITION] * (next_key - lost - 1)
    assert got == [*range(lost), *failed, *range(next_key, len(whole))]
    for result in results:
        assert result.status.needs_key_frame == (["front"] if result.status.code else [])
        assert ("it needs a key frame" in result.status.message) == bool(result.status.code)


@pytest.mark.parametrize("at", [KEY, KEY + 2])
@pytest.mark.parametrize("damage", ["cut", "first slice", "middle slice", "last slice", "twice"])
def test_a_damaged_picture_fails_with_all_that_build_on_it(client, codec, at, damage):
    whole = packets_of(codec, more=SLICES)
    units = videos.units_of(whole[at])
    slices = [n for n, unit in enumerate(units) if is_slice(codec, unit)]
    assert len(slices) == 3
    if damage == "cut":
        units[-1] = units[-1][: len(units[-1]) // 2]
    elif damage == "twice":
        units *= 2
    else:
        del units[slices[["first", "middle", "last"].index(damage.split()[0])]]
    got, results = run(client, codec, [*whole[:at], b"".join(units), *whole[at + 1 :]], whole)
    assert got == [*range(at), *[-INVALID_ARGUMENT] * (2 * KEY - at), *range(2 * KEY, 3 * KEY)]
    assert f'video of "front": packet {at}: ' in results[2 * KEY - 1].status.message
    assert results[at].status.needs_key_frame == ["front"]


def test_packets_are_decoded_whatever_becomes_of_their_frame(client, codec):
    packets = packets_of(codec)
    frames = frames_of(codec, packets)
    frames[1].dropped = True
    frames[2].rig.cameras[0].intrinsics[0] = 0
    frames[KEY].inputs.add(name="unknown")
    frames[KEY + 2].inputs.extend([frames[KEY + 3].inputs[0], frames[KEY + 4].inputs[0]])
    del frames[KEY + 3 : KEY + 5]
    got = outcomes(client.stream("pixels", frames), right_grids(client, codec, packets))
    assert got == [0, -ABORTED, -INVALID_ARGUMENT, 3, 4, -INVALID_ARGUMENT, 6, *range(9, 15)]


def test_a_live_stream_that_drops_frames_answers_the_rest_rightly(client, codec):
    packets = packets_of(codec, 40, more="keyint=99:log2-max-poc-lsb=4")
    messages = [pb.InferStreamRequest(frame=frame) for frame in frames_of(codec, packets) * 5]
    messages[0].settings.MergeFrom(pb.StreamSettings(model="pixels", mode=pb.STREAM_MODE_LIVE))
    results = [reply.result for reply in client.stream_messages(messages)]
    got = outcomes(results, right_grids(client, codec, packets))
    assert all(outcome in (n % 40, -ABORTED) for n, outcome in enumerate(got))
    assert got[-1] == 39


def test_parameter_sets_last_for_the_whole_stream(client, codec):
    whole = packets_of(codec)
    sets = b"".join(unit for unit in videos.units_of(whole[0]) if not is_slice(codec, unit))
    bare = [b"".join(u for u in videos.units_of(data) if is_slice(codec, u)) for data in whole]
    got, results = run(client, codec, [bare[0], sets, *bare[:2], None, *bare[KEY:]], whole)
    assert got == [-FAILED_PRECONDITION, -INVALID_ARGUMENT, 0, 1, *range(KEY, 3 * KEY)]
    assert "its parameter sets (SPS and PPS) have not come" in results[0].status.message
    assert "its last packet has no picture" in results[1].status.message


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"b_frames": 2}, "has B-frames"),
        ({"pix_fmt": "yuv420p10le"}, "it is 10-bit 4:2:0"),
        ({"pix_fmt": "yuv444p"}, "it is 8-bit 4:4:4"),
        ({"colorspace": 9}, "its colour matrix is number 9"),
        ({"more": "interlaced=1:interlace=tff", "size": (256, 160)}, "it is interlaced"),
    ],
)
def test_video_that_is_not_served_is_refused_by_name(client, codec, settings, text):
    results = client.stream("pixels", frames_of(codec, packets_of(codec, KEY + 1, **settings)))
    assert {result.status.code for result in results} == {UNIMPLEMENTED}
    assert all(text in result.status.message for result in results)


def test_a_change_of_size_fails_only_its_own_frames(client, codec):
    whole, other = packets_of(codec), packets_of(codec, KEY, size=(320, 200))
    got, results = run(client, codec, [*whole[:KEY], *other, *whole[2 * KEY :]], whole)
    assert got == [*range(KEY), *[-INVALID_ARGUMENT] * KEY, *range(2 * KEY, 3 * KEY)]
    assert "320x200" in results[KEY].status.message


def test_pictures_too_small_for_nvdec_are_served(client):
    small = rig()
    small.cameras[0].width, small.cameras[0].height = 64, 40
    packets = packets_of("H265", 2, size=(64, 40))
    images = [packet("H265", data, n) for n, data in enumerate(packets)] + decoded("H265", packets)
    results = client.stream("pixels", [pb.Frame(rig=small, inputs=[one]) for one in images])
    assert outcomes(results[:2], [grid_of(result) for result in results[2:]]) == [0, 1]


def test_a_camera_may_change_its_encoder_at_a_key_frame(client):
    parts = [("H264", ""), ("H265", ""), ("H265", "ref=4"), ("H264", "")]
    frames, grids = [], []
    for seed, (codec, more) in enumerate(parts):
        packets = packets_of(codec, KEY, seed, more=more)
        frames += frames_of(codec, packets)
        grids += right_grids(client, codec, packets)
    assert outcomes(client.stream("pixels", frames), grids) == list(range(4 * KEY))


def test_a_batch_and_a_length_prefixed_packet_are_refused(client, codec):
    (frame,) = frames_of(codec, packets_of(codec)[:1])
    assert "send it on a stream" in client.infer("pixels", frame).status.message
    frame.inputs[0].data = b"\0\0\2\0" + frame.inputs[0].data[4:]
    assert "send Annex B" in client.stream("pixels", [frame])[0].status.message


def test_the_backlog_is_bounded_and_a_key_frame_clears_it(client):
    most = client.models().capabilities.limits.video_packets
    still = [np.zeros((HEIGHT, WIDTH), np.uint8)] * (most + 1)
    settings = "keyint=9999:me=dia:subme=0:ref=1:rc-lookahead=0"
    long = [data for _, data in videos.encode(still, "libx264", more=settings)]
    frames = [
        pb.Frame(rig=rig(), inputs=[packet("H264", data, n) for n, data in enumerate(packets)])
        for packets in (long, long[:most], long[:1] * (most + 1))
    ]
    results = [client.stream("pixels", [frame])[0] for frame in frames]
    assert [result.status.code for result in results] == [RESOURCE_EXHAUSTED, 0, 0]
    assert f"{most} undecoded packets" in results[0].status.message


def test_decoders_come_from_a_pool_under_a_budget(backend, models):
    def total(name):
        label = "hardware" if backend == "cuda" else "cpu"
        return server.metrics()[f'bevserve_video_{name}{{decoder="{label}"}}']

    def open_stream():
        outbox = queue.SimpleQueue()
        outbox.put(pb.InferStreamRequest(settings={"model": "pixels"}, frame=first))
        replies = Client(server).method("stream_stream", "InferStream")(iter(outbox.get, None))
        streams.append((outbox, replies))
        return next(replies).result.status

    streams, first = [], frames_of("H264", packets_of("H264"))[0]
    with Server("--backend", backend, "--config", models, "--video-mib=32") as server:
        while (status := open_stream()).code == 0:
            assert total("bytes") <= total("limit_bytes") == 32 << 20
        assert status.code == RESOURCE_EXHAUSTED
        assert "--video-mib" in status.message
        opened = total("decoders_opened_total")
        assert total("decoders") == opened == len(streams) - 1 > 1
        for outbox, _ in streams:
            outbox.put(None)
        until(lambda: total("idle_decoders") == opened)
        assert total("bytes") == 0
        assert open_stream().code == 0
        assert total("decoders_opened_total") == opened
        streams[-1][0].put(None)


def test_a_server_with_no_decoder_says_how_to_get_one(backend, models, tmp_path):
    flags = "--video-decoder=cpu", "--plugin-dir", tmp_path
    with Server("--backend", backend, "--config", models, *flags) as server:
        client = Client(server)
        assert pb.ENCODING_H264 not in client.models().capabilities.image_encodings
        (result,) = client.stream("pixels", frames_of("H264", packets_of("H264")[:1]))
    assert result.status.code == UNIMPLEMENTED
    assert "run scripts/build-video-plugin" in result.status.message


def test_libavcodec_also_serves_a_gpu(backend, models, codec):
    packets = packets_of(codec)
    with Server("--backend", backend, "--config", models, "--video-decoder=cpu") as server:
        assert run(Client(server), codec, packets, packets)[0] == list(range(len(packets)))
        assert server.metrics()['bevserve_video_decoders_opened_total{decoder="cpu"}'] == 1


def test_random_damage_harms_neither_another_stream_nor_the_next_key_frame(server, client, codec):
    whole = packets_of(codec)
    grids = right_grids(client, codec, whole)

    def damage(seed):
        chance, sent = random.Random(seed), [bytearray(data) for data in whole]
        for data in chance.sample(sent[: 2 * KEY], 3):
            for _ in range(chance.choice([1, 8])):
                data[chance.randrange(min(len(data), chance.choice([12, 100, 9999])))] ^= (
                    1 << chance.randrange(8)
                )
        return [bytes(data) for data in sent]

    def answers(packets):
        return outcomes(Client(server).stream("pixels", frames_of(codec, packets)), grids)

    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(answers, [p for seed in range(12) for p in (damage(seed), whole)]))
    assert got[1::2] == [list(range(3 * KEY))] * 12
    assert [row[2 * KEY :] for row in got[::2]] == [list(range(2 * KEY, 3 * KEY))] * 12
