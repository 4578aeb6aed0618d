"""Flags that several commands take."""

import argparse
from collections.abc import Iterable

from bevserve import Client, Tls
from bevserve.errors import InputError


def add_server(parser: argparse.ArgumentParser, retries: int) -> None:
    """As bevctl's."""
    parser.add_argument("--model", required=True, help="one that `bevctl models` lists")
    add = parser.add_argument_group("the server").add_argument
    add("--target", help="HOST:PORT; the default is $BEVSERVE_SERVER, or 127.0.0.1:50051")
    add("--timeout", type=float, default=60, help="seconds allowed for each call")
    add("--retries", type=int, default=retries, help="while it is unreachable, busy or stopping")
    add("--tls", action="store_true", help="use TLS, trusting the system's roots")
    add("--tls-ca", help="use TLS, trusting these certificates")
    add("--tls-cert", help="this client's certificate")
    add("--tls-key", help="its private key")
    add("--tls-server-name", help="the name in the server's certificate, if not the target's")
    add("--token-file", help="send the first bearer token in it")


def connect(args: argparse.Namespace) -> Client:
    files = args.tls_ca, args.tls_cert, args.tls_key, args.tls_server_name
    tls = Tls(*files) if args.tls or any(files) else None
    return Client(
        args.target, timeout=args.timeout, retries=args.retries, tls=tls, token_file=args.token_file
    )


def add_reference(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--reference",
        default="LIDAR_TOP",
        metavar="SENSOR",
        help="the ego frame is the vehicle's as this fired (default LIDAR_TOP); "
        "`none` leaves out the vehicle's motion",
    )
    parser.add_argument(
        "--lidar-grid",
        action="store_true",
        help="put the grid in the lidar's frame, as BEVFusion does",
    )


def add_images(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--images", choices=("raw", "rectified"), help="which kind will be sent")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def by_name(pairs: Iterable[str], form: str) -> dict[str, str]:
    """From arguments of the form NAME=VALUE."""
    values: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not name or not value:
            raise InputError(f"got {pair!r}; give {form}")
        if name in values:
            raise InputError(f"{name!r} is given twice")
        values[name] = value
    return values
