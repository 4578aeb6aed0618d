"""What the blocking client and the one for asyncio have in common."""

from collections.abc import Callable
from types import ModuleType
from typing import ClassVar

from bevserve._backlog import Backlog
from bevserve._connection import Connection, Headers, PathLike, Retries, Tls
from bevserve._live_backlog import LiveBacklog


class BaseClient:
    _api: ClassVar[ModuleType]  # grpc or grpc.aio

    def __init__(
        self,
        target: str | None = None,
        *,
        timeout: float = 60,
        retries: int = 8,
        tls: Tls | None = None,
        token: str | None = None,
        token_file: PathLike | None = None,
        trace_context: Callable[[dict[str, str]], object] | None = None,
        cleartext_token: bool = False,
    ) -> None:
        self._connection = Connection(self._api, target, tls, token, token_file, cleartext_token)
        self._timeout, self._retries = timeout, retries
        self._trace_context = trace_context

    def _trace_headers(self) -> Headers:
        headers: dict[str, str] = {}
        if self._trace_context:
            self._trace_context(headers)
        return tuple((name.lower(), value) for name, value in headers.items())

    def _new_retries(self) -> Retries:
        return Retries(self._connection.target, self._retries, self._timeout)

    def _new_backlog(self, window: int, live: bool) -> Backlog:
        kind = LiveBacklog if live else Backlog
        return kind(window, Retries(self._connection.target, self._retries))
