"""Small files that would take a load's stack, time or memory."""

import io
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

import spec_ref as flow
from conformance.clauses.checkpoints import (
    document,
    instance,
    mapping,
    plain,
    stored_at,
    write_values,
)
from tests.reference.writing import run_python

# A place in the memo that `plain` leaves alone for a flat value.
KEEP, KEPT = pickle.BINPUT + b"\5", pickle.BINGET + b"\5"
PAIRED = pickle.DUP + pickle.TUPLE2


def load(data, **options):
    return flow.load(io.BytesIO(document(data)), **options)


def as_key(key):
    return pickle.EMPTY_DICT + key + pickle.NONE + pickle.SETITEM


def listed(items):
    return pickle.MARK + items + pickle.LIST


def nested(wrap, depth):
    value = flow.ones(1)
    for _ in range(depth):
        value = wrap(value)
    return value


def test_a_key_nested_300_000_deep_is_refused(tmp_path):
    key = pickle.NONE + pickle.TUPLE1 * 300_000
    (tmp_path / "saved").write_bytes(document(as_key(key)))
    result = run_python("flow.load(sys.argv[1])", tmp_path / "saved")
    assert "ValueError: cannot load" in result.stderr
    assert "the nesting of a checkpoint" in result.stderr


DEEP = {
    "tuples": pickle.NONE + pickle.TUPLE1 * 1001,
    "marks": pickle.MARK * 300_000,
    "lists": pickle.EMPTY_LIST * 1001 + pickle.APPEND * 1000,
    "dicts": (pickle.EMPTY_DICT + pickle.NONE) * 1001 + pickle.NONE + pickle.SETITEM * 1001,
    "frozensets": pickle.MARK * 1001 + pickle.FROZENSET * 1001,
    "by the memo": pickle.NONE + (KEEP + pickle.POP + listed(KEPT)) * 1001,
    "side by side": listed(pickle.NONE + (KEEP + listed(KEPT)) * 10_001),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_nesting_is_refused(name):
    with pytest.raises(ValueError, match=r"the nesting of a checkpoint.* past the limit"):
        load(DEEP[name])


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (x,), lambda x: {0: x}])
def test_save_and_load_agree_on_the_deepest_nesting(tmp_path, wrap):
    flow.save(nested(wrap, 1000), tmp_path / "saved")
    with pytest.raises(ValueError, match="nesting of a checkpoint is past the limit of 1,000"):
        flow.save(nested(wrap, 1001), tmp_path / "saved")
    value = flow.load(tmp_path / "saved", map_location="cpu")
    for _ in range(1000):
        value = value[0]
    assert value.tolist() == [1]


def test_save_and_load_agree_on_the_longest_chain(tmp_path):
    history = [[]]
    while len(history) < 9_999:
        history.append([history[-1]])
    flow.save(history, tmp_path / "saved")
    with pytest.raises(ValueError, match="through shared containers is past the limit of 10,000"):
        flow.save([*history, [history[-1]]], tmp_path / "saved")
    back = flow.load(tmp_path / "saved")
    assert back[-1][0] is back[-2]


# 26 levels pass the limit, and are few enough that a loader without one fails rather than hangs.
COSTLY_KEYS = {
    "pairs of pairs": as_key(pickle.NONE + PAIRED * 26),
    "in a set": pickle.MARK + pickle.NONE + PAIRED * 26 + pickle.FROZENSET,
    "one key in many dicts": listed(pickle.NONE + PAIRED * 20 + KEEP + as_key(KEPT) * 30),
    "one long number": as_key(plain(2**2**20) + PAIRED * 15),
    "one hash": plain({}) + b"".join(plain(n * (2**61 - 1)) + b"Ns" for n in range(10_100)),
}


@pytest.mark.parametrize("name", COSTLY_KEYS)
def test_keys_that_are_slow_to_hash_are_refused(name):
    with pytest.raises(ValueError, match="work of hashing"):
        load(COSTLY_KEYS[name])


