"""Channels, credentials and retries."""

import math
import os
import random
import re
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc

from bevserve import _fork
from bevserve._text import read_text
from bevserve.errors import InputError, ServerError, within
from bevserve.shared import Range, may_be_held

PathLike = str | os.PathLike[str]
Headers = tuple[tuple[str, str], ...]
DEFAULT_TARGET = "127.0.0.1:50051"

# As in client/cpp/target.cc. A name that another DNS server resolves is not trusted.
_ON_THIS_HOST = re.compile(
    r"unix(-abstract)?:(?!\d+$).*"
    r"|(dns:(///)?|ipv[46]:)?((localhost|127(\.\d+){3}|\[::1\])(:\d+)?(,|$))+",
    re.IGNORECASE,
)

_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.lb_policy_name": "round_robin",
    # Or all clients of one target in a process would share one socket.
    "grpc.use_local_subchannel_pool": 1,
    # By default a server that is back may be left alone for two minutes, and a name for 30 s.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # These notice, during a call, a server that is frozen or gone. gRPC 1.80 never starts the
    # keepalive timeout's timer (chttp2's writing.cc), and goes by the ping timeout, by default a
    # minute.
    "grpc.keepalive_time_ms": 10000,
    "grpc.keepalive_timeout_ms": 20000,
    "grpc.http2.ping_timeout_ms": 20000,
    "grpc.http2.max_pings_without_data": 0,
    # As in proto/transport.h.
    "grpc.http2.max_frame_size": 4 << 20,
    "grpc.http2.lookahead_bytes": 4 << 20,
    "grpc.http2.write_buffer_size": 4 << 20,
}


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files, which are read again as they change."""

    authority: PathLike | None = None  # what signed the server's; the default is the system's roots
    certificate: PathLike | None = None  # with `key`, for a server that demands one
    key: PathLike | None = None
    server_name: str | None = None  # the name in the server's certificate, if not the target's


@dataclass(frozen=True)
class Methods:
    """Each takes and gives bytes."""

    infer: Any
    stream: Any
    empty_stream: Any  # takes just the settings
    list_models: Any
    check_rig: Any


def _first_token(text: str) -> str:
    """An error never quotes the text."""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            if not all("!" <= letter <= "~" for letter in line):
                raise InputError(f"line {number} is not a token: give ASCII without spaces")
            return line
    raise InputError("it holds no token")


def _read_pem(path: PathLike | None) -> bytes | None:
    content = None if path is None else Path(path).read_bytes()
    if content is not None and b"-----BEGIN " not in content:
        raise InputError(f"tls: {os.fspath(path or '')!r} is not a PEM file")
    return content


class Connection:
    """`api` is grpc or grpc.aio. Thread-safe."""

    def __init__(
        self,
        api: ModuleType,
        target: str | None,
        tls: Tls | None,
        token: str | None,
        token_file: PathLike | None,
        cleartext_token: bool,
    ) -> None:
        if tls and (tls.certificate is None) != (tls.key is None):
            raise InputError("tls: give a certificate and its key, or neither")
        self.target = target or os.environ.get("BEVSERVE_SERVER") or DEFAULT_TARGET
        self._is_local = bool(_ON_THIS_HOST.fullmatch(self.target))
        has_token = token is not None or token_file is not None
        if has_token and not (tls or cleartext_token or self._is_local):
            raise InputError(
                f"token: without TLS it would go to {self.target!r} in the clear; use TLS, or "
                "allow that with cleartext_token=True (--cleartext-token)"
            )
        self._api, self._tls, self._token, self._token_file = api, tls, token, token_file
        self._lock = threading.Lock()  # guards all below
        self._channels: list[Any] = []  # those that were replaced may still carry calls
        self._pem: list[bytes | None] = []
        self._methods: Methods | None = None
        self._closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the settings, and opens channels of its own."""
        settings = self.target, self._tls, self._token, self._token_file, True  # it was checked
        return _restore_connection, (self._api.__name__, *settings)

    def methods(self) -> Methods:
        _fork.require_own_grpc()
        tls = self._tls
        pem = [_read_pem(path) for path in (tls.authority, tls.key, tls.certificate)] if tls else []
        with self._lock:
            if self._closed:
                raise InputError("the client is closed")
            if self._methods is None or pem != self._pem:
                self._pem, self._methods = pem, self._open(pem)
            return self._methods

    def detach_channels(self) -> list[Any]:
        """Gives the channels that the caller must close. If there are any, later calls fail."""
        # Closing waits for gRPC's threads, which are gone after a fork and late in an exit.
        if sys.is_finalizing() or _fork.grpc_is_inherited():
            return []
        with self._lock:
            channels, self._channels, self._methods = self._channels, [], None
            self._closed = self._closed or bool(channels)
        _fork.remove_owner(self)
        return channels

    def _open(self, pem: list[bytes | None]) -> Methods:
        _fork.add_owner(self)
        options: list[tuple[str, object]] = list(_CHANNEL_OPTIONS.items())
        if self._is_local:  # a proxy that the environment names would take it to another host
            options.append(("grpc.enable_http_proxy", 0))
        if self._tls is None:
            channel = self._api.insecure_channel(self.target, options)
        else:
            if self._tls.server_name:
                options.append(("grpc.ssl_target_name_override", self._tls.server_name))
            credentials = grpc.ssl_channel_credentials(*pem)
            channel = self._api.secure_channel(self.target, credentials, options)
        self._channels.append(channel)
        return Methods(
            channel.unary_unary("/bevserve.v1.BevService/Infer"),
            channel.stream_stream("/bevserve.v1.BevService/InferStream"),
            channel.unary_stream("/bevserve.v1.BevService/InferStream"),
            channel.unary_unary("/bevserve.v1.BevService/ListModels"),
            channel.unary_unary("/bevserve.v1.BevService/CheckRig"),
        )

    def metadata(self) -> Headers:
        with within("token"):
            text = self._token
            if text is None and self._token_file is not None:
                text = read_text(Path(self._token_file))
            return () if text is None else (("authorization", "Bearer " + _first_token(text)),)


