"""An ONNX graph: what computes each value, and the part of it between given values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import NodeProto, ValueInfoProto, helper

from bevserve.errors import InputError

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _reads(node: NodeProto) -> Iterator[str]:
    """With the outer values that its branches or its body use."""
    yield from filter(None, node.input)
    for each in node.attribute:
        for inner in each.g.node:
            yield from _reads(inner)


class Graph:
    def __init__(self, path: Path) -> None:
        try:
            self.model = onnx.load(path, format="protobuf")
        except DecodeError:
            raise InputError("it is not an ONNX file") from None
        except onnx.checker.ValidationError as error:
            raise InputError(f"its external weights cannot be read: {error}") from None
        graph = self.model.graph
        if not graph.node:
            raise InputError("it is not an ONNX file")
        self.nodes = list(graph.node)
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = {each.name: each for each in graph.input if each.name not in self.weights}
        self.domains = {*_STANDARD_DOMAINS, *(each.domain for each in self.model.functions)}
        self.outputs = [each.name for each in graph.output]
        self.producers = {name: node for node in self.nodes for name in node.output}

    def needed(self, outputs: Sequence[str], starts: Collection[str] = ()) -> set[str]:
        """The values that `outputs` are computed from, back to `starts`."""
        found, waiting = set(), list(outputs)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                if name in self.producers and name not in starts:
                    waiting.extend(_reads(self.producers[name]))
        return found

    def before_transposes(self, name: str, order: Sequence[int]) -> tuple[str, list[int]]:
        """The value that `name` is a transposition of, and where that has the axes in `order`."""
        while (node := self.producers.get(name)) and node.op_type in ("Transpose", "Identity"):
            turned = node.op_type == "Transpose"
            moves = attributes(node).get("perm", range(3, -1, -1)) if turned else range(4)
            if len(moves) != len(order):
                break
            name, order = node.input[0], [moves[axis] for axis in order]
        return name, list(order)

    def part(
        self, inputs: Sequence[str], outputs: Sequence[str], types: Mapping[str, ValueInfoProto]
    ) -> onnx.ModelProto:
        needed = self.needed(outputs, inputs) - set(inputs)
        nodes = [node for node in self.nodes if needed.intersection(node.output)]
        weights = [tensor for name, tensor in self.weights.items() if name in needed]
        first, last = ([types[name] for name in names] for names in (inputs, outputs))
        return helper.make_model(
            helper.make_graph(nodes, self.model.graph.name, first, last, weights),
            opset_imports=[each for each in self.model.opset_import if each.domain in self.domains],
            functions=self.model.functions,
            ir_version=max(self.model.ir_version, 4),  # before 4, weights had to be inputs too
        )