def test_a_key_that_load_would_refuse_is_not_saved():
    key = (0,) * 10_000
    with pytest.raises(ValueError, match="work of hashing"):
        flow.save({(key,) * 5_002: 1}, io.BytesIO())


@pytest.mark.parametrize("kind", [list, tuple])
def test_shared_containers_are_walked_once(tmp_path, kind):
    flow.save(nested(lambda x: kind([x, x]), 16), tmp_path / "saved", global_dst_rank=0)
    assert (tmp_path / "saved").stat().st_size < 1000
    first, second = flow.load(tmp_path / "saved", map_location="cpu")
    assert first is second


def test_a_tuple_that_holds_itself_is_built_once():
    lists = [[] for _ in range(100)]
    whole = tuple(lists)
    for inner in lists:
        inner.append(whole)
    content = pickle.dumps({"protocol_version": 1, "data": whole})
    back = flow.load(io.BytesIO(content), map_location="cpu")
    assert [inner[0] is back for inner in back] == [True] * 100


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (mapping(protocol_version=pickle.NONE + PAIRED * 16, data=pickle.NONE), "<tuple>; only 1"),
        (
            document(instance("oneflow", "Tensor", mapping(path=pickle.NONE + PAIRED * 16)))[:-1],
            "path must be text, got <tuple>",
        ),
        (document(stored_at("x" * 100_000))[:-1], "one plain name"),
    ],
    ids=["version", "path", "long path"],
)
def test_a_message_does_not_print_what_the_file_holds(tmp_path, content, says):
    (tmp_path / "pickled_data").write_bytes(content + pickle.STOP)
    with pytest.raises(ValueError, match=says) as caught:
        flow.load(tmp_path)
    assert len(str(caught.value).replace(str(tmp_path), "")) < 200


def array_of(data, shape):
    dtype = b"cnumpy\ndtype\n" + plain(("u1",)) + b"R" + plain((3, "|")) + pickle.BUILD
    arguments = pickle.MARK + data + dtype + plain(shape) + plain("C") + pickle.TUPLE
    return b"cnumpy.core.numeric\n_frombuffer\n" + arguments + pickle.REDUCE


UINT8 = instance("oneflow._oneflow_internal", "dtype", plain(7))
MEBIBYTE = plain(bytes(2**20))
COPIED = {
    "bytes": MEBIBYTE + KEEP + array_of(KEPT, (2**20,)) * 70,
    "array": array_of(MEBIBYTE, (2**20,))
    + KEEP
    + instance("oneflow", "Tensor", mapping(data=KEPT, dtype=UINT8)) * 70,
    "subfolder": stored_at("tensor_0") * 70,
}


@pytest.mark.parametrize("name", COPIED)
def test_many_copies_of_one_set_of_values_are_refused(tmp_path, name):
    write_values(tmp_path / "tensor_0", np.zeros(2**20, np.uint8))
    (tmp_path / "pickled_data").write_bytes(document(listed(COPIED[name])))
    with pytest.raises(ValueError, match="the size of the copies"):
        flow.load(tmp_path)


@pytest.mark.parametrize(
    "data",
    [
        pickle.BINBYTES + struct.pack("<I", 2**30),
        pickle.BINUNICODE8 + struct.pack("<Q", 2**30),
        pickle.BYTEARRAY8 + struct.pack("<Q", 2**63 - 1),
        pickle.LONG4 + struct.pack("<i", 2**30),
        pickle.NONE + pickle.PUT + b"%d\n" % 2**30,
        array_of(plain(b"1"), (2**30,)),
    ],
    ids=["bytes", "text", "bytearray", "number", "memo", "shape"],
)
def test_a_declared_size_takes_no_memory(tmp_path, data):
    (tmp_path / "saved").write_bytes(document(data))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="cannot load"):
            flow.load(tmp_path / "saved")
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()
