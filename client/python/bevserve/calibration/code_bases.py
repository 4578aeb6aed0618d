"""The ego frame that each code base's checkpoints were trained in, on nuScenes."""

from dataclasses import dataclass

from bevserve.rig import Rig

LIDAR = "LIDAR_TOP"
MEAN_OF_CAMERAS = "the mean of the cameras"
_LOWEST_CAMERA_METRES = 0.5  # above the road; seen from a lidar on the roof, a camera is lower


@dataclass(frozen=True)
class EgoFrame:
    reference: str  # the sensor at whose time the ego frame is taken, or "none"
    lidar_grid: bool  # whether the grid is in the lidar's frame
    to_world: str  # the sensor whose ego pose takes results to the world, or MEAN_OF_CAMERAS

    @classmethod
    def at(cls, reference: str = LIDAR, lidar_grid: bool = False) -> "EgoFrame":
        return cls(reference, lidar_grid, LIDAR if reference == "none" else reference)

    def as_flags(self) -> str:
        return f"--reference {self.reference}{' --lidar-grid' if self.lidar_grid else ''}"


# BEVDet pools in the frame of its first camera, but scores its boxes as if in the front camera's.
_BEVDET = EgoFrame("CAM_FRONT_LEFT", False, "CAM_FRONT")
CODE_BASES = {
    "bevdet": _BEVDET,
    "flashocc": _BEVDET,
    "lss": EgoFrame.at("none"),
    "bevdepth": EgoFrame("none", False, MEAN_OF_CAMERAS),
    "bevfusion": EgoFrame.at(LIDAR, lidar_grid=True),
}


def has_lidar_grid(code_base: str) -> bool:
    return code_base in CODE_BASES and CODE_BASES[code_base].lidar_grid


def lacks_lidar_grid(code_base: str, rig: Rig) -> str | None:
    """Why the rig does not suit the code base, if it leaves the grid in the vehicle's frame."""
    is_on_road = any(camera.camera_to_ego[2, 3] > _LOWEST_CAMERA_METRES for camera in rig.cameras)
    if not (has_lidar_grid(code_base) and rig.ego_to_grid is None and is_on_road):
        return None
    return (
        f"the model is from {code_base}, whose grid is in the lidar's frame, and this rig leaves "
        "it in the vehicle's, which on nuScenes is a quarter turn away; give the rig an "
        f"ego_to_grid, as `bevtools import --for {code_base}` does"
    )
