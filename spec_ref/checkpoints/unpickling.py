"""Reading the pickle without running anything that it names.

The nodes of its graph are checked and turned into containers, arrays and tensors, so not even
NumPy's own unpickling sees the file.
"""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, BinaryIO, cast

import numpy as np

from spec_ref.checkpoints import format
from spec_ref.checkpoints.keys import KeyBudget
from spec_ref.checkpoints.parsing import Graph, Node, brief
from spec_ref.checkpoints.trees import Steps, collect, walk
from spec_ref.core.creation import tensor
from spec_ref.core.tensor import Tensor
from spec_ref.limits import Limit
from spec_ref.nn.parameter import Parameter

# No saver stores one set of values for two arrays. Tied tensors are one object, and are not copies.
COPIES = Limit("the size of the copies that a checkpoint asks of its own values", 2**26, "bytes")
PLAIN = (type(None), bool, int, float, str, bytes, bytearray)


def read(file: BinaryIO, values_at: Callable[[str], np.ndarray]) -> Any:
    """What was saved. `values_at` gives the array of a tensor that is stored beside the pickle."""
    graph = Graph(file)
    try:
        document = _Builder(graph, values_at).built()
    except (ValueError, OSError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"its pickle is damaged: {type(error).__name__}: {error}") from None
    if not isinstance(document, dict) or not document.keys() >= {"protocol_version", "data"}:
        raise ValueError("it is a pickle, but not one that flow.save wrote")
    version = document["protocol_version"]
    if not isinstance(version, int) or version != format.PROTOCOL_VERSION:
        raise ValueError(
            f"it has protocol_version {brief(version)}; only {format.PROTOCOL_VERSION} is known"
        )
    return document["data"]


class _Builder:
    def __init__(self, graph: Graph, values_at: Callable[[str], np.ndarray]) -> None:
        self._graph, self._values_at = graph, values_at
        # So that tied tensors stay one object.
        self._done: dict[Node, Any] = {}
        self._begun: dict[Node, list[Any]] = {}
        self._keys = KeyBudget()
        self._by_path: dict[str, Tensor] = {}
        self._used_ids: set[int] = set()
        self._copied_bytes = 0

    def built(self) -> Any:
        root = self._graph.root
        return walk(root, self._container) if _is_container(root) else None

    def _container(self, node: Node) -> Steps:
        if node in self._done:
            return self._done[node]
        # A list or a dict may hold itself, so it exists before its items.
        if node.kind is list:
            yield from collect(self._done.setdefault(node, []), node.items, self._value)
        elif node.kind in (dict, OrderedDict):
            result = self._done[node] = {} if node.kind is dict else OrderedDict()
            items = yield from collect([], node.items, self._value)
            if len(items) % 2:
                raise ValueError("it holds a key without a value")
            self._keys.admit(items[::2])
            result.update(zip(items[::2], items[1::2], strict=True))
            if "_metadata" in (fields := self._graph.fields(node)):
                vars(result)["_metadata"] = yield from self._value(fields["_metadata"])
        else:
            items = yield from collect(self._begun.setdefault(node, []), node.items, self._value)
            if node not in self._done:
                if node.kind is not tuple:
                    self._keys.admit(items)
                self._done[node] = cast(type, node.kind)(items)
        return self._done[node]

    def _value(self, value: Any) -> Steps:
        if type(value) in PLAIN:
            return value
        if _is_container(value):
            return (yield value)
        if not isinstance(value, Node):
            raise ValueError("it holds a class or a function where data is due")
        return self._object(value, value.kind)

    def _object(self, node: Any, *kinds: object) -> Any:
        """Each part is asked for by kind, so these calls cannot nest without end."""
        if not isinstance(node, Node) or node.kind not in kinds:
            raise ValueError(f"it holds {brief(node)} where <{kinds[0]}> is due")
        if node not in self._done:
            self._done[node] = self._from_call(node)
        return self._done[node]

    def _from_call(self, node: Node) -> Any:
        state = node.state
        if isinstance(state, Node) and state.kind is tuple:
            state = state.items
        match node.kind, node.items, state:
            case "tensor", (), Node():
                return self._tensor(self._graph.fields(node))
            case "parameter", (), Node():
                return Parameter(self._tensor(self._graph.fields(node)))
            case "dtype", (), int(code) if abs(code) < 2**31:
                return format.element_type(code).dtype
            case "numpy dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as order, *_):
                if not re.fullmatch(r"[biuf]\d\d?", code):
                    raise ValueError(
                        f"it holds an array of {brief(code)}, which is not of real numbers"
                    )
                return np.dtype(order + code)
            case "array", _, (1, Node(items=shape), dtype, is_fortran, data):
                return self._array(data, dtype, shape, "F" if is_fortran else "C")
            case "array in a buffer", (data, dtype, Node(items=shape), "C" | "F" as order), None:
                return self._array(data, dtype, shape, order)
            case "scalar", (dtype, data), None:
                return self._array(data, dtype, [], "C")[()]
        raise ValueError(f"it holds a malformed {node.kind}")

    def _array(self, data: Any, described: Any, shape: list[Any], order: Any) -> np.ndarray:
        dtype = self._object(described, "numpy dtype")
        if type(data) not in (bytes, bytearray) or any(type(n) is not int for n in shape):
            raise ValueError("it holds a malformed array")
        self._use(data, len(data))
        return (
            np.frombuffer(data, dtype).reshape(shape, order=order).astype(dtype.newbyteorder("="))
        )

    def _tensor(self, fields: dict[str, Any]) -> Tensor:
        if "path" in fields:
            return self._stored_beside(fields["path"])
        values = self._object(fields["data"], "array", "array in a buffer", "scalar")
        dtype = self._object(fields["dtype"], "dtype")
        self._use(fields["data"], values.size * dtype.numpy.itemsize)
        return tensor(values, dtype)

    def _stored_beside(self, path: Any) -> Tensor:
        if not isinstance(path, str):
            raise ValueError(f"a tensor's path must be text, got {brief(path)}")
        if path in self._by_path:
            values = self._by_path[path].numpy()
            self._copy(values.nbytes)
            return tensor(values)
        self._by_path[path] = tensor(self._values_at(path))
        return self._by_path[path]

    def _use(self, source: object, size: int) -> None:
        """The graph keeps `source` alive."""
        if id(source) in self._used_ids:
            self._copy(size)
        self._used_ids.add(id(source))

    def _copy(self, size: int) -> None:
        self._copied_bytes += size
        if self._copied_bytes > COPIES.most:
            raise COPIES.error()


def _is_container(value: object) -> bool:
    return isinstance(value, Node) and isinstance(value.kind, type)
