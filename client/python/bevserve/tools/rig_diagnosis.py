"""Asks the server what looks wrong in a log's calibration, before any frame is sent."""

import sys
from itertools import islice

from grpc import StatusCode

from bevserve import Client, Finding, Rig
from bevserve.errors import ServerError, printable
from bevserve.logs.log import Log
from bevserve.rig import to_rig

_TRIES = 16  # frames to look among for one that can be read
# What the causes usually mean in a bag's own calibration.
_BAG_MENDS = {
    "axes": "If the images name a frame with x forward, such as camera_link, give --axes body",
    "resolution": "A driver may have scaled K and set binning too; correct the rig that "
    "`bevtools import log` makes, and give it as --rig",
}


def _first_rig(log: Log) -> Rig | None:
    for entry in islice(log, _TRIES):
        try:
            rig = to_rig(entry.load().rig)
            rig.validate()
        except Exception:  # the replay reports it, as that frame's fault
            continue
        return rig
    return None


def _findings(client: Client, log: Log) -> list[Finding]:
    if (rig := _first_rig(log)) is None:
        why = "none of its first frames can be read"
    else:
        try:
            return client.check_rig(rig)
        except ServerError as error:
            if error.code != StatusCode.UNIMPLEMENTED:
                raise
        why = "the server is too old to do so; run `bevctl check` on the rig"
    print(f"note: the log's calibration was not checked, since {why}", file=sys.stderr)
    return []


def diagnose(client: Client, log: Log, is_from_bag: bool) -> list[str]:
    """Prints what it finds in the first frame's rig, and returns the causes that are problems."""
    findings = _findings(client, log)
    for finding in findings:
        message = finding.message
        if is_from_bag and finding.cause in _BAG_MENDS:
            message = f"{message.rstrip('.')}. {_BAG_MENDS[finding.cause]}"
        level, cameras = "warning" if finding.is_problem else "note", ", ".join(finding.cameras)
        print(printable(f"{level}: {finding.cause} ({cameras}): {message}"), file=sys.stderr)
    return list(dict.fromkeys(finding.cause for finding in findings if finding.is_problem))
