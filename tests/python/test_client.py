import asyncio
import inspect
import io
import json
import os
import signal

import numpy as np
import pytest
import torch
from grpc import StatusCode
from PIL import Image

import bevserve
from bevserve import AsyncClient, Client, EgoMotion, InputError, RawImage, Rig, ServerError, Tls
from bevserve._connection import _CHANNEL_OPTIONS
from examples.demo.street import camera_pose
from examples.local_server import Server
from tests.e2e import wire
from tests.e2e.scenes import axis_rig, pixel_frame, point_tensors, random_tensors, ring_rig
from tests.e2e.stage import until
from tests.e2e.test_access import flags_of
from tests.e2e.test_bevctl import FEATURE_FILES, RIG_FILES, infer, rewritten

RIG = ring_rig(2)
DEPTH, FEATURES = random_tensors(2, 3)
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, 2)


def test_the_checkpoints_grid(client, samples):
    golden = samples / "bevdet-golden"
    result = client.infer_frame("bevdet-r50", bevserve.load_sample(golden))
    np.testing.assert_allclose(result, np.load(golden / "expected.npy"), atol=2e-4)
    assert (result.id, sum(result.points_in_grid.values())) == ("bevdet-golden", 179442)
    assert result.model_hash == client.model("bevdet-r50").hash
    assert {"plan", "pool"} < result.timings.keys()
    assert (result.array.flags.writeable, result.array.flags.aligned) == (True, True)


@pytest.fixture(scope="module")
def expected(server):
    return wire.grid_of(
        wire.Client(server).infer("bevdet-r50", wire.tensor_frame(RIG, DEPTH, FEATURES))
    )


@pytest.mark.parametrize("form", [*FEATURE_FILES, "torch", "strided"])
def test_tensors_in_any_form(client, expected, form):
    others = {
        "torch": torch.tensor(FEATURES, requires_grad=True).permute(0, 3, 1, 2),
        "strided": np.repeat(FEATURES, 2, 3)[..., ::2],
    }
    result = client.infer("bevdet-r50", RIG, depth=DEPTH, features=(FEATURE_FILES | others)[form])
    np.testing.assert_array_equal(result, expected)


def test_the_grid_in_other_forms(client, expected):
    half = client.infer(
        "bevdet-r50", RIG, depth=DEPTH, features=FEATURES, dtype="fp16", channels_last=True
    )
    assert (half.dtype, half.shape) == (np.float16, (128, 128, 3))
    np.testing.assert_allclose(half["grid"], expected.transpose(1, 2, 0), atol=0.05)


def test_a_view_outlives_its_result_and_later_calls(client, expected):
    def call(gain):
        return client.infer("bevdet-r50", RIG, depth=DEPTH, features=gain * FEATURES)

    view, tensor = call(1)[1:].T, torch.from_numpy(call(1).array)
    assert [call(0).array.any() for _ in range(6)] == [False] * 6
    np.testing.assert_array_equal(view, expected[1:].T)
    np.testing.assert_array_equal(tensor, expected)


@pytest.mark.parametrize("layout", ["unaligned inputs", "unaligned reply", "reply over the inputs"])
def test_shared_arrays_may_lie_anywhere(sharing, expected, layout):
    with Client(sharing.target) as client:
        whole = client.shared_memory(4 << 20).array(1 << 20, np.float32)
        start = int(layout == "unaligned inputs")
        features = whole[start : start + FEATURES.size].reshape(FEATURES.shape)
        features[:] = FEATURES
        room = whole[{"unaligned reply": 65537, "reply over the inputs": 0}.get(layout, 65536) :]
        result = client.infer("bevdet-r50", RIG, depth=DEPTH, features=features, reply_to=room)
    assert np.shares_memory(result.array, room)
    np.testing.assert_array_equal(result, expected)


def test_a_reply_of_41_mb_needs_no_setting(preset_server):
    depth, features = random_tensors(1, 80, (118, 32, 88))
    result = Client(preset_server.target).infer(
        "bevfusion", ring_rig(1), depth=depth, features=features
    )
    assert (result.array.nbytes, result.array.any()) == (41_472_000, True)


def png(array):
    return wire.encode(array, "PNG")


