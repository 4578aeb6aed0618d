"""What a build offers its users, as sets of one-line facts.

record.py saves the release's. A later build may add facts, but must keep all of those.
"""

import json
import re

from examples.local_server import BIN
from tests.release.release import RECORDED, output_of


def recorded(name):
    facts = set((RECORDED / f"{name}.txt").read_text().splitlines())
    assert facts, f"{name}.txt is empty"
    return facts


def flags(program, *subcommand):
    """Each flag of a CLI11 program and its subcommands, with its choices and its variable."""
    text = output_of(BIN / program, *subcommand, "--help")
    options, _, subcommands = text.partition("\nSUBCOMMANDS:")
    facts = set()
    # An entry goes on until the next line that starts with a flag, in the column of flags.
    for entry in re.split(r"\n(?= {2}-\w,| {10}--)", options)[1:]:
        flag = " ".join([program, *subcommand, re.search(r"--[\w-]+", entry)[0]])
        facts.add(flag)
        for choices in re.findall(r":\{([^}]*)\}", entry):
            facts |= {f"{flag} {choice}" for choice in choices.split(",")}
        facts |= {f"{flag} from ${name}" for name in re.findall(r"Env:(\w+)", entry)}
    for name in re.findall(r"^ {2}(\w+)", subcommands, re.MULTILINE):
        facts |= flags(program, *subcommand, name)
    return facts


def hashes(server):
    listing = json.loads(output_of(BIN / "bevctl", "models", "--json", "--target", server.target))
    return {f"{model['name']} {model['hash']}" for model in listing["models"]}


def metrics(server):
    """Each metric's type, each series' whole set of labels, and the values that queries name."""
    text = server.get("/metrics")
    facts = set(re.findall(r"^# TYPE (.*)", text, re.MULTILINE))
    for name, inside in re.findall(r"^(\w+)(?:\{(.*)\})? ", text, re.MULTILINE):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', inside))
        facts.add(f"{name} by ({','.join(sorted(labels))})")
        for label in labels.keys() - {"model", "version", "device", "lane"}:
            facts.add(f"{name} {label}={labels[label]}")
    return facts


def install(prefix):
    """Installs the kernel library and the archive's files. Gives their paths, but for the docs."""
    for component in ("kernels", "runtime"):
        output_of("cmake", "--install", BIN.parent, "--component", component, "--prefix", prefix)
    paths = (path.relative_to(prefix) for path in prefix.rglob("*") if path.is_file())
    # One file of the CMake package is named after the build type.
    return {str(p) for p in paths if p.parts[0] != "docs" and "-targets-" not in p.name}


def is_promised(installed_path):
    """Of the headers, only the manual's are, and consumer/ compiles those."""
    return installed_path.startswith(("bin/", "lib/", "scripts/", "share/"))
