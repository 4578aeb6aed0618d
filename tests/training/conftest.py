"""scripts/test and scripts/test-gpu install the operator beside the programs, with pip."""

import sys

from examples.local_server import BIN
from tests.e2e.conftest import backend

__all__ = ["backend"]

sys.path.insert(0, str(BIN.parent / "python"))
