"""What the readers share."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

import numpy as np
import yaml

from bevserve._arrays import Matrix, to_numbers
from bevserve._text import read_text, refuse_odd_spaces
from bevserve.errors import InputError, unknown, within

Size = tuple[int, int]  # width and height
_Entry = TypeVar("_Entry")


@contextmanager
def reading(place: object, kind: str) -> Iterator[None]:
    """Turns the slips of indexing a file of another shape into an error that names the file."""
    with within(place):
        try:
            yield
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"there is no such file; it should be {kind}") from None
        except IsADirectoryError:
            raise InputError(f"it is a folder; give {kind}") from None
        except NotADirectoryError:
            raise InputError("a file was given in place of the folder that holds it") from None
        except KeyError as error:
            raise InputError(f"it has no {error}; is it {kind}?") from None
        except json.JSONDecodeError:
            raise InputError("it is not valid JSON; was it cut short?") from None
        except (TypeError, ValueError, IndexError, AttributeError, RecursionError):
            raise InputError(f"it is not laid out as {kind} is; is it another tool's?") from None


def _from_node(node: yaml.Node) -> Any:
    """Every value stays text, so a tag can neither run code nor be unknown."""
    if isinstance(node, yaml.SequenceNode):
        return [_from_node(item) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return node.value
    mapping: dict[str, Any] = {}
    for key, item in node.value:
        value = _from_node(item)
        if mapping.setdefault(key.value, value) != value:
            line = key.start_mark.line + 1
            raise InputError(f"{key.value!r:.60}, on line {line}, is given again; keep only one")
    return mapping.pop("<<", {}) | mapping  # YAML's merge key


def parse_yaml(text: str) -> dict[str, Any]:
    """The first document that has content. OpenCV's departures from YAML are allowed."""
    refuse_odd_spaces(text)
    text = re.sub(r"(?m)^%YAML.*", "", text)  # "%YAML:1.0"
    text = re.sub(r"(?m)^( *\w+:)(?=[^\s/])", r"\1 ", text)  # a colon without a space
    text = re.sub(r"(?<=\S)[ \t]*\t[ \t]*", " ", text)  # PyYAML takes no tab after an indent either
    text = re.sub(r"(?m)^[ \t]+(#.*)?$", "", text)
    try:
        content = next(filter(None, map(_from_node, yaml.compose_all(text, yaml.BaseLoader))), None)
    except yaml.MarkedYAMLError as error:
        marks = filter(None, (error.context_mark, error.problem_mark))
        lines = " or ".join(dict.fromkeys(str(mark.line + 1) for mark in marks))
        mend = "indent with spaces, not tabs" if "\t" in text else "check indents and brackets"
        raise InputError(f"it is not valid YAML at line {lines}; {mend}") from None
    except yaml.YAMLError:
        raise InputError("it has control characters, so it is not YAML") from None
    if not isinstance(content, dict):
        raise InputError("it is empty, or not a YAML mapping")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_text(path))


def parse_xml(text: str) -> ElementTree.Element:
    skipped = text[: len(text) - len(text.lstrip())].count("\n")
    try:
        return ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        line = error.position[0] + skipped
        raise InputError(f"it is not valid XML at line {line}; check its tags there") from None


def numbers_at(entry: Mapping[str, Any], key: str, *counts: int) -> Matrix:
    """The numbers under `key`, flat: a list, a line of text, or a matrix with `data`.

    If any `counts` are given, there must be one of those many numbers.
    """
    value = entry[key]
    if isinstance(value, Mapping) and "data" in value:
        value = value["data"]
    with within(key):
        words = value.replace(",", " ").split() if isinstance(value, str) else value
        numbers = to_numbers(words).ravel()
        if counts and len(numbers) not in counts:
            raise InputError(f"got {len(numbers)} numbers; give {' or '.join(map(str, counts))}")
        if not np.isfinite(numbers).all():
            raise InputError(f"got {value!r:.60}; every number must be finite")
    return numbers


def scalars_at(entry: Mapping[str, Any], keys: str) -> list[float]:
    """One number from each of `keys`, which spaces separate."""
    return [float(numbers_at(entry, key, 1)[0]) for key in keys.split()]


def pick_cameras(entries: Mapping[str, _Entry], names: Sequence[str] | None) -> dict[str, _Entry]:
    """The entries that --cameras names, so that a fault in any other stops nothing."""
    if not entries:
        raise InputError("there is no camera in it; is it another tool's?")
    for name in names or ():
        if name not in entries:
            raise unknown("camera", name, entries)
    return {name: entries[name] for name in names or entries}


def find_folder(folder: Path, pattern: str) -> Path:
    """The one folder, `folder` itself or one below it, that holds a file like `pattern`."""
    with within(folder):
        if not folder.is_dir():
            raise InputError(f"it is not a folder; give the one that holds {pattern}")
        if any(folder.glob(pattern)):
            return folder
        found = sorted({path.parent for path in folder.rglob(pattern)})
        if not found:
            raise InputError(f"there is no {pattern} in it; give the folder that holds that")
        if len(found) > 1:
            raise InputError(f"it holds several vehicles; give one of {', '.join(map(str, found))}")
    return found[0]


def need_size(size: Size | None, hint: str = "") -> Size:
    if size is None:
        raise InputError(f"it does not hold the images' size; give --image-size WIDTHxHEIGHT{hint}")
    return size
