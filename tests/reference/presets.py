"""Each preset's values as its code base publishes them, starting from no other preset."""

BEVDET = {"fit": "width", "colour_order": "bgr", "stride": 16, "input_size": [256, 704]}
BEVFUSION = {"resize_scale": 0.48, "stride": 8, "input_size": [256, 704], "axes": "xy"}
LSS = {"bottom_margin": 0.11, "stride": 16, "input_size": [128, 352], "axes": "xy"}
COLOUR = {"encoder": "colour", "rounding": "floor", "stride": 4, "input_size": [384, 704]}
LOG, TALL, LARGE = {"depth_spacing": "log"}, {"input_size": [384, 704]}, {"input_size": [512, 1408]}


def grid(reach, cell, z_range, depth):
    side = [-reach, reach, cell]
    return {"grid": {"x_range": side, "y_range": side, "z_range": z_range}, "depth": depth}


VOXELS = BEVDET | grid(40, 0.4, [-1, 5.4, 0.4], [1, 45, 0.5])
PILLARS = BEVDET | grid(40, 0.4, [-1, 5.4, 6.4], [1, 45, 0.5])
DETECTOR = BEVDET | grid(51.2, 0.8, [-5, 3, 8], [1, 60, 0.5])
PRESETS = {
    "bevdet-r50": DETECTOR | {"depth": [1, 60, 1]},
    "bevdet-depth": DETECTOR,
    # The BEVPool v2 paper gives this input, but no stride or grid.
    "bevdet-hires": DETECTOR | {"input_size": [640, 1760]},
    "bevdet-sid": BEVDET | grid(51.2, 0.4, [-5, 3, 8], [1, 60, 0.5]) | LARGE | LOG,
    "bevfusion": BEVFUSION | grid(54, 0.3, [-10, 10, 20], [1, 60, 0.5]),
    "lss": LSS | grid(50, 0.5, [-10, 10, 20], [4, 45, 1]),
    "occupancy": BEVDET | grid(40, 0.8, [-1, 5.4, 0.8], [2, 42, 0.5]),  # FB-OCC's grid and depths
    "surround": COLOUR | grid(16, 0.2, [-0.1, 0.1, 0.2], [0.5, 20.5, 0.125]),  # our own
    "bevdet-stereo": DETECTOR | {"depth": [1, 60, 1]} | LOG,
    "bevdet-occ": VOXELS,
    "bevdet-occ-384": VOXELS | TALL,
    "bevdet-occ-512": VOXELS | LARGE,
    "flashocc": PILLARS,
    "flashocc-tiny": PILLARS | {"depth": [1, 45, 1]},
    "flashocc-stereo": PILLARS | LOG,
    "flashocc-512": PILLARS | LARGE,
    "bevfusion-camera": BEVFUSION | grid(51.2, 0.4, [-10, 10, 20], [1, 60, 0.5]),
    "bevdepth": DETECTOR | {"depth": [2, 58, 0.5], "fit": "cover"},
}
