"""Runs echo_bench."""

import json
import subprocess
from typing import Any

from examples.local_server import BIN


def echo(request_bytes: int, reply_bytes: int, *flags: str) -> Any:
    """Its `p50` and `p99` in milliseconds, and `per_second`."""
    return json.loads(
        subprocess.check_output([BIN / "echo_bench", str(request_bytes), str(reply_bytes), *flags])
    )
