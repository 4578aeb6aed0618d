"""What the readers share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from bevserve._text import read_text
from bevserve.errors import InputError, within

Size = tuple[int, int]  # width and height


@contextmanager
def reading(place: object, kind: str) -> Iterator[None]:
    """Turns the slips of indexing a file of another shape into an error that names the file."""
    with within(place):
        try:
            yield
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"it has no {error}; is it {kind}?") from None
        except (TypeError, ValueError, IndexError, AttributeError, yaml.YAMLError) as error:
            raise InputError(f"it is not {kind}: {' '.join(str(error).split())}") from None


def parse_yaml(text: str) -> Any:
    """The first document. Every value stays text, so a tag can neither run code nor be unknown."""
    text = re.sub(r"(?m)^%YAML.*", "", text)  # OpenCV writes "%YAML:1.0", which is not YAML
    return next(yaml.load_all(text, yaml.BaseLoader), None)


def read_yaml(path: Path) -> Any:
    content = parse_yaml(read_text(path))
    if not isinstance(content, dict):
        raise InputError("it is empty, or not a YAML mapping")
    return content


def need_size(size: Size | None, hint: str = "") -> Size:
    if size is None:
        raise InputError(f"it does not hold the images' size; give --image-size WIDTHxHEIGHT{hint}")
    return size
