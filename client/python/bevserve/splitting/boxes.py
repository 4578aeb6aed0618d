"""Recognises a CenterHead among a graph's outputs."""

import re
from collections.abc import Sequence
from itertools import islice

from bevserve.errors import InputError
from bevserve.splitting.graph import Graph
from bevserve.splitting.metres import Keys, Metres, boxes_in_config
from bevserve.splitting.shapes import Shapes

# The channels of each map of a task, in the order of BEVDet's export. A heat map has any number.
_CHANNELS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2, "heatmap": None}
_PASSES_SCORES = ("Identity", "Cast", "Clip")


def center_names(outputs: Sequence[str], shapes: Shapes) -> list[str] | None:
    """The server's names for BEVDet's `output_0` and so on, or for LCH1238's `reg_0`."""
    kinds, names = list(_CHANNELS), []
    for index, output in enumerate(outputs):
        task, kind = str(index // len(kinds)), kinds[index % len(kinds)]
        if named := re.fullmatch(rf"({'|'.join(kinds)})_(\d+)", output):
            kind, task = named.groups()
        elif output != f"output_{index}":
            return None
        shape = shapes.of(output)
        if len(shape) != 4 or _CHANNELS[kind] not in (None, shape[1]):
            return None
        names.append(f"{task}.{kind}")
    tasks = range(sum(name.endswith("heatmap") for name in names))
    wanted = {f"{task}.{kind}" for task in tasks for kind in kinds if kind != "vel"}
    return names if tasks and wanted <= set(names) else None


def _ends_in_sigmoid(graph: Graph, name: str) -> bool:
    while (node := graph.producers.get(name)) and node.op_type in _PASSES_SCORES:
        name = node.input[0]
    return node is not None and node.op_type == "Sigmoid"


def _over_the_grid(metres: Metres, counts: Sequence[int], cells: Sequence[int]) -> Keys:
    """`counts` are each task's classes, and `cells` the heat map's rows and columns."""
    ranges = [metres.geometry["grid"][f"{axis}_range"] for axis in "xy"]
    names = (f"class{label}" for label in range(sum(counts)))
    return {
        "tasks": [list(islice(names, count)) for count in counts],
        "coder": {
            "pc_range": [low for low, _, _ in ranges],
            "voxel_size": [
                round((high - low) / count, 9)
                for (low, high, _), count in zip(ranges, reversed(cells), strict=True)
            ],
            "out_size_factor": 1,
            "max_num": 500,
            "score_threshold": 0.1,
        },
        "test_cfg": {
            "nms_type": "rotate",
            "nms_thr": 0.2,
            "pre_max_size": 1000,
            "post_max_size": 500,
        },
    }


def describe(
    graph: Graph, shapes: Shapes, heatmaps: Sequence[str], metres: Metres, classes: Sequence[str]
) -> tuple[Keys, list[str]]:
    """The entry's `boxes`, and what it had to assume. `heatmaps` are the outputs, by task."""
    counts, assumed = [shapes.of(name)[1] for name in heatmaps], []
    if metres.config is None:
        boxes = _over_the_grid(metres, counts, shapes.of(heatmaps[0])[2:])
        assumed.append(
            "the boxes' threshold and NMS: it wrote 0.1, and rotated NMS at 0.2; give --config, or "
            "paste your test_cfg under boxes"
        )
        if not classes:
            assumed.append("the classes' names: it numbered them; give --classes or --config")
    else:
        boxes = boxes_in_config(metres.config)
    if (stated := list(map(len, boxes["tasks"]))) != counts:
        raise InputError(f"{metres.flag} has tasks of {stated} classes, and the graph of {counts}")
    if classes:
        if len(classes) != sum(counts):
            raise InputError(f"--classes has {len(classes)} names, and the graph {sum(counts)}")
        names = iter(classes)
        boxes["tasks"] = [list(islice(names, count)) for count in counts]
    sigmoids = {_ends_in_sigmoid(graph, name) for name in heatmaps}
    if len(sigmoids) > 1:
        raise InputError("only some of its heat maps end in a sigmoid; export all or none with one")
    return {**boxes, "heatmap": "scores" if True in sigmoids else "logits"}, assumed