PALETTE = Image.fromarray(PIXELS).quantize(16)
DEEP = GREY[..., 0].astype(np.uint16) * 256 + 77
IMAGES = {
    "array": (PIXELS, PIXELS),
    "planes": (torch.tensor(PIXELS).permute(2, 0, 1), PIXELS),
    "bgr": (RawImage(PIXELS[..., ::-1], "bgr8"), PIXELS),
    "padded": (RawImage(np.pad(PIXELS, [(0, 0), (0, 2), (0, 0)]).tobytes(), "rgb8", 198), PIXELS),
    "alpha": (np.dstack([PIXELS, GREY[..., 0]]), PIXELS),
    "grey": (GREY[..., 0], GREY),
    "16 bits": (DEEP, GREY),
    "png": (png(PIXELS), PIXELS),
    "png in a tensor": (torch.tensor(list(png(PIXELS)), dtype=torch.uint8), PIXELS),
    "grey png": (png(GREY[..., 0]), GREY),
    "alpha png": (png(np.dstack([PIXELS, GREY[..., 0]])), PIXELS),
    "16-bit png": (png(DEEP), GREY),
    "pillow palette": (PALETTE, np.asarray(PALETTE.convert("RGB"))),
    "pillow 16 bits": (Image.open(io.BytesIO(png(DEEP))), GREY),
}


def pixel_rig():
    camera = pixel_frame(wire.image("eye", "PNG", b""), 64, 40).rig.cameras[0]
    return Rig([bevserve.Camera("eye", 64, 40, list(camera.intrinsics), np.eye(4))])


@pytest.mark.parametrize("form", IMAGES)
def test_images_in_any_form(client, form):
    image, pixels = IMAGES[form]
    result = client.infer("pixels", pixel_rig(), [image])
    np.testing.assert_allclose(255 * result[:3], pixels.transpose(2, 0, 1), atol=1e-3)


@pytest.mark.parametrize("name", ["eye.JPG", "eye.jpeg", "eye.Png"])
def test_image_files_by_path_and_in_a_sample(client, server, tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name)
    pixel_rig().save(tmp_path / "rig.json")
    by_path = client.infer("pixels", tmp_path / "rig.json", {"eye": str(tmp_path / name)})
    np.testing.assert_array_equal(by_path, infer(server, tmp_path, model="pixels"))
    np.testing.assert_array_equal(
        by_path, client.infer_frame("pixels", bevserve.load_sample(tmp_path))
    )


@pytest.mark.parametrize("variant", [*RIG_FILES, *FEATURE_FILES, "comments"])
def test_files_as_people_save_them(client, expected, tmp_path, variant):
    wire.write_sample(tmp_path, RIG, depth=DEPTH, features=FEATURE_FILES.get(variant, FEATURES))
    files = RIG_FILES | {"comments": b'// a "rig"\n' + json.dumps(RIG).encode() + b"/* end */"}
    if variant in files:
        (tmp_path / "rig.json").write_bytes(files[variant])
    np.testing.assert_array_equal(
        client.infer_frame("bevdet-r50", bevserve.load_sample(tmp_path)), expected
    )


def renamed(old, new):
    return rewritten(lambda c: {new if key == old else key: value for key, value in c.items()})


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (renamed("distortion", "distorsion"), "did you mean 'distortion'"),
        (renamed("camera_to_ego", "cam_to_ego"), "did you mean 'camera_to_ego'"),
        (json.dumps(RIG | {"ego2grid": []}).encode(), "did you mean 'ego_to_grid'"),
        (renamed("width", "HEIGHT"), "'height' is given twice"),
        (rewritten(lambda c: c | {"width": None}), "width is missing"),
        (rewritten(lambda c: c | {"width": 1.5}), "not a number of pixels"),
        (rewritten(lambda c: c | {"intrinsics": [[1, 2, 3], [4]]}), "intrinsics: "),
        (rewritten(lambda c: c | {"intrinsics": ["a"] * 9}), "intrinsics: "),
        (json.dumps(RIG).encode("utf-16"), "is it UTF-16?"),
        (json.dumps(RIG).encode()[:-9], "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bevctl_and_python_refuse_the_same_rig_files(server, tmp_path, content, text):
    (tmp_path / "rig.json").write_bytes(content)
    with pytest.raises(InputError) as error:
        Rig.load(tmp_path / "rig.json")
    assert text in str(error.value)
    assert text in server.bevctl("check", tmp_path).stderr.replace('"', "'")


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"images": [PIXELS]}, "got 1 for 2 cameras"),
        ({"images": {"camera0": PIXELS}}, "did you mean 'camera 0'"),
        ({"images": [PIXELS / 255] * 2}, "give uint8"),
        ({"images": [b"GIF89a"] * 2}, "neither a JPEG nor a PNG"),
        ({"depth": DEPTH, "feature": FEATURES}, "did you mean 'features'"),
        ({"depth": DEPTH, "features": FEATURES * 1e6, "dtype": "fp16"}, "too large for fp16"),
        ({"depth": DEPTH, "features": FEATURES.astype(int)}, "give float16"),
        ({"depth": np.ones((2, 5, 4, 4)), "features": np.ones((2, 4, 4, 4))}, "features_layout"),
    ],
)
def test_bad_arguments_are_named(client, arguments, text):
    with pytest.raises(InputError, match=text):
        client.infer("bevdet-r50", RIG, **arguments)