def _restore_connection(api: str, *settings: Any) -> Connection:
    return Connection(sys.modules[api], *settings)


def is_held_up(error: ServerError, reply_to: Range | None) -> bool:
    """Whether a frame was refused for one that this process abandoned, which will soon be gone.

    One that was refused for a frame still awaited is not retried: it would overwrite that result.
    """
    return error.code == grpc.StatusCode.FAILED_PRECONDITION and may_be_held(reply_to)


class Retries:
    """Paces one call's attempts. A server keeps nothing between calls, so any may be repeated."""

    def __init__(self, target: str, most: int, timeout: float = math.inf) -> None:
        self._target, self._most, self._made = target, most, 0
        self._deadline = time.monotonic() + timeout

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def spent(self) -> bool:
        return self._made >= self._most

    def reset(self) -> None:
        self._made = 0

    def pause_after(self, error: Any, reply_to: Range | None = None) -> float:
        """Seconds to wait after a grpc.RpcError or ServerError; or raises it as a ServerError."""
        if isinstance(error, ServerError):
            busy = is_held_up(error, reply_to)
        else:
            busy = any(key == "bevserve-retry" for key, _ in error.trailing_metadata() or ())
            lost = error.code() == grpc.StatusCode.UNAVAILABLE
            where = f"no bevserve answered at {self._target}: " if lost else ""
            error = ServerError(error.code(), f"{where}{error.details()}")
        # gRPC gives CANCELLED to a call that arrives as the server stops.
        passing = busy or error.code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        # Jittered, so that clients refused together do not return together.
        pause = random.uniform(0.5, 1.5) * min(0.025 * 2.0 ** min(self._made, 16), 2)
        if not passing or self.spent or pause >= self.seconds_left:
            raise error from None
        self._made += 1
        return pause
