"""From a pickle's opcodes to a graph of inert nodes.

Python's unpickler hashes keys as it goes, before any limit could be checked, and a deep key crashes
it. Here nothing is hashed, imported or called, and time and memory follow the file's length.
"""

from __future__ import annotations

import pickletools
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from spec_ref.checkpoints import format
from spec_ref.checkpoints.streams import Reader
from spec_ref.checkpoints.trees import SHARED_NESTING

KINDS: dict[tuple[str, str], type | str] = {
    ("collections", "OrderedDict"): OrderedDict,
    format.TENSOR: "tensor",
    format.PARAMETER: "parameter",
    format.DTYPE: "dtype",
    ("numpy", "dtype"): "numpy dtype",
    ("numpy", "ndarray"): "array class",
    **{
        (f"numpy.{core}.{module}", name): kind
        for core in ("core", "_core")
        for module, name, kind in [
            ("multiarray", "_reconstruct", "array"),
            ("multiarray", "scalar", "scalar"),
            ("numeric", "_frombuffer", "array in a buffer"),
        ]
    },
}
LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BYTEARRAY8", "NONE"),
}
EMPTY = {"EMPTY_TUPLE": tuple, "EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
FROM_MARK = {"TUPLE": tuple, "LIST": list, "DICT": dict, "FROZENSET": frozenset}
FIELDS = ("path", "data", "dtype", "_metadata")
UNREADABLE = "it is cut short, damaged, or in another format such as PyTorch's"


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """A container or a call. Numbers, text, bytes and None stand for themselves."""

    kind: type | str
    """The type of a container, or one of the names in `KINDS`."""
    items: list[Any]
    """Of a dict, its keys and values in turn. Of a call, its arguments."""
    state: Any = None
    height: int = 1
    """Counted only through tuples and frozensets, which cannot change."""


@dataclass(slots=True)
class _Global:
    kind: type | str


class Graph:
    """Of the next pickle in a file. A ValueError says what is wrong with that."""

    def __init__(self, file: BinaryIO) -> None:
        self.tensors: list[Node] = []
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._fields: dict[Node, dict[str, Any]] = {}
        try:
            for count, (opcode, argument) in enumerate(_opcodes(file)):
                if opcode in LITERALS:
                    self._stack.append(argument)
                else:
                    self._step(opcode, argument, count)
            self.root = self._stack.pop()
        except LookupError:
            raise ValueError(f"{UNREADABLE}: an opcode lacks its operand") from None

    def fields(self, node: Node) -> dict[str, Any]:
        """Those of `FIELDS` that the node's state has, where that is a dict."""
        state = node.state
        if not isinstance(state, Node) or state.kind is not dict:
            return {}
        # Any number of nodes may share one large state.
        if state not in self._fields:
            pairs = zip(state.items[::2], state.items[1::2], strict=True)
            self._fields[state] = {name: value for name, value in pairs if name in FIELDS}
        return self._fields[state]

    def _step(self, opcode: str, argument: Any, count: int) -> None:
        match opcode:
            case "PUT" | "BINPUT" | "LONG_BINPUT" if 0 <= argument <= count:
                self._memo[argument] = self._stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self._stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                self._stack.append(self._memo[argument])
            case "MARK":
                if len(self._below_marks) > SHARED_NESTING.most:
                    raise SHARED_NESTING.error()
                self._below_marks.append(self._stack)
                self._stack = []
            case "NEWTRUE" | "NEWFALSE":
                self._stack.append(opcode == "NEWTRUE")
            case _ if opcode in EMPTY:
                self._push(EMPTY[opcode], [])
            case _ if opcode in FROM_MARK:
                self._push(FROM_MARK[opcode], self._pop_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(tuple, self._pop(int(opcode[-1])))
            case "APPEND" | "APPENDS":
                self._extend(self._pop(1) if opcode == "APPEND" else self._pop_mark(), list)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_mark()
                self._extend(items, dict, OrderedDict)
            case "ADDITEMS":
                self._extend(self._pop_mark(), set)
            case "GLOBAL":
                self._stack.append(_global(*argument.partition(" ")[::2]))
            case "STACK_GLOBAL":
                self._stack.append(_global(*self._pop(2)))
            case "REDUCE" | "NEWOBJ":
                self._call(*self._pop(2))
            case "BUILD":
                state = self._stack.pop()
                self._top(*KINDS.values()).state = state
            case "DUP":
                self._stack.append(self._stack[-1])
            case "POP" if self._stack:
                self._stack.pop()
            case "POP" | "POP_MARK":
                self._pop_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"{UNREADABLE}: it has an unusual {opcode}")

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._below_marks.pop()
        return items

    def _top(self, *kinds: type | str) -> Node:
        node = self._stack[-1]
        if not isinstance(node, Node) or node.kind not in kinds:
            raise ValueError(f"{UNREADABLE}: an opcode has the wrong operand")
        return node

    def _push(self, kind: type, items: list[Any]) -> None:
        node = Node(kind, items)
        if kind in (tuple, frozenset):
            # The walk would find this too, but only once the whole file is in memory.
            node.height += max((item.height for item in items if type(item) is Node), default=0)
            if node.height > SHARED_NESTING.most:
                raise SHARED_NESTING.error()
        self._stack.append(node)

    def _extend(self, items: list[Any], *kinds: type) -> None:
        self._top(*kinds).items.extend(items)

    def _call(self, function: Any, arguments: Any) -> None:
        match function, arguments:
            case _Global(str(kind)), Node(container, items) if container is tuple:
                self._stack.append(Node(kind, items))
                if kind in ("tensor", "parameter"):
                    self.tensors.append(self._stack[-1])
            case _Global(), Node(container, []) if container is tuple:
                self._push(OrderedDict, [])
            case _:
                raise ValueError(f"{UNREADABLE}: it has a malformed call")


def brief(value: object) -> str:
    """For a message. The repr of a container that shares its parts may never end."""
    if isinstance(value, (str, bytes)):
        return repr(value[:80]) + ("..." if len(value) > 80 else "")
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**64):
        return repr(value)
    kind = value.kind if isinstance(value, Node) else type(value)
    return f"<{kind if isinstance(kind, str) else kind.__name__}>"


def _opcodes(file: BinaryIO) -> Iterator[tuple[str, Any]]:
    try:
        for opcode, argument, _ in pickletools.genops(cast(BinaryIO, Reader(file))):
            yield opcode.name, argument
    except ValueError as error:
        raise ValueError(f"{UNREADABLE}: {str(error)[:200]}") from None


def _global(module: object, name: object) -> _Global:
    if not isinstance(module, str) or not isinstance(name, str):
        raise ValueError(f"{UNREADABLE}: it has a name that is not text")
    if (module, name) not in KINDS:
        raise ValueError(
            f"it names {module[:200]}.{name[:200]}, and loading that could run code. Only tensors "
            "and plain data are loaded; of a module, save the state_dict()"
        )
    return _Global(KINDS[module, name])
