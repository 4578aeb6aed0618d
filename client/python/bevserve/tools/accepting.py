"""Why replay refuses a frame or a log that it can read, and --accept, which overrules that."""

import argparse
from collections.abc import Collection, Iterable

from bevserve.errors import InputError, unknown
from bevserve.result import FrameWarning
from bevserve.tools import flags

CAUSES = (
    # The problems that `bevctl check` finds in a rig.
    *("millimetres", "centimetres", "inverted", "quaternion", "axes", "resolution", "rotation"),
    *("mirrored", "outside"),
    # Those that replay finds.
    *("lidar_grid", "missing_camera", "cut_short", "clock", "frame_id", "video_gap", "history"),
)
# The server's warnings of a result that is wrong, each with the cause that accepts it, if any.
_WRONG_RESULTS = {
    "empty_grid": "outside",
    "camera_outside_grid": "outside",
    "not_a_rotation": "rotation",
    "non_finite": None,
}


def _causes(text: str) -> list[str]:
    for cause in (causes := flags.names(text)):
        if cause not in CAUSES:
            raise argparse.ArgumentTypeError(str(unknown("cause", cause, CAUSES)))
    return causes


def add_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--accept",
        type=_causes,
        action="extend",
        default=[],
        metavar="CAUSE,...",
        help="go on despite these, each of which a refusal names",
    )


def refusal(message: str, cause: str) -> InputError:
    return InputError(f"{message.rstrip('.')}. If it is meant, give --accept {cause}")


def check_warnings(warnings: Iterable[FrameWarning], accepted: Collection[str]) -> None:
    for warning in warnings:
        if (
            warning.code in _WRONG_RESULTS
            and (cause := _WRONG_RESULTS[warning.code]) not in accepted
        ):
            raise refusal(warning.message, cause) if cause else InputError(warning.message)
