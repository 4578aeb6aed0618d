"""Removes from a traced graph whatever its outputs do not need, such as the pooling's geometry."""

from __future__ import annotations

import re
from typing import Any


def _alias_mark(node: Any) -> str:
    """What the schema says of the first argument: `a` if the result is a view of it, or `a!`."""
    mark = re.match(r"[^(]*\(Tensor\((a!?)", node.schema())
    return mark[1] if mark else ""


def shares_first_argument(node: Any) -> bool:
    return bool(_alias_mark(node)) or node.kind() == "prim::ListUnpack"


def prune(graph: Any) -> None:
    """PyTorch's own pass keeps Python operators, and any write to a tensor that was in a list."""
    nodes = list(graph.nodes())
    bases: dict[int, int] = {}  # for each view, the value that owns its memory

    def base(value: Any) -> Any:
        return bases.get(value.unique(), value.unique())

    for node in nodes:
        if shares_first_argument(node):
            bases.update({view.unique(): base(next(node.inputs())) for view in node.outputs()})
    read_later = set(map(base, graph.outputs()))
    for node in reversed(nodes):
        is_used = any(value.uses() for value in node.outputs())
        writes = _alias_mark(node) == "a!" and base(next(node.inputs())) in read_later
        if is_used or writes:
            read_later.update(map(base, node.inputs()))
        else:
            node.destroy()
