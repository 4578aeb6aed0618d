"""Runs a bevserve process on free loopback ports, for the demo, the tests and the benchmarks."""

import json
import os
import re
import subprocess
import threading
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("BEVSERVE_BUILD_DIR", ROOT / "build"))
BIN = Path(os.environ.get("BEVSERVE_BIN", BUILD / "bin"))

_READY = re.compile(r"ready: gRPC on ([\d.:]+), metrics on ([\d.:]+)")
_PATIENCE_SECONDS = 120
# Loopback must not go through a proxy that the environment names.
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    """Ready once constructed, and stopped on leaving a `with` block."""

    def __init__(
        self,
        *flags: str | Path,
        listen: str = "127.0.0.1:0",
        program: Path = BIN / "bevserve",
        launcher: Sequence[str] = (),
    ) -> None:
        """`launcher` is a command that ends by executing its arguments, as `nice` does."""
        ports = ["--listen", listen, "--metrics-listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [*launcher, program, *ports, *flags], stderr=subprocess.PIPE, text=True
        )
        self.log: list[str] = []
        self.target = self.http = ""
        self._settled = threading.Event()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        self._settled.wait(_PATIENCE_SECONDS)
        if not self.target:
            self.stop()
            raise RuntimeError("bevserve did not start:\n" + "".join(self.log))

    def _read_log(self) -> None:
        for line in self.process.stderr or ():
            self.log.append(line)
            if not self.target and (ready := _READY.search(line)):
                self.target, self.http = ready.groups()
                self._settled.set()
        self._settled.set()

    def get(self, path: str) -> str:
        with _HTTP.open(f"http://{self.http}{path}", timeout=_PATIENCE_SECONDS) as reply:
            return str(reply.read().decode())

    def metrics(self) -> dict[str, float]:
        """Each sample's value, by its name and labels as the server prints them."""
        lines = (line for line in self.get("/metrics").splitlines() if not line.startswith("#"))
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}

    def memory_mib(self, field: str) -> float:
        """VmRSS for the host memory that it holds, or VmHWM for the most that it has held."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024

    def bench(self, sample: Path, *flags: str) -> Any:
        """The JSON of `bevctl bench`. Calls that a busy server refuses are in its `failures`."""
        done = self.bevctl("bench", sample, "--json", *flags)
        if done.returncode and "the server is busy" not in done.stderr:
            raise SystemExit(done.stderr)
        return json.loads(done.stdout)

    def bevctl(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        command = [BIN / "bevctl", *arguments, "--target", self.target]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit code."""
        self.process.terminate()
        try:
            self.process.wait(_PATIENCE_SECONDS)
        finally:
            self.process.kill()
        self._reader.join()
        return self.process.returncode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
