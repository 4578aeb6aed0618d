"""The usual mistakes in a calibration, as the server finds them."""

from dataclasses import dataclass

from bevserve._calls import Request
from bevserve._wire import pb
from bevserve.frame import write_rig
from bevserve.rig import RigLike, to_rig


@dataclass(frozen=True)
class Finding:
    cause: str  # one word, for programs
    cameras: tuple[str, ...]
    message: str
    is_problem: bool  # False for what is unusual, but may be right


def check_request(rig: RigLike) -> Request:
    message = pb.CheckRigRequest()
    write_rig(to_rig(rig), message.rig)
    return Request(message.SerializeToString())


def read_findings(reply: bytes) -> list[Finding]:
    findings = pb.CheckRigResponse.FromString(reply).findings
    return [Finding(f.cause, tuple(f.cameras), f.message, f.is_problem) for f in findings]
