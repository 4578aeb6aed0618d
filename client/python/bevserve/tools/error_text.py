"""What the tools print for an error."""

import sqlite3

from bevserve.errors import InputError, ServerError


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, sqlite3.OperationalError):
        return f"the log's index under $TMPDIR cannot be written: {error}"
    if isinstance(error, InputError | ServerError | OSError):
        return str(error)
    return f"its data has a fault that bevtools does not know; please report this: {error!r}"
