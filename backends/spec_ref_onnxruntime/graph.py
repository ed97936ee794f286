"""Writing a small ONNX graph as Python expressions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

# Providers lag behind ONNX, so this is not the latest.
OPSET, IR_VERSION = 19, 9
COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual"}


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    constant: bytes | None
    """The values of an initializer. An input has none."""


class Node(NamedTuple):
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[tuple[str, Any], ...]


class Model(NamedTuple):
    """All that a session depends on, in a form that can be a cache's key."""

    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[tuple[str, np.dtype], ...]

    def proto(self) -> Any:
        def declared(name: str, dtype: np.dtype, shape: Any = None) -> Any:
            return helper.make_tensor_value_info(name, _element_type(dtype), shape)

        graph = helper.make_graph(
            [helper.make_node(*node[:3], **dict(node.attributes)) for node in self.nodes],
            "kernel",
            inputs=[declared(*tensor[:3]) for tensor in self.tensors if tensor.constant is None],
            outputs=[declared(*output) for output in self.outputs],
            initializer=[
                numpy_helper.from_array(np.frombuffer(constant, dtype).reshape(shape), name)
                for name, dtype, shape, constant in self.tensors
                if constant is not None
            ],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Shapes are fixed and parameters are initializers, as the providers of NPUs require."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.nodes: list[Node] = []
        self.feeds: dict[str, np.ndarray] = {}

    def input(self, array: np.ndarray) -> Value:
        value = self._tensor(array, None)
        self.feeds[value.name] = array
        return value

    def constant(self, values: Any, dtype: Any = None) -> Value:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype)
        return self._tensor(array, array.tobytes())

    def _tensor(self, array: np.ndarray, constant: bytes | None) -> Value:
        name = f"tensor{len(self.tensors)}"
        self.tensors.append(Tensor(name, array.dtype, array.shape, constant))
        return Value(self, name, array.dtype)

    def model(self, outputs: tuple[Value, ...]) -> Model:
        named = tuple((output.name, output.dtype) for output in outputs)
        return Model(tuple(self.tensors), tuple(self.nodes), named)


class Value:
    """An edge of a graph. Arithmetic on it adds a node."""

    def __init__(self, graph: Graph, name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def cast(self, dtype: Any) -> Value:
        if self.dtype == dtype:
            return self
        return op("Cast", self, dtype=dtype, to=_element_type(dtype))

    def widened(self) -> Value:
        """Arithmetic on float16 is due in float32."""
        return self.cast(np.promote_types(self.dtype, np.float32))

    def __add__(self, other: Value | float) -> Value:
        return op("Add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return op("Sub", self, other)

    def __mul__(self, other: Value | float) -> Value:
        return op("Mul", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return op("Div", self, other)


def op(op_type: str, *operands: Any, dtype: Any = None, **attributes: Any) -> Value:
    """Add a node.

    Args:
        operands: values; None for an absent one; a list for int64 constants, such as axes; an array
            for a constant; a number for a constant in the dtype of the first value.
        dtype: the result's, if that is neither the first value's nor that of a comparison.
    """
    return multiple(op_type, 1, *operands, dtype=dtype, **attributes)[0]


def multiple(
    op_type: str, count: int, *operands: Any, dtype: Any = None, **attributes: Any
) -> list[Value]:
    """As `op`, for an operator with `count` outputs."""
    # The condition of a Where says nothing of its result.
    first = next(v for v in operands[op_type == "Where" :] if isinstance(v, Value))
    graph = first.graph

    def name_of(operand: Any) -> str:
        if operand is None or isinstance(operand, Value):
            return "" if operand is None else operand.name
        own = np.int64 if isinstance(operand, list) else first.dtype
        return graph.constant(operand, None if isinstance(operand, np.ndarray) else own).name

    outputs = tuple(f"{op_type}{len(graph.nodes)}_{place}" for place in range(count))
    inputs = tuple(map(name_of, operands))
    graph.nodes.append(Node(op_type, inputs, outputs, tuple(attributes.items())))
    if dtype is None:
        dtype = bool if op_type in COMPARISONS else first.dtype
    return [Value(graph, name, dtype) for name in outputs]


def truncated(x: Value) -> Value:
    """ONNX has no operator that rounds towards zero."""
    return op("Sign", x) * op("Floor", op("Abs", x))
