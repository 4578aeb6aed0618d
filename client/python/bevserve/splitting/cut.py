"""Finds the networks on each side of a pooling node, and describes them for models.yaml."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx
from onnx import NodeProto, TensorProto

from bevserve.errors import InputError
from bevserve.export._entry import bevdet_step, history_keys, step_count
from bevserve.splitting import boxes
from bevserve.splitting.graph import Graph, attributes
from bevserve.splitting.metres import Keys, Metres
from bevserve.splitting.shapes import Shapes, sizes

# Where each layout has the batch, the channels, the rows and the columns.
_ORDERS = {"nchw": [0, 1, 2, 3], "nhwc": [0, 3, 1, 2]}
_USUAL_CAMERAS = 6  # for working out the shapes of a graph that takes any number
_CALIBRATION_NUMBERS = 27


@dataclass(frozen=True)
class _Form:
    """A pooling operator. Its first two inputs are depth, with channels first, and features."""

    layout: str  # of its features and its grid
    cells: tuple[str, str]  # the attributes with the grid's rows and columns
    code_base: str | None


_FORMS = {
    "mmdeploy::bev_pool_v2": _Form("nhwc", ("out_height", "out_width"), "bevdet"),
    "bevdet::BEVPool": _Form("nchw", ("bev_h", "bev_w"), None),
}
# The other operators whose work the server does.
_REPLACED = _PREPROCESS, _ALIGN, _GATHER = (
    "bevdet::Preprocess",
    "bevdet::AlignBEV",
    "bevdet::GatherBEV",
)


def _kind(node: NodeProto) -> str:
    return f"{node.domain}::{node.op_type}"


class Cut:
    """`entry` and `networks` are complete once it is constructed."""

    def __init__(
        self, graph: Graph, metres: Metres, classes: Sequence[str], key_frame_seconds: float | None
    ) -> None:
        self._graph, self._metres, self._shapes = graph, metres, Shapes(graph)
        self.entry: Keys = dict(metres.keys)
        self.networks: dict[str, onnx.ModelProto] = {}
        self.assumed: list[str] = []  # what neither the graph nor the flags tell
        pool = self._only(*_FORMS)
        if pool is None:
            raise InputError(
                f"it has no pooling node, which is {' or '.join(_FORMS)}. Name an encoder that "
                "stands alone in models.yaml, or export the PyTorch model with export_model"
            )
        for node in graph.nodes:
            if node.domain not in graph.domains and _kind(node) not in (*_FORMS, *_REPLACED):
                raise InputError(
                    f"it has {_kind(node)}, which ONNX Runtime cannot run; export it with standard "
                    "operators there, or export the PyTorch model with export_model"
                )
        self._pool, self._form = pool, _FORMS[_kind(pool)]
        self.entry["code_base"] = self._form.code_base
        if not self._form.code_base:
            self.assumed.append(
                "the ego frame: LCH1238's loader takes it at CAM_FRONT, so import with "
                "--reference CAM_FRONT"
            )
        images = self._images()
        early = [name for name in graph.outputs if pool.output[0] not in graph.needed([name])]
        self._pooling()
        self._encoder(images, early)
        grid, kept = self._history(key_frame_seconds)
        self._head(grid, [name for name in graph.outputs if name not in (*early, kept)], classes)

    def _only(self, *kinds: str) -> NodeProto | None:
        nodes = [node for node in self._graph.nodes if _kind(node) in kinds]
        if len(nodes) > 1:
            raise InputError(f"it has {len(nodes)} {_kind(nodes[0])} nodes; export it with one")
        return nodes[0] if nodes else None

    def _must_fit(self, what: str, stated: object, found: object) -> None:
        if stated != found:
            raise InputError(
                f"{self._metres.flag} has {what} of {stated}, but the graph has {found}; give the "
                "preset or the --config that the model was trained with"
            )

    def _images(self) -> str:
        """The name of the normalised images, whose shape it states."""
        size, graph = self._metres.geometry["input_size"], self._graph
        if node := self._only(_PREPROCESS):
            return self._after_preprocessing(node)
        needed = graph.needed(self._pool.input[:2])
        shapes = {name: sizes(value) for name, value in graph.inputs.items() if name in needed}
        names = [name for name, shape in shapes.items() if len(shape) in (4, 5) and shape[-3] == 3]
        if len(names) != 1:
            raise InputError(f"one input must be images of [N,3,H,W], but it has {shapes}")
        usual = [1, _USUAL_CAMERAS, 3, *size][-len(shapes[names[0]]) :]
        shape = [own or other for own, other in zip(shapes[names[0]], usual, strict=True)]
        self._must_fit("an input_size", size, shape[-2:])
        self._shapes.state(names[0], graph.inputs[names[0]].type.tensor_type.elem_type, shape)
        return str(names[0])

    def _after_preprocessing(self, node: NodeProto) -> str:
        """LCH1238's node scales and crops bytes that are packed four to an int32."""
        geometry, given = self._metres.geometry, attributes(node)
        cameras, _, height, words = self._shapes.of(node.input[0])
        scale, crop = round(given["resize_radio"], 6), [given["crop_h"], given["crop_w"]]
        size = [round(height * scale) - crop[0], round(4 * words * scale) - crop[1]]
        self._must_fit("an input_size", geometry["input_size"], size)
        stated = geometry.get("resize_scale") or size[1] / (4 * words)
        self._must_fit("a resize scale", round(stated, 6), scale)
        self._must_fit("a bottom_margin", geometry.get("bottom_margin", 0), 0)
        if crop[1]:
            raise InputError(f"its Preprocess has a crop_w of {crop[1]}, but the server centres")
        self._shapes.state(node.output[0], TensorProto.FLOAT, [cameras, 3, *size])
        mean, deviation = map(self._shapes.constant, node.input[1:3])
        if mean is None or deviation is None:
            self.assumed.append("mean and deviation, which are inputs: they are ImageNet's")
        else:
            self.entry |= {"mean": mean.astype(float), "deviation": deviation.astype(float)}
        return str(node.output[0])

    def _before_softmax(self, depth: str) -> tuple[str, list[int]] | None:
        """Before opset 13, a softmax across channels stands between two transpositions."""
        name, order = self._graph.before_transposes(depth, _ORDERS["nchw"])
        node = self._graph.producers.get(name)
        if node is None or node.op_type != "Softmax":
            return None
        version = next(each.version for each in self._graph.model.opset_import if not each.domain)
        axis = attributes(node).get("axis", -1 if version >= 13 else 1) % 4
        if axis != order[1] or (version < 13 and axis != 3):
            return None
        source = self._graph.before_transposes(node.input[0], order)
        return source if source[1] in _ORDERS.values() else None

    def _add(self, role: str, first: str, outputs: Sequence[str], /, **keys: object) -> None:
        """Cuts out a network. Any other input of the graph that it needs follows `first`."""
        graph, shapes = self._graph, self._shapes
        needed = graph.needed(outputs, [first])
        others = [name for name in graph.inputs if name in needed and name != first]
        if role != "encoder" and (early := graph.needed([first]).intersection(others)):
            raise InputError(
                f"its {role} reaches {min(early)} past the pooling, so one cut cannot split it"
            )
        inputs: list[Keys] = []
        for name in others:
            shape = sizes(graph.inputs[name])
            if role == "encoder" and shape[-1:] == [_CALIBRATION_NUMBERS]:
                inputs.append({"name": name, "from": "calibration"})
            else:
                has_frame_axis = role == "encoder" and shape[:2] == [1, shapes.of(first)[-4]]
                inputs.append({"name": name, "shape": shapes.of(name)[1 + has_frame_axis :]})
                self.assumed.append(f"what the input {name} holds: clients must send it")
        types = {**shapes.types, **graph.inputs}
        takes_any_number = first in graph.inputs and not all(sizes(graph.inputs[first]))
        for name in outputs:
            count, *rest = shapes.of(name)
            axes: list[str | int] = ["cameras" if takes_any_number else count, *rest]
            types[name] = onnx.helper.make_tensor_value_info(name, shapes.element_type(name), axes)
        self.networks[role] = graph.part([first, *others], outputs, types)
        self.entry[role] = {"path": f"{role}.onnx", **keys, "inputs": inputs or None}

    def _encoder(self, images: str, further: Sequence[str]) -> None:
        (depth, features), order = self._pool.input[:2], _ORDERS[self._form.layout]
        logits = self._before_softmax(depth)
        earlier = self._graph.before_transposes(features, order)
        ends = {
            "depth": logits or (depth, _ORDERS["nchw"]),
            "features": earlier if earlier[1] in _ORDERS.values() else (features, order),
        }
        layouts = {
            key: "nchw" if end[1] == _ORDERS["nchw"] else "nhwc" for key, end in ends.items()
        }
        names = [name for name, _ in ends.values()]
        further = [name for name in further if name not in names]
        self._add(
            "encoder",
            images,
            [*names, *further],
            outputs=[*ends, *(f"its_{n}" if n in ends else n for n in further)],
            output_layout=layouts if len(set(layouts.values())) > 1 else layouts["depth"],
            depth="logits" if logits else "probabilities",
        )

    def _pooling(self) -> None:
        """Checks the metres against its tensors, and states the shape of its result."""
        geometry, shapes, given = self._metres.geometry, self._shapes, attributes(self._pool)
        (depth, features), order = self._pool.input[:2], _ORDERS[self._form.layout]
        _, bins, *pixels = shapes.of(depth)
        self._must_fit("depth bins", step_count(geometry["depth"], "depth"), bins)
        strides = [side // geometry["stride"] for side in geometry["input_size"]]
        self._must_fit("feature maps", strides, pixels)
        self._must_fit("axes", geometry.get("axes", "yx"), "yx")
        cells = [step_count(geometry["grid"][f"{axis}_range"], axis) for axis in "zyx"]
        self._must_fit("a grid [Z,Y,X]", cells, [1, *(given.get(key) for key in self._form.cells)])
        self.entry["channels"] = channels = shapes.of(features)[order[1]]
        grid = [1, *cells[1:]]
        grid.insert(order[1], channels)
        shapes.state(self._pool.output[0], shapes.element_type(features), grid)

    def _history(self, key_frame_seconds: float | None) -> tuple[str, str | None]:
        """The head's input, and the output that a client would have kept for the next frame."""
        grid, shapes = self._pool.output[0], self._shapes
        gather, align = self._only(_GATHER), self._only(_ALIGN)
        if gather is None and align is None:
            return grid, None
        if gather is None or align is None or gather.input[0] != align.output[0]:
            raise InputError("its history must be an AlignBEV whose result goes to a GatherBEV")
        current, frames = gather.input[1], shapes.of(align.input[0])[1]
        if current != grid:
            self._add("grid_network", grid, [current])
        config = self._metres.config
        step = 1 if config is None else bevdet_step(config, frames)
        if key_frame_seconds is None:
            self.assumed.append(
                "the time between key frames: it wrote nuScenes' 0.5 s; give --key-frame-seconds"
            )
        keys = history_keys(frames, step, 0.5 if key_frame_seconds is None else key_frame_seconds)
        self.entry["history"] = {**keys, "align": "warp", "order": "newest_first"}
        _, channels, *cells = shapes.of(current)
        joined = [1, (frames + 1) * channels, *cells]
        shapes.state(gather.output[0], shapes.element_type(current), joined)
        return gather.output[0], current

    def _head(self, grid: str, outputs: Sequence[str], classes: Sequence[str]) -> None:
        if not outputs:
            raise InputError("none of its outputs comes after the pooling")
        names = boxes.center_names(outputs, self._shapes)
        self._add("head", grid, outputs, layout=self._form.layout, outputs=names)
        if names is None:
            self.assumed.append(
                "what the head's outputs mean: they are served as they are; add boxes or maps"
            )
            return
        by_name = dict(zip(names, outputs, strict=True))
        heatmaps = [by_name[key] for t in range(len(names)) if (key := f"{t}.heatmap") in by_name]
        self.entry["boxes"], assumed = boxes.describe(
            self._graph, self._shapes, heatmaps, self._metres, classes
        )
        self.assumed += assumed
