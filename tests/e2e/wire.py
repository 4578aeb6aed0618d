"""A client made from the published descriptors alone, as a user in another language would make."""

import io
import json
from types import SimpleNamespace

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from PIL import Image

from examples.local_server import BIN

_DESCRIPTORS = next(
    path
    for path in (BIN.parent / "proto/bevserve.binpb", BIN.parent / "share/bevserve/bevserve.binpb")
    if path.exists()
)
_FILES = descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS.read_bytes()).file
_MESSAGES = message_factory.GetMessages(_FILES)

# Every message class and enum value, by its name.
pb = SimpleNamespace(
    **{name.rpartition(".")[2]: message for name, message in _MESSAGES.items()},
    **{value.name: value.number for f in _FILES for enum in f.enum_type for value in enum.value},
)

INVALID_ARGUMENT, FAILED_PRECONDITION, RESOURCE_EXHAUSTED = 3, 9, 8
DTYPES = {
    pb.DATA_TYPE_FP32: np.float32,
    pb.DATA_TYPE_FP16: np.float16,
    pb.DATA_TYPE_INT64: np.int64,
    pb.DATA_TYPE_BOOL: bool,
}


class Client:
    def __init__(self, server, credentials=None):
        """A connection of its own."""
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if credentials:
            self.channel = grpc.secure_channel(server.target, credentials, options)
        else:
            self.channel = grpc.insecure_channel(server.target, options)

    def method(self, kind, name):
        return getattr(self.channel, kind)(
            f"/bevserve.v1.BevService/{name}",
            getattr(pb, name + "Request").SerializeToString,
            getattr(pb, name + "Response").FromString,
        )

    def batch(self, model, frames, names=(), **output):
        outputs = [output] if output else [{"name": name} for name in names]
        request = pb.InferRequest(model=model, frames=frames, outputs=outputs)
        return self.method("unary_unary", "Infer")(request, timeout=120).results

    def infer(self, model, frame, **output):
        (result,) = self.batch(model, [frame], **output)
        return result

    def stream_messages(self, messages):
        return self.method("stream_stream", "InferStream")(iter(messages), timeout=120)

    def stream(self, model, frames):
        messages = [pb.InferStreamRequest(frame=frame) for frame in frames]
        messages[0].settings.model = model
        return [response.result for response in self.stream_messages(messages)]

    def models(self):
        method = self.method("unary_unary", "ListModels")
        return method(pb.ListModelsRequest(), timeout=120)


def rig_message(rig):
    """From the contents of rig.json."""
    message = pb.Rig(ego_to_grid=np.ravel(rig.get("ego_to_grid", [])))
    for camera in rig["cameras"]:
        entry = message.cameras.add(**{key: camera[key] for key in ("name", "width", "height")})
        for key in ("intrinsics", "camera_to_ego", "image_to_input"):
            getattr(entry, key).extend(np.ravel(camera.get(key, [])))
        if lens := camera.get("distortion"):
            entry.distortion.model = getattr(pb, "LENS_MODEL_" + lens["model"].upper())
            entry.distortion.coefficients.extend(lens["coefficients"])
    return message


def tensor(name, array, **fields):
    dtype = pb.DATA_TYPE_FP16 if array.dtype == np.float16 else pb.DATA_TYPE_FP32
    data = array.astype(DTYPES[dtype]).tobytes()
    return pb.Tensor(name=name, dtype=dtype, shape=array.shape, data=data, **fields)


def tensor_frame(rig, depth, features, **fields):
    inputs = [tensor("depth", depth), tensor("features", features)]
    return pb.Frame(rig=rig and rig_message(rig), inputs=inputs, **fields)


def image(camera, encoding, data, **fields):
    encoding = getattr(pb, "ENCODING_" + encoding)
    return pb.Tensor(name="image", camera=camera, encoding=encoding, data=data, **fields)


def encode(picture, kind, **options):
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def array_of(output):
    return np.frombuffer(output.data, DTYPES[output.dtype]).reshape(output.shape)


def grid_of(result):
    assert result.status.code == 0, result.status.message
    (grid,) = result.outputs
    return array_of(grid)


def points_in(result):
    return sum(camera.points_in_grid for camera in result.cameras)


def warnings_in(result):
    return [(warning.code, warning.camera) for warning in result.warnings]


def read_rig(sample):
    return json.loads((sample / "rig.json").read_text())


def write_sample(folder, rig, **arrays):
    folder.mkdir(exist_ok=True)
    (folder / "rig.json").write_text(json.dumps(rig))
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder
