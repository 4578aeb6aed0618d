"""Refuses a frame whose calibration looks wrong, and a log whose first frames all have one."""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice

import numpy as np
from grpc import StatusCode

from bevserve import Finding, Rig
from bevserve.calibration.code_bases import lacks_lidar_grid
from bevserve.errors import InputError, ServerError
from bevserve.logs.log import Entry
from bevserve.rig import to_rig
from bevserve.tools.accepting import refusal
from bevserve.tools.reporter import Reporter

_TRIES = 16  # frames to look among for one that is sound
_REMEMBERED_RIGS = 1024
# What the causes usually mean in a bag's own calibration.
BAG_MENDS = {
    "axes": "If the images name a frame with x forward, such as camera_link, give --axes body",
    "resolution": "A driver may have scaled K and set binning too; correct the rig that "
    "`bevtools import log` makes, and give it as --rig",
    "lidar_grid": "Or name the lidar's frame in tf with --grid-frame",
}


def _outline(rig: Rig) -> tuple[object, ...]:
    """The same for rigs that differ only as the vehicle's motion makes them differ."""
    poses = [c.camera_to_ego for c in rig.cameras]
    poses += [] if rig.ego_to_grid is None else [rig.ego_to_grid]
    rounded = np.rint(np.array(poses) * (8, 8, 8, 2)) + 0  # which leaves no negative zero
    lenses = ((c.name, c.width, c.height, c.intrinsics.tobytes()) for c in rig.cameras)
    return rounded.tobytes(), *lenses


class RigCheck:
    """`diagnose` is the server's. `mends` add to what it says, by cause."""

    def __init__(
        self,
        diagnose: Callable[[Rig], list[Finding]],
        code_base: str,
        accepted: Collection[str],
        mends: Mapping[str, str],
        reporter: Reporter,
    ) -> None:
        self._diagnose, self._code_base, self._accepted = diagnose, code_base, accepted
        self._mends, self._reporter = mends, reporter
        self._known: dict[tuple[object, ...], list[Finding]] = {}
        self._noted: set[str] = set()

    def _note_once(self, cause: str, note: str) -> None:
        if cause not in self._noted:
            self._noted.add(cause)
            self._reporter.notes([note])

    def _findings(self, rig: Rig) -> list[Finding]:
        try:
            findings = self._diagnose(rig)
        except ServerError as error:
            if error.code != StatusCode.INVALID_ARGUMENT:  # for which the frame will fail
                raise
            return []
        if lack := lacks_lidar_grid(self._code_base, rig):
            findings.append(Finding("lidar_grid", tuple(rig.names), lack, is_problem=True))
        return findings

    def check(self, rig: Rig) -> None:
        if not rig.cameras:
            return
        if (outline := _outline(rig)) not in self._known:
            if len(self._known) == _REMEMBERED_RIGS:
                self._known.clear()
            self._known[outline] = self._findings(rig)
        for finding in self._known[outline]:
            message = f"{finding.cause} ({', '.join(finding.cameras)}): {finding.message}"
            if not finding.is_problem:
                self._note_once(finding.cause, message)
            elif finding.cause not in self._accepted:
                mend = f". {self._mends[finding.cause]}" if finding.cause in self._mends else ""
                raise refusal(f"the calibration looks wrong: {message}{mend}", finding.cause)

    def check_log(self, entries: Iterable[Entry]) -> None:
        refused = None
        for entry in islice(entries, _TRIES):
            try:
                rig = to_rig(entry.load().rig)
                rig.validate()
            except Exception:  # the replay reports it, as that frame's fault
                continue
            try:
                return self.check(rig)
            except InputError as error:
                refused = refused or error
        if refused:
            raise refused
        return None
