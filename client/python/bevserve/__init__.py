"""The client of bevserve: multi-camera frames in, bird's-eye-view grids out."""

from typing import TYPE_CHECKING

from bevserve._connection import Tls
from bevserve._gpu_region import GpuArray
from bevserve.aio import AsyncClient
from bevserve.bevdet import rig_from_bevdet
from bevserve.boxes import Boxes
from bevserve.client import Client
from bevserve.diagnosis import Finding
from bevserve.errors import InputError, ServerError
from bevserve.frame import EncodedFrame, Frame
from bevserve.grid import Axis, Grid, TensorAxis
from bevserve.history import EarlierFrame, History, HistoryReport
from bevserve.images import RawImage
from bevserve.model import Limits, Model, Preprocessing
from bevserve.result import FrameWarning, Result
from bevserve.rig import Camera, Distortion, EgoMotion, Rig
from bevserve.sample import load_sample
from bevserve.shared import GpuMemory, SharedMemory
from bevserve.video import VideoPacket

if TYPE_CHECKING:
    from bevserve.live.rig import LiveRig

__version__ = "0.1.0"  # the server's, as in CMakeLists.txt; the wheel takes it from here

__all__ = [
    "AsyncClient",
    "Axis",
    "Boxes",
    "Camera",
    "Client",
    "Distortion",
    "EarlierFrame",
    "EgoMotion",
    "EncodedFrame",
    "Finding",
    "Frame",
    "FrameWarning",
    "GpuArray",
    "GpuMemory",
    "Grid",
    "History",
    "HistoryReport",
    "InputError",
    "Limits",
    "LiveRig",
    "Model",
    "Preprocessing",
    "RawImage",
    "Result",
    "Rig",
    "ServerError",
    "SharedMemory",
    "TensorAxis",
    "Tls",
    "VideoPacket",
    "load_sample",
    "rig_from_bevdet",
]

if not TYPE_CHECKING:  # where it would hide a misspelt name

    def __getattr__(name: str) -> type:
        """LiveRig needs SciPy, which is slow to import."""
        if name != "LiveRig":
            raise AttributeError(f"module 'bevserve' has no attribute {name!r}")
        from bevserve.live.rig import LiveRig

        return LiveRig
