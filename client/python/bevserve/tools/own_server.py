"""Runs a server of its own for a command, which only that command can call."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import Any

import yaml

from bevserve import Client
from bevserve.errors import InputError


@contextmanager
def serving(program: str, entry: dict[str, Any]) -> Iterator[Client]:
    """`entry` is one model of a models.yaml, with absolute paths."""
    if not shutil.which(program):
        raise InputError(f"--server-program: there is no {program!r}; give the path of bevserve")
    # Other variables would give it another server's addresses, tokens or certificates.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("BEVSERVE_") or name == "BEVSERVE_ONNXRUNTIME"
    }
    with tempfile.TemporaryDirectory() as folder:
        config, socket, tokens = (Path(folder, name) for name in ("models.yaml", "grpc", "tokens"))
        config.write_text(yaml.safe_dump({"models": [entry]}), encoding="utf-8")
        tokens.write_text(os.urandom(16).hex())
        command = [
            program,
            f"--config={config}",
            f"--unix-socket={socket}",
            f"--token-file={tokens}",
        ]
        command += ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=environment
        ) as server:
            lines, last = server.stderr or (), ""
            try:
                for last in lines:
                    if " ready: " in last:
                        break
                else:
                    raise InputError(f"the server did not start: {last.strip()}")
                Thread(target=list, args=[lines], daemon=True).start()  # or its pipe would fill
                with Client(f"unix:{socket}", token_file=tokens) as client:
                    yield client
            finally:
                server.terminate()
                server.wait()
