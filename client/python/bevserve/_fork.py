"""Keeps a forked child away from gRPC if its parent's was running.

Such a child has none of gRPC's threads, and shares its parent's poller and sockets: its calls hang
past their deadlines, and closing a channel can break the parent's. gRPC stops by itself shortly
after its last channel is closed, and a child that is forked after that starts it afresh.

gRPC's own fork handlers are not enough. With grpcio 1.80, a child may hang if it is forked just
after a channel is closed. With 1.80 and 1.86, an asyncio channel in the parent hangs or kills a
child that opens one, even with GRPC_ENABLE_FORK_SUPPORT=1.
"""

import contextlib
import ctypes
import os
import time
import weakref
from pathlib import Path

_THREAD_NAMES = ("grpc_", "event_engine")  # prefixes
_STOP_SECONDS = 5  # it takes milliseconds, unless another library keeps gRPC running

_owners: "weakref.WeakSet[object]" = weakref.WeakSet()  # of gRPC's channels and calls
_may_be_stopping = False  # whether there has been an owner since a fork last waited
_running_at_fork = False
_inherited = False


def add_owner(owner: object) -> None:
    """Says that `owner` holds a channel or a call, until it is removed or collected."""
    global _may_be_stopping
    _owners.add(owner)
    _may_be_stopping = True


def remove_owner(owner: object) -> None:
    _owners.discard(owner)


def grpc_is_inherited() -> bool:
    return _inherited


def require_own_grpc() -> None:
    if _inherited:
        raise RuntimeError(
            "this process was forked while gRPC was running in its parent, so it cannot make "
            "calls; close every client before the fork, or start workers with 'spawn', as in "
            "multiprocessing.get_context('spawn') or DataLoader(multiprocessing_context='spawn')"
        )


def _grpc_has_threads() -> bool:
    """gRPC has no Python function that says whether it is running, and its wheels hide the C one.

    If it renames its threads, only the channels in `_owners` are noticed.
    """
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):  # the thread has ended
            if (task / "comm").read_text(errors="replace").startswith(_THREAD_NAMES):
                return True
    return False


def _before_fork() -> None:
    global _may_be_stopping, _running_at_fork
    if _may_be_stopping and not _owners:
        _may_be_stopping, deadline = False, time.monotonic() + _STOP_SECONDS
        while _grpc_has_threads() and time.monotonic() < deadline:
            time.sleep(0.002)
    _running_at_fork = bool(_owners) or _grpc_has_threads()


def _after_fork_in_child() -> None:
    global _inherited
    _inherited = _inherited or _running_at_fork
    for owner in _owners:
        # Leaked, since gRPC's finalizers would close the parent's channels, even during exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if os.name == "posix":
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
