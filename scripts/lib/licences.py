"""licences.py PREFIX TREE: gives a package the licences of the code that it bundles."""

import json
import shutil
import sys
from pathlib import Path

# These are compiled into the programs, so no file in lib/ speaks for them.
_BUILT_IN = {
    "cccl",
    "cli11",
    "cpp-httplib",
    "cuda-cudart-static",
    "ffnvcodec-headers",
    "indicators",
    "nlohmann_json",
}


def main(prefix: Path, tree: Path) -> None:
    bundled = {f"lib/{library.name}" for library in (tree / "lib").iterdir()}
    folder = tree / "share/bevserve/licences"
    folder.mkdir(parents=True)
    index = []
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(path.read_text())
        if record["name"] not in _BUILT_IN and bundled.isdisjoint(record["files"]):
            continue
        index.append(f"{record['name']} {record['version']}: {record['license']}\n")
        # The texts stay in the installer's package cache, which the user may have cleaned.
        texts = Path(record["link"]["source"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / record["name"])
        else:
            print(f"note: only the name of {record['name']}'s licence is at hand", file=sys.stderr)
    (folder / "INDEX").write_text("".join(index))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
