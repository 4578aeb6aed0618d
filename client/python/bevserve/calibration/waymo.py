"""The Waymo Open Dataset: a segment's TFRecord of Frame messages, or v2's camera_calibration."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from bevserve._arrays import to_matrix
from bevserve.calibration._files import numbers_at, reading
from bevserve.calibration.lenses import make_intrinsics, read_lens
from bevserve.calibration.poses import OPTICAL_TO_BODY
from bevserve.errors import InputError, within
from bevserve.rig import Camera, Rig

_KIND = "a segment of Waymo's perception data set"
_NAMES = "UNKNOWN FRONT FRONT_LEFT FRONT_RIGHT SIDE_LEFT SIDE_RIGHT REAR_LEFT REAR REAR_RIGHT"
_RECORD_HEADER = struct.Struct("<QI")  # the record's length, and a checksum of that
_PARQUET_MAGIC, _GZIP_MAGIC = b"PAR1", b"\x1f\x8b\x08"
_COLUMN = "[CameraCalibrationComponent]."
# Those fields of a Frame that hold the cameras' calibration. Protobuf passes over the others.
_SCHEMA = """
name: "waymo.proto"
message_type { name: "Frame" field { name: "context" number: 1 type_name: "Context" } }
message_type {
  name: "Context"
  field { name: "cameras" number: 2 label: LABEL_REPEATED type_name: "Camera" }
}
message_type {
  name: "Camera"
  field { name: "name" number: 1 type: TYPE_INT32 }
  field { name: "intrinsic" number: 2 label: LABEL_REPEATED type: TYPE_DOUBLE }
  field { name: "extrinsic" number: 3 type_name: "Transform" }
  field { name: "width" number: 4 type: TYPE_INT32 }
  field { name: "height" number: 5 type: TYPE_INT32 }
}
message_type {
  name: "Transform"
  field { name: "values" number: 1 label: LABEL_REPEATED type: TYPE_DOUBLE }
}
"""


class _Calibration(NamedTuple):
    number: int
    width: int
    height: int
    intrinsic: Sequence[float]  # f_u f_v c_u c_v k1 k2 p1 p2 k3
    extrinsic: Sequence[float]  # 4x4, from a camera frame with x forward and z up


def _first_record(path: Path) -> bytes:
    with path.open("rb") as file:
        header = file.read(_RECORD_HEADER.size)
        if header.startswith(_GZIP_MAGIC):
            raise InputError("it is compressed; unpack it with gunzip")
        if len(header) == _RECORD_HEADER.size:
            length, _ = _RECORD_HEADER.unpack(header)
            if length <= path.stat().st_size - len(header):
                return file.read(length)
    raise InputError(f"it does not start with a whole TFRecord; is it cut short, or not {_KIND}?")


def _from_tfrecord(path: Path) -> Iterator[_Calibration]:
    """Every frame of a segment has the same calibration, so the first is enough."""
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    frame: Any = message_factory.GetMessages([schema], descriptor_pool.DescriptorPool())["Frame"]()
    try:
        frame.ParseFromString(_first_record(path))
    except DecodeError:
        raise InputError(f"its first record is not a Frame; give {_KIND}") from None
    for camera in frame.context.cameras:
        numbers = list(camera.intrinsic), list(camera.extrinsic.values)
        yield _Calibration(camera.name, camera.width, camera.height, *numbers)


def _from_parquet(path: Path) -> Iterator[_Calibration]:
    from pyarrow import parquet  # needs an extra

    with parquet.ParquetFile(path) as file:
        if f"{_COLUMN}width" not in file.schema_arrow.names:
            raise InputError("it is another component; give the file in camera_calibration")
        rows = file.read().to_pylist()
    keys = "f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3"
    for row in rows:
        yield _Calibration(
            row["key.camera_name"],
            row[f"{_COLUMN}width"],
            row[f"{_COLUMN}height"],
            [row[f"{_COLUMN}intrinsic.{key}"] for key in keys],
            row[f"{_COLUMN}extrinsic.transform"],
        )


def _camera(found: _Calibration, lens: str | None) -> Camera:
    name = dict(enumerate(_NAMES.split())).get(found.number, f"CAMERA_{found.number}")
    with within(name):
        intrinsic = numbers_at(found._asdict(), "intrinsic", 9)
        pose = to_matrix(numbers_at(found._asdict(), "extrinsic", 16), 4) @ OPTICAL_TO_BODY
        matrix, distortion = make_intrinsics(*intrinsic[:4]), read_lens({}, intrinsic[4:], lens)
        return Camera(name, found.width, found.height, matrix, pose, distortion)


def read(path: Path, lens: str | None = None) -> Rig:
    """The ego frame is Waymo's vehicle frame, and the cameras are in the order of their numbers."""
    with reading(path, _KIND):
        with path.open("rb") as file:
            is_parquet = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
        found = sorted((_from_parquet if is_parquet else _from_tfrecord)(path))
        if not found:
            raise InputError(f"it holds no camera's calibration; give {_KIND}")
        return Rig([_camera(calibration, lens) for calibration in found])
