"""Converts a traced graph to fp16, but for the operators that need fp32.

The model itself stays in fp32, since its geometry would not run otherwise. In the graph, fp16
spreads from the inputs and from each convolution. So what is computed only from fp32 inputs and
constants, such as a calibration's normalisation or a grid of coordinates, stays in fp32.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterator, Sequence

import torch

from ._graph import shares_first_argument

_SCOPE = "in_fp32"
_HALF, _FLOAT = 5, 6  # TorchScript's numbers for the dtypes


@contextmanager
def in_fp32(tracer: Any) -> Iterator[None]:
    """Marks what `tracer`, if there is one, records meanwhile."""
    if tracer:
        tracer.push_scope(_SCOPE)
    try:
        yield
    finally:
        if tracer:
            tracer.pop_scope()


def _is_float(value: Any) -> bool:
    """Whether it was an fp32 tensor in the trace."""
    return bool(value.type().kind() == "TensorType" and value.type().scalarType() == "Float")


def _is_constant(value: Any) -> bool:
    return bool(value.node().kind() == "prim::Constant")


def _overflows(value: Any) -> bool:
    if not (_is_float(value) and _is_constant(value)):
        return False
    values = value.toIValue()
    return bool((torch.isinf(values.half()) & torch.isfinite(values)).any())


class _Conversion:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self.halves: set[int] = set()  # the values that are now fp16 tensors, or lists of them

    def _constant(self, value: Any, before: Any) -> Any:
        constant = self._graph.insertConstant(value)
        constant.node().moveBefore(before)
        return constant

    def cast_input(self, node: Any, index: int, to_half: bool) -> None:
        value = list(node.inputs())[index]
        if not _is_float(value) or (value.unique() in self.halves) == to_half:
            return
        if _is_constant(value):
            node.replaceInput(index, self._constant(value.toIValue().half(), node))
            return
        options = (_HALF if to_half else _FLOAT, False, False, None)
        cast = self._graph.create("aten::to", [value, *(self._constant(o, node) for o in options)])
        cast.insertBefore(node)
        node.replaceInput(index, cast.output())

    def _runs_in_half(self, node: Any) -> bool:
        inputs, kind = list(node.inputs()), node.kind()
        given = [value.unique() in self.halves for value in inputs]
        takes_list = bool(inputs) and inputs[0].type().kind() == "ListType"
        if kind != "aten::to" and (takes_list or shares_first_argument(node)):
            return given[0]
        # In fp16, coordinates cannot place a sample within a pixel.
        if _SCOPE in node.scopeName() or "grid_sampler" in kind or any(map(_overflows, inputs)):
            return False
        return any(given) or ("conv" in kind and _is_float(inputs[0]))

    def convert(self, node: Any) -> None:
        if node.kind() in ("prim::Constant", "prim::TupleConstruct", "aten::size"):
            return
        is_half, schema = self._runs_in_half(node), node.schema()
        for index in range(node.inputsSize()):
            self.cast_input(node, index, is_half)
        if not is_half:
            return
        if " dtype" in schema:
            index = [a.name for a in torch._C.parse_schema(schema).arguments].index("dtype")
            if list(node.inputs())[index].toIValue() == _FLOAT:
                node.replaceInput(index, self._constant(_HALF, node))
        for value in node.outputs():
            if _is_float(value) or str(value.type()) in ("Tensor[]", "List[Tensor]"):
                self.halves.add(value.unique())


def convert_to_half(graph: Any, inputs: Sequence[bool], outputs: Sequence[bool]) -> None:
    """`inputs` says which will be fp16, and `outputs` which must be. The others may be."""
    conversion = _Conversion(graph)
    conversion.halves.update(v.unique() for v, is_half in zip(graph.inputs(), inputs) if is_half)
    for node in list(graph.nodes()):
        conversion.convert(node)
    for index, is_half in enumerate(outputs):
        if is_half:
            conversion.cast_input(next(graph.outputs()).node(), index, True)
