"""Imports calibration, compares a server with your code, replays logs, and quantises models."""

import argparse
import re
import sqlite3
import sys

from bevserve import __version__
from bevserve.errors import InputError, ServerError, printable
from bevserve.tools import compare, importing, inspect_log, perf_input, quantise, replay, split
from bevserve.tools.error_text import describe

# The package's extras, by the first word of the modules that they bring.
_EXTRAS = dict.fromkeys(("av", "foxglove", "mcap", "rosbags", "zstandard"), "mcap")
_EXTRAS["pyarrow"] = "parquet"
_EXTRAS["onnx"] = "onnx"


def main() -> None:
    parser = argparse.ArgumentParser("bevtools", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    modules = {
        "import": importing,
        "split": split,
        "compare": compare,
        "inspect": inspect_log,
        "replay": replay,
        "quantise": quantise,
        "perf-input": perf_input,
    }
    for name, module in modules.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    args = parser.parse_args()
    try:
        args.run(args)
    except (InputError, ServerError, OSError, sqlite3.OperationalError) as error:
        sys.exit(f"error: {printable(describe(error))}")
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get(re.split("[._]", str(error.name))[0])) is None:
            raise
        sys.exit(f"error: this needs {error.name}; install the package as bevserve[{extra}]")
    except KeyboardInterrupt:
        sys.exit(130)
