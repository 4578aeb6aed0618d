"""A TCP proxy on loopback that stands for a slow or a long uplink."""

import contextlib
import math
import queue
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

_CHUNK_BYTES = 16 << 10


def _start(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


class SlowLink:
    """Carries `bytes_per_second` towards the server, and adds `delay` seconds to a round trip.

    Like a modem with a deep buffer, it takes all that gRPC's flow control lets a client send.
    """

    def __init__(self, port: int, bytes_per_second: float = math.inf, delay: float = 0) -> None:
        self._port, self._rate, self._delay = port, bytes_per_second, delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.target = f"127.0.0.1:{self._listener.getsockname()[1]}"
        _start(self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += client, server
                _start(self._carry, client, server, self._rate)
                _start(self._carry, server, client, math.inf)

    def _carry(self, source: socket.socket, sink: socket.socket, rate: float) -> None:
        chunks: queue.SimpleQueue[tuple[float, bytes] | None] = queue.SimpleQueue()
        _start(self._deliver, chunks, sink)
        busy_until = 0.0
        with contextlib.suppress(OSError):
            while chunk := source.recv(_CHUNK_BYTES):
                busy_until = max(busy_until, time.monotonic()) + len(chunk) / rate
                chunks.put((busy_until + self._delay / 2, chunk))
        chunks.put(None)

    @staticmethod
    def _deliver(
        chunks: queue.SimpleQueue[tuple[float, bytes] | None], sink: socket.socket
    ) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while item := chunks.get():
                time.sleep(max(item[0] - time.monotonic(), 0))
                sink.sendall(item[1])
            sink.shutdown(socket.SHUT_WR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for each in self._sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)