def test_every_method_names_an_unknown_option(client):
    frame, other = bevserve.Frame(RIG), AsyncClient()
    for call in (
        lambda: client.infer_frame("xy", frame, spars=True),
        lambda: client.stream("xy", [frame], spars=True),
        lambda: asyncio.run(other.infer("xy", RIG, spars=True)),
        lambda: asyncio.run(other.infer_frame("xy", frame, spars=True)),
        lambda: other.stream("xy", [frame], spars=True),
    ):
        with pytest.raises(InputError, match="did you mean 'sparse'"):
            call()


def test_the_servers_refusals_and_warnings_come_through(client):
    with pytest.raises(ServerError, match="is not among") as error:
        client.infer("nope", RIG, depth=DEPTH, features=FEATURES)
    assert error.value.code == StatusCode.NOT_FOUND
    with pytest.raises(ServerError, match=r"\(depth\).shape"):
        client.infer("bevdet-r50", RIG, depth=DEPTH[:, :5], features=FEATURES)
    depth, features = point_tensors()
    result = client.infer("bevdet-r50", axis_rig((500, 0, 0)), depth=depth, features=features)
    assert "empty_grid" in [warning.code for warning in result.warnings]


@pytest.mark.parametrize("model", ["bevdet-r50", "xy", "offset", "strip"])
def test_metres_and_cells(client, model):
    depth, features = point_tensors()
    result = client.infer(model, axis_rig((0.5, 2.3, 1.5)), depth=depth, features=features)
    row, column = result.grid.to_cell(10.5, 2.3)
    assert result[0, row, column] == result.array.sum() == 5
    assert result.grid.to_metres(row, column) == pytest.approx((10.5, 2.3), abs=0.5)
    assert result.grid.contains([10.5, 99], [2.3, 0]).tolist() == [True, False]
    with pytest.raises(IndexError):
        result.grid.to_cell(99, 0)


def test_ego_motion(client):
    depth, features = point_tensors()
    there, later = np.eye(4), np.eye(4)
    there[0, 3], later[0, 3] = 4e6, 4e6 + 8
    motion = EgoMotion(there, {"front": later})
    result = client.infer(
        "bevdet-r50", axis_rig(), depth=depth, features=features, ego_motion=motion
    )
    assert result[0, *result.grid.to_cell(18.5, 0.4)] == 5


@pytest.mark.parametrize("bda_side", [3, 4])
def test_bevdets_arguments_give_bevdets_grid(client, bda_side):
    poses = torch.tensor(
        np.array([camera_pose((1.1, 0.3 * i, 1.53), 57.3 * i, 1.7, 0.4) for i in range(-1, 2)])
    )
    intrinsics = (
        torch.tensor([[1266.4, 0, 816.3], [0, 1261.9, 491.5], [0, 0, 1]]).double().repeat(3, 1, 1)
    )
    post_rots = torch.eye(3).double().repeat(3, 1, 1)
    post_rots[:, :2, :2] = torch.tensor([[-0.47, 0.02], [0.02, 0.47]])  # flipped and turned
    post_trans = torch.tensor([720.0, -171, 0]).double().repeat(3, 1)
    bda = torch.tensor(
        [[0.98, 0.2, 0, 0.7], [0.2, -0.98, 0, -0.3], [0, 0, 1.01, 0.1], [0, 0, 0, 1]]
    ).double()
    depth, features = (torch.tensor(a).double() for a in random_tensors(3, 2))

    axes = torch.arange(1.0, 60), torch.linspace(0, 255, 16), torch.linspace(0, 703, 44)
    d, v, u = (axis.double() for axis in torch.meshgrid(*axes, indexing="ij"))
    wanted = torch.zeros(128, 128, 2).double()
    for n in range(3):
        image = (torch.stack([u, v, d], -1) - post_trans[n]) @ post_rots[n].inverse().T
        image[..., :2] *= image[..., 2:]
        ego = image @ (poses[n, :3, :3] @ intrinsics[n].inverse()).T + poses[n, :3, 3]
        moved = ego @ bda[:3, :3].T + (bda[:3, 3] if bda_side == 4 else 0)
        cell = (
            (moved - moved.new_tensor([-51.2, -51.2, -5])) / moved.new_tensor([0.8, 0.8, 8])
        ).long()
        kept = ((cell >= 0) & (cell < torch.tensor([128, 128, 1]))).all(-1)
        product = depth[n, ..., None] * features[n]
        wanted.index_put_((cell[kept][:, 1], cell[kept][:, 0]), product[kept], accumulate=True)

    arguments = poses, intrinsics, post_rots, post_trans, bda[:bda_side, :bda_side]
    rig = bevserve.rig_from_bevdet(*(tensor[None] for tensor in arguments))
    result = client.infer("bevdet-r50", rig, depth=depth, features=features, channels_last=True)
    assert wanted.count_nonzero() > 5000
    np.testing.assert_allclose(result, wanted, atol=1e-4)
    with pytest.raises(InputError, match=r"post_trans: got \[2, 3\]"):
        bevserve.rig_from_bevdet(poses, intrinsics, post_rots, post_trans[:2])


