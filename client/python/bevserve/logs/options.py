"""What a recording cannot say for itself. Each field is the flag of that name."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bevserve._arrays import Matrix
from bevserve.images import YuvMatrix
from bevserve.rig import Rig


@dataclass(frozen=True)
class PixelOptions:
    bit_depth: int = 16  # how many low bits of a 16-bit sample are in use
    yuv_matrix: YuvMatrix = "bt601"
    full_range: bool = False


@dataclass(frozen=True)
class RecordingOptions:
    cameras: Mapping[str, str] = field(default_factory=dict)  # image topics by name; empty for all
    rig: Rig | None = None  # stands in for both the camera info and the cameras' tf
    poses: Mapping[str, Matrix] = field(default_factory=dict)  # by camera; they stand in for tf
    ego_frame: str = "base_link"
    world_frame: str | None = None  # a fixed frame, to make up for motion between exposures
    axes: str | None = None  # "body" if the images' frames have x forward, and are not optical
    images: str | None = None  # "raw" or "rectified"
    lens: str | None = None  # overrules what the camera info names
    tolerance_ms: float = 50
    clock_offsets: Mapping[str, float] = field(default_factory=dict)  # seconds ahead, by camera
    allow_missing: bool = False  # whether a frame may lack cameras
    pixels: PixelOptions = field(default_factory=PixelOptions)

    @property
    def tolerance_ns(self) -> int:
        return round(self.tolerance_ms * 1e6)
