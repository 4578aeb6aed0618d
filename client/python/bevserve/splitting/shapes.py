"""Works out the shapes in a graph without running it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from bevserve._arrays import Matrix
from bevserve.errors import InputError
from bevserve.splitting.graph import Graph, attributes

_MOST_VALUES = 64  # in a constant that can be part of a shape


def sizes(value: ValueInfoProto) -> list[int]:
    """0 stands for a size that is not fixed."""
    return [axis.dim_value for axis in value.type.tensor_type.shape.dim]


class Shapes:
    """ONNX's own inference stops at a size that is computed, as a Resize's usually is.

    So this works on a copy without the weights, in which it makes such sizes constants.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes = graph, list(graph.nodes)
        self._given = dict(graph.inputs)
        self._constants: dict[str, Matrix] = {}
        for name, tensor in graph.weights.items():
            if math.prod(tensor.dims) <= _MOST_VALUES:
                self._constants[name] = numpy_helper.to_array(tensor)
            else:
                self._given[name] = helper.make_tensor_value_info(
                    name, tensor.data_type, tensor.dims
                )
        self.types: dict[str, ValueInfoProto] = dict(self._given)

    def state(self, name: str, element_type: int, shape: Sequence[int]) -> None:
        """Gives the shape of an input or of a custom operator's result, and infers what follows."""
        self._given[name] = helper.make_tensor_value_info(name, element_type, shape)
        self._nodes = [node for node in self._nodes if name not in node.output]
        self._infer()
        while self._fold():
            self._infer()

    def of(self, name: str) -> list[int]:
        shape = sizes(self.types[name]) if name in self.types else []
        if not shape or not all(shape):
            raise InputError(f"the shape of {name} cannot be told; export it with fixed sizes")
        return shape

    def element_type(self, name: str) -> int:
        self.of(name)
        return int(self.types[name].type.tensor_type.elem_type)

    def constant(self, name: str) -> Matrix | None:
        return self._constants.get(name)

    def _infer(self) -> None:
        constants = [numpy_helper.from_array(v, name) for name, v in self._constants.items()]
        graph = helper.make_graph(self._nodes, "shapes", list(self._given.values()), [], constants)
        whole = self._graph.model
        model = helper.make_model(
            graph, opset_imports=whole.opset_import, functions=whole.functions
        )
        try:
            inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        except onnx.shape_inference.InferenceError as error:
            raise InputError(f"its shapes do not fit together: {error}") from None
        self.types = {value.name: value for value in (*inferred.value_info, *inferred.input)}

    def _fixed_shape(self, name: str) -> list[int] | None:
        is_known = name in self.types and self.types[name].type.tensor_type.HasField("shape")
        return sizes(self.types[name]) if is_known and all(sizes(self.types[name])) else None

    def _evaluate(self, node: NodeProto) -> Mapping[str, Matrix]:
        """Its results, if they are small constants."""
        if node.op_type == "Shape" and (shape := self._fixed_shape(node.input[0])) is not None:
            ends = attributes(node)
            return {node.output[0]: np.array(shape[ends.get("start") : ends.get("end")], np.int64)}
        names = list(filter(None, node.input))
        has_body = any(each.HasField("g") for each in node.attribute)
        if node.domain or has_body or not all(name in self._constants for name in names):
            return {}
        if math.prod(self._fixed_shape(node.output[0]) or ()) > _MOST_VALUES:
            return {}
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in each]
            for each in (dict.fromkeys(names), node.output)
        )
        versions = {each.domain: each.version for each in self._graph.model.opset_import}
        try:
            alone = ReferenceEvaluator(helper.make_graph([node], "node", inputs, outputs), versions)
            results = alone.run(None, {name: self._constants[name] for name in names})
        except (NotImplementedError, RuntimeError, TypeError, ValueError):
            return {}
        return dict(zip(node.output, map(np.asarray, results), strict=True))

    def _fold(self) -> bool:
        """Whether any node became a constant."""
        before, self._nodes = self._nodes, []
        for node in before:
            if results := self._evaluate(node):
                self._constants.update(results)
            else:
                self._nodes.append(node)
        return len(self._nodes) < len(before)
