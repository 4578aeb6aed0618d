import contextlib
import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

from bevserve.tools.main import main
from examples.local_server import BIN, ROOT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "client/python")}
BEVTOOLS = [sys.executable, "-m", "bevserve.tools"]


def bevtools(*arguments):
    """Runs in this process, which spares each test the start of SciPy."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch("sys.argv", ["bevtools", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    if isinstance(code, str):
        code = 1 if err.write(code) else 0
    return SimpleNamespace(returncode=code, stdout=out.getvalue(), stderr=err.getvalue())


def check(path, *flags):
    """The exit code of `bevctl check`, and its report."""
    command = [BIN / "bevctl", "check", path, "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)
