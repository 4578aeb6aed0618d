"""Tells the kinds of log apart, without the libraries that read them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from bevserve.logs.folder import natural_key

Kind = Literal["folder", "nuscenes", "bag", "videos"]

BAG_SUFFIXES = ".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd"
VIDEO_SUFFIXES = ".mp4", ".mkv", ".mov", ".avi", ".ts", ".webm", ".h264", ".h265", ".hevc"
_SAMPLE_SUFFIXES = ".jpg", ".jpeg", ".png", ".npy"


def _entries(folder: Path) -> Iterator[Path]:
    """One at a time, since a folder of samples may hold millions."""
    with os.scandir(folder) as listing:
        yield from (Path(entry.path) for entry in listing if not entry.name.startswith("."))


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """In natural order."""
    files = (p for p in _entries(folder) if p.name.lower().endswith(suffixes) and p.is_file())
    return sorted(files, key=lambda path: natural_key(path.name))


def _has_tables(folder: Path) -> bool:
    inner = (p for p in _entries(folder) if p.name.startswith("v1") or p.name.endswith("data"))
    return any((place / "sample_data.json").exists() for place in (folder, *inner))


def folders_in(folder: Path) -> list[Path]:
    """In natural order."""
    return sorted(filter(Path.is_dir, _entries(folder)), key=lambda path: natural_key(path.name))


def has_samples(folder: Path, needs_rig: bool = True) -> bool:
    """A folder of thumbnails has no rig, and a drive with a thumbnail has its recording too."""
    has_rig = not needs_rig or (folder / "rig.json").exists()
    return any(
        (has_rig or (path / "rig.json").exists())
        and files_in(path, _SAMPLE_SUFFIXES)
        and not files_in(path, BAG_SUFFIXES + VIDEO_SUFFIXES)
        for path in filter(Path.is_dir, _entries(folder))
    )


def kind_of(path: Path) -> Kind:
    if not path.is_dir():
        return "videos" if path.name.lower().endswith(VIDEO_SUFFIXES) else "bag"
    if (path / "metadata.yaml").exists():
        return "bag"
    if _has_tables(path):
        return "nuscenes"
    has_bags = bool(files_in(path, BAG_SUFFIXES))
    if not (has_bags or files_in(path, VIDEO_SUFFIXES)) or has_samples(path):
        return "folder"
    return "bag" if has_bags else "videos"
