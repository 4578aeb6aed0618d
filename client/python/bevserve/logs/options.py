"""What a recording cannot say for itself. Each field is the flag of that name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from bevserve._arrays import Matrix
from bevserve._stamps import TOLERANCE_MS
from bevserve.images import ExifOrientation, YuvMatrix
from bevserve.rig import Rig

NO_WORLD = "none"  # as --world-frame
EVERY_CAMERA = ""  # as a key of `encodings`


@dataclass(frozen=True)
class PixelOptions:
    bit_depth: int | None = None  # how many low bits of a 16-bit sample are in use
    yuv_matrix: YuvMatrix = "bt601"
    full_range: bool = False
    orientation: ExifOrientation | None = None  # of EXIF, or of a display matrix
    encoding: str | None = None  # of raw images, in place of the one that they name


@dataclass(frozen=True)
class RecordingOptions:
    cameras: Mapping[str, str] = field(default_factory=dict)  # image topics by name; empty for all
    rig: Rig | None = None  # stands in for both the camera info and the cameras' tf
    poses: Mapping[str, Matrix] = field(default_factory=dict)  # by camera; they stand in for tf
    ego_frame: str = "base_link"
    world_frame: str | None = None  # a fixed frame, or NO_WORLD; by default the ego frame's root
    stationary: bool = False  # with no odometry, the ego frame is then the world
    grid_frame: str | None = None  # by default the ego frame
    tf: Collection[str] = ()  # the topics to take transforms from; empty to choose them
    odometry: str | None = None  # the topic to take the vehicle's motion from, in place of tf
    axes: str | None = None  # "body" if the images' frames have x forward, and are not optical
    images: str | None = None  # "raw" or "rectified"
    lens: str | None = None  # overrules what the camera info names
    tolerance_ms: float = TOLERANCE_MS
    clock_offsets: Mapping[str, float] = field(default_factory=dict)  # seconds ahead, by camera
    accept: Collection[str] = ()  # the causes that are no reason to refuse
    encodings: Mapping[str, str] = field(default_factory=dict)  # by camera
    pixels: PixelOptions = field(default_factory=PixelOptions)
    video_packets: bool = False  # whether a frame's image may be a CodedImage
    # These follow from the model.
    allow_missing: bool = False  # whether a frame may lack cameras
    temporal: bool = False  # whether every frame needs ego motion

    @property
    def tolerance_ns(self) -> int:
        return round(self.tolerance_ms * 1e6)

    def pixels_of(self, camera: str) -> PixelOptions:
        encoding = self.encodings.get(camera) or self.encodings.get(EVERY_CAMERA)
        return replace(self.pixels, encoding=encoding)
