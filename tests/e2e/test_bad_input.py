"""Each bad frame gets an error that names its field and camera, and harms no other frame."""

import struct
import zlib

import grpc
import numpy as np
import pytest
from PIL import Image

from examples.local_server import Server
from tests.e2e.scenes import axis_rig, occupied, pixel_frame, point_frame, random_tensors, ring_rig
from tests.e2e.wire import (
    INVALID_ARGUMENT,
    RESOURCE_EXHAUSTED,
    Client,
    encode,
    grid_of,
    image,
    pb,
    tensor_frame,
)

EYE = np.eye(4).ravel().tolist()
PIXELS = np.random.default_rng(0).integers(0, 256, (80, 128, 3), np.uint8)
JPEG, PNG = encode(PIXELS, "JPEG"), encode(PIXELS, "PNG")


def change(message, **fields):
    for name in fields:
        message.ClearField(name)
    message.MergeFrom(type(message)(**fields))


def camera(**fields):
    return lambda frame: change(frame.rig.cameras[1], **fields)


def tensor(index, **fields):
    return lambda frame: change(frame.inputs[index], **fields)


def motion(*names, reference=EYE):
    poses = [{"camera": name, "ego_to_world": EYE} for name in names]
    return lambda frame: change(
        frame, ego_motion={"reference_to_world": reference, "cameras": poses}
    )


CAMERA = "rig.cameras[1] (camera 1)."
BAD_TENSOR_FRAMES = [
    (tensor(0, shape=[2, 60, 16, 44]), "inputs[0] (depth).shape: got [2, 60, 16, 44]"),
    (tensor(0, shape=[2**62] * 4), "[N,D,H,W] = [2, 59, 16, 44]"),
    (tensor(0, shape=[1] * 9000), "9000 axes"),
    (tensor(1, shape=[2, 44, 16, 3]), "inputs[1] (features).shape"),
    (tensor(1, shape=[2, 16, 44, 2**40]), "1 to 1024 channels"),
    (tensor(1, shape=[2, 16, 44, 0], data=b""), "1 to 1024 channels"),
    (tensor(1, data=bytes(100)), "inputs[1] (features).data: got 100 bytes"),
    (tensor(0, dtype=pb.DATA_TYPE_FP16), "inputs[0] (depth).data"),
    (tensor(0, dtype=0), "inputs[0] (depth).dtype"),
    (tensor(0, encoding=pb.ENCODING_JPEG), "inputs[0] (depth).encoding"),
    (tensor(0, layout=pb.LAYOUT_CHANNELS_LAST), "inputs[0] (depth).layout"),
    (tensor(1, layout=77), "inputs[1] (features).layout"),
    (tensor(1, name="feats"), "inputs[1] (feats).name"),
    (tensor(1, name="depth_logits"), "has its depth already"),
    (tensor(1, name="image"), "takes depth and features rather than images"),
    (lambda frame: frame.inputs.pop(), "features is missing"),
    (lambda frame: frame.ClearField("inputs"), "inputs: give"),
    (lambda frame: change(frame, inputs=[image("camera 0", "JPEG", JPEG)]), "has no encoder"),
    (camera(intrinsics=[0, 0, 9, 0, 9, 9, 0, 0, 1]), CAMERA + "intrinsics: the matrix is singular"),
    (
        camera(intrinsics=[9, 0, 0, 0, 9, 0, 8, 4, 1]),
        CAMERA + "intrinsics: the last row is [8, 4, 1]",
    ),
    (camera(intrinsics=[9, 0, np.inf, 0, 9, 0, 0, 0, 1]), CAMERA + "intrinsics: row 0, column 2"),
    (camera(intrinsics=[9] * 6), CAMERA + "intrinsics: got 6 values"),
    (camera(camera_to_ego=[0] * 12), CAMERA + "camera_to_ego: the matrix is singular"),
    (camera(camera_to_ego=[*EYE[:7], np.nan, *EYE[8:]]), CAMERA + "camera_to_ego: row 1, column 3"),
    (camera(image_to_input=[1, 2, 0, 2, 4, 0]), CAMERA + "image_to_input: the matrix is singular"),
    (camera(distortion={"coefficients": [0] * 4}), CAMERA + "distortion.model"),
    (camera(distortion={"model": 3, "coefficients": [0]}), CAMERA + "distortion.coefficients"),
    (camera(width=0), CAMERA + "width"),
    (camera(height=60_000), CAMERA + "height"),
    (camera(name="camera 0"), "rig.cameras[1] (camera 0).name"),
    (camera(name="a\n" * 999), "rig.cameras[1] (a\\na\\n"),
    (lambda frame: change(frame.rig, ego_to_grid=[0] * 12), "rig.ego_to_grid"),
    (lambda frame: change(frame.rig, cameras=[]), "rig.cameras: got 0"),
    (lambda frame: change(frame.rig, cameras=[{}] * 33), "rig.cameras: got 33"),
    (motion("camera 0"), 'ego_motion.cameras: there is no pose for "camera 1"'),
    (motion("camera 0", "rear"), "ego_motion.cameras[1] (rear).camera"),
    (motion("camera 0", "camera 0"), "has a pose already"),
    (motion(reference=[0] * 12), "ego_motion.reference_to_world"),
]