def test_asyncio(server, expected):
    async def run():
        async with AsyncClient(server.target) as client:
            assert await client.model("xy") == (await client.models())["xy"]
            with pytest.raises(InputError, match="did you mean 'xy'"):
                await client.model("xyz")
            with pytest.raises(ServerError, match="is not among"):
                await client.infer("nope", RIG, depth=DEPTH, features=FEATURES)
            calls = (
                client.infer("bevdet-r50", RIG, depth=DEPTH, features=FEATURES * n) for n in (1, 2)
            )
            return await asyncio.gather(*calls)

    np.testing.assert_array_equal(asyncio.run(run()), [expected, 2 * expected])


def test_the_servers_limits(start):
    target = start("--max-message-mib", "3").target

    async def with_asyncio():
        async with AsyncClient(target) as client:
            return await client.limits()

    with Client(target) as client:
        limits = client.limits()
    assert (limits.message_bytes, limits.image_side) == (3 << 20, 16384)
    assert asyncio.run(with_asyncio()) == limits


def test_both_clients_have_the_same_methods():
    def methods(kind):
        return {
            name: [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for name, f in inspect.getmembers(kind, inspect.isfunction)
            if name == "__init__" or not name.startswith("_")
        }

    assert methods(AsyncClient) == methods(Client)


def test_mutual_tls_and_tokens_follow_their_files(start, pki, tmp_path):
    old, new = pki
    (tmp_path / "tokens").write_text("secret\n")
    stage = start(
        *flags_of(old), "--tls-client-ca", old.ca.cert, "--token-file", tmp_path / "tokens"
    )
    (mine := tmp_path / "mine").write_text("wrong")
    tls = Tls(old.ca.cert, new.client.cert, new.client.key, "bevserve.test")
    client = Client(stage.target, tls=tls, token_file=mine, retries=0)
    with pytest.raises(ServerError, match="UNAVAILABLE"):
        client.models()
    new.client.cert.write_bytes(old.client.cert.read_bytes())
    new.client.key.write_bytes(old.client.key.read_bytes())
    with pytest.raises(ServerError, match="UNAUTHENTICATED"):
        client.models()
    mine.write_bytes(b"\xef\xbb\xbf# mine\r\nsecret\r\n")
    assert "row" in client.models()


def test_calls_are_balanced_and_outlive_a_server():
    depth, features = point_tensors()
    with Server("--backend", "cpu") as one, Server("--backend", "cpu") as other:
        client = Client(f"ipv4:{one.target},{other.target}")

        def call():
            return client.infer(
                "bevdet-r50", axis_rig(), depth=depth, features=features
            ).array.sum()

        def frames(server):
            return sum(
                v for k, v in server.metrics().items() if k.startswith("bevserve_frames_total")
            )

        until(lambda: call() and frames(one) and frames(other))
        one.process.kill()
        assert [call() for _ in range(6)] == [5] * 6
    with pytest.raises(ServerError, match=f"no bevserve answered at {one.target}"):
        Client(one.target, retries=1).models()


def test_a_frozen_server_is_noticed(monkeypatch):
    for name, value in _CHANNEL_OPTIONS.items():
        if "keepalive" in name or "ping_timeout" in name:
            monkeypatch.setitem(_CHANNEL_OPTIONS, name, value // 10)
    # By gRPC's own ping timeout of a minute, the call would end with DEADLINE_EXCEEDED.
    with (
        Server("--backend", "cpu") as server,
        Client(server.target, timeout=50, retries=0) as client,
    ):
        client.models()
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        try:
            with pytest.raises(ServerError, match="UNAVAILABLE"):
                client.models()
        finally:
            server.process.kill()


def test_a_busy_server_is_tried_again(start):
    stage = start("--lanes", "1", "--slots-per-lane", "1", "--queue-frames", "1")
    held = stage.hold()
    tiny = {"depth": np.ones((1, 1, 1, 1)), "features": np.ones((1, 1, 1, 1))}

    async def run():
        async with AsyncClient(stage.target, retries=100) as patient:
            calls = [
                asyncio.create_task(patient.infer("row", axis_rig(), **tiny)) for _ in range(3)
            ]
            await asyncio.to_thread(until, lambda: stage.total("RESOURCE_EXHAUSTED") > 2)
            stage.release()
            return await asyncio.gather(*calls)

    assert [result.shape for result in asyncio.run(run())] == [(1, 1, 64)] * 3
    assert held.result().status.code == 0
