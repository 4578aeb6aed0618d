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
from tests.e2e.stage import until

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


def kill_while_reading(held, arguments, last_result):
    """Runs bevtools until it has written `last_result`, and is waiting for the file `held`."""
    content = held.read_bytes()
    held.unlink()
    os.mkfifo(held)  # a pipe with no writer
    with subprocess.Popen([*BEVTOOLS, *arguments], env=ENVIRONMENT) as process:
        try:
            until(last_result.exists)
        finally:
            process.kill()
    held.unlink()
    held.write_bytes(content)


def check(path, *flags):
    """The exit code of `bevctl check`, and its report."""
    command = [BIN / "bevctl", "check", path, "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)