def assert_fails_alone(client, model, good, bad, text):
    before, failed, after = client.batch(model, [good, bad, good])
    assert failed.status.code == INVALID_ARGUMENT
    assert text in failed.status.message
    assert not failed.outputs
    assert grid_of(before).any()
    np.testing.assert_array_equal(grid_of(before), grid_of(after))


@pytest.mark.parametrize(("spoil", "text"), BAD_TENSOR_FRAMES)
def test_bad_tensors_and_calibration(client, spoil, text):
    good, bad = (tensor_frame(ring_rig(2), *random_tensors(2, 3)) for _ in range(2))
    spoil(bad)
    assert_fails_alone(client, "bevdet-r50", good, bad, text)


def png_declaring(width, height):
    header = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + PNG[24:29]
    return PNG[:12] + header + zlib.crc32(header).to_bytes(4) + PNG[33:]


def declaring(width, height):
    size = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:size] + struct.pack(">HH", height, width) + JPEG[size + 4 :]


DECODING = "image of cameras[0] (rear): the "
BAD_IMAGES = {
    "cut jpeg": (
        image("rear", "JPEG", JPEG[: len(JPEG) // 2]),
        DECODING + "JPEG cannot be decoded",
    ),
    "cut and closed": (image("rear", "JPEG", JPEG[:2000] + JPEG[-2:]), "premature end of data"),
    "last bytes lost": (image("rear", "JPEG", JPEG[:-20] + JPEG[-2:]), "premature end of data"),
    "png as jpeg": (image("rear", "JPEG", PNG), "it is not a JPEG file"),
    "huge jpeg": (image("rear", "JPEG", declaring(60_000, 60_000)), "image is 60000x60000"),
    "huge png": (image("rear", "PNG", png_declaring(60_000, 60_000)), "image is 60000x60000"),
    "cmyk": (image("rear", "JPEG", encode(Image.new("CMYK", (128, 80)), "JPEG")), "CMYK"),
    "cut png": (image("rear", "PNG", PNG[:-100]), DECODING + "PNG cannot be decoded"),
    "corrupt png": (image("rear", "PNG", PNG[:99] + b"rot" + PNG[102:]), "PNG cannot be decoded"),
    "small png": (image("rear", "PNG", encode(PIXELS[1:], "PNG")), "128x79, but its calibration"),
    "short": (image("rear", "RGB8", bytes(99)), "inputs[0] (image of rear).data: got 99 bytes"),
    "range of rgb": (image("rear", "RGB8", PIXELS.tobytes(), full_range=True), "only for NV12"),
    "matrix": (image("rear", "UYVY", bytes(128 * 160), yuv_matrix=9), "yuv_matrix: got 9"),
    "long": (image("rear", "GREY8", PIXELS.tobytes()), "(image of rear).data"),
    "turned": (image("rear", "RGB8", PIXELS.tobytes(), shape=[128, 80]), "(image of rear).shape"),
    "narrow": (image("rear", "RGB8", PIXELS.tobytes(), row_stride=128), "rear).row_stride"),
    "wide": (image("rear", "RGB8", PIXELS.tobytes(), row_stride=2**62), "rear).row_stride"),
    "short nv12": (image("rear", "NV12", bytes(128 * 80)), "rows of 128 bytes make 15360"),
    "empty": (image("rear", "JPEG", b""), "(image of rear).data: it is empty"),
    "no encoding": (image("rear", "UNSPECIFIED", JPEG), "(image of rear).encoding"),
}


@pytest.mark.parametrize("case", BAD_IMAGES)
def test_bad_images(client, case):
    bad, text = BAD_IMAGES[case]
    good = pixel_frame(image("rear", "JPEG", JPEG), 128, 80)
    assert_fails_alone(client, "pixels", good, pixel_frame(bad, 128, 80), text)


def test_images_must_pair_with_cameras(client):
    good, missing, stranger, twice, mixed = (
        pixel_frame(image("rear", "JPEG", JPEG), 128, 80) for _ in range(5)
    )
    missing.rig.cameras.append(missing.rig.cameras[0])
    missing.rig.cameras[1].name = "side"
    stranger.inputs[0].camera = "Rear"
    twice.inputs.append(twice.inputs[0])
    mixed.inputs.add(name="features")
    assert_fails_alone(client, "pixels", good, mixed, "images or tensors, not both")
    assert_fails_alone(client, "pixels", good, missing, "no image for cameras[1] (side)")
    assert_fails_alone(client, "pixels", good, stranger, '"Rear" is not in the rig, which has rear')
    assert_fails_alone(client, "pixels", good, twice, "inputs[1] (image of rear).camera")


def test_a_small_file_cannot_claim_a_huge_buffer(client):
    good, bad = (
        pixel_frame(image("rear", "JPEG", JPEG), *size) for size in ((128, 80), [16384] * 2)
    )
    assert_fails_alone(client, "pixels", good, bad, "bytes once decoded")


@pytest.mark.parametrize(
    ("model", "frames", "output", "code", "text"),
    [
        ("bevdet", 1, {}, "NOT_FOUND", 'model: "bevdet" is not among bevdet-r50, xy'),
        ("xy", 0, {}, "INVALID_ARGUMENT", "frames: got 0"),
        ("xy", 129, {}, "INVALID_ARGUMENT", "frames: got 129"),
        ("xy", 1, {"name": "boxes"}, "INVALID_ARGUMENT", "outputs[0].name"),
        ("xy", 1, {"dtype": 9}, "INVALID_ARGUMENT", "outputs[0].dtype"),
        ("xy", 1, {"encoding": pb.ENCODING_PNG}, "INVALID_ARGUMENT", "outputs[0].encoding"),
    ],
)
def test_bad_calls(client, model, frames, output, code, text):
    with pytest.raises(grpc.RpcError) as error:
        client.batch(model, [point_frame(axis_rig())] * frames, **output)
    assert error.value.code().name == code
    assert text in error.value.details()


def test_a_frame_beyond_the_memory_limits_fails_alone(backend):
    limits = ["--device-pool-mib", "32", "--output-pool-mib", "128", "--lanes", "1"]
    with Server("--backend", backend, *limits) as server:
        client = Client(server)
        wide = tensor_frame(ring_rig(1), *random_tensors(1, 1024, (80, 16, 44)))
        status = client.infer("occupancy", wide).status
        assert (status.code, "--output-pool-mib" in status.message) == (INVALID_ARGUMENT, True)
        if backend == "cuda":
            wide = tensor_frame(ring_rig(1), *random_tensors(1, 256, (80, 16, 44)))
            status = client.infer("occupancy", wide).status
            assert (status.code, "--device-pool-mib" in status.message) == (
                RESOURCE_EXHAUSTED,
                True,
            )
        assert occupied(grid_of(client.infer("bevdet-r50", point_frame(axis_rig())))) == {
            (0, 64, 77): 5
        }
