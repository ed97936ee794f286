"""What is saved comes back as it was, through any stream, or else is refused."""

import collections
import io
import os
import pickle
import pickletools

import numpy as np
import pytest

import spec_ref as flow
from tests.reference.writing import room_for


def round_trip(value):
    stream = io.BytesIO()
    flow.save(value, stream)
    return flow.load(io.BytesIO(stream.getvalue()))


def subclass_of(base, *arguments, members=(), **attributes):
    value = type("Mine", (base,), dict(members))(*arguments)
    for name, attribute in attributes.items():
        setattr(value, name, attribute)
    return value


BY_IDENTITY = {"__hash__": object.__hash__, "__eq__": object.__eq__}
REFUSED = {
    "masked array": (np.ma.array([1, 2], mask=[0, 1]), "mask of this MaskedArray"),
    "masked constant": (np.ma.masked, "mask of this MaskedConstant"),
    "matrix": (np.ones((2, 2)).view(np.matrix), "class of this matrix"),
    "array subclass": (subclass_of(np.ndarray, 0), "class of this Mine"),
    "dtype metadata": (np.ones(1, np.dtype("i4", metadata={"unit": "m"})), "metadata"),
    "dtype fields": (np.ones(1, ("i4", [("low", "i2"), ("high", "i2")])), "fields"),
    "view of floats": (np.ones(3).data, "memoryview.*'d'"),
    "view of signed bytes": (memoryview(b"\xff").cast("b"), "memoryview.*'b'"),
    "view of rows": (memoryview(bytes(4)).cast("B", (2, 2)), r"memoryview.*\(2, 2\)"),
    "strided view": (memoryview(bytes(4))[::2], r"memoryview.*strides \(2,\)"),
    "slot": (subclass_of(list, members={"__slots__": ["unit"]}, unit="m"), "'unit' of this Mine"),
    **{
        f"attribute of {base.__name__}": (subclass_of(base, unit="m"), "'unit' of this Mine")
        for base in (list, tuple, dict, collections.OrderedDict, bytes)
    },
    **{
        f"{base.__name__} in a key": (
            {(1, subclass_of(base, members=BY_IDENTITY)): 1},
            "key holds a Mine",
        )
        for base in (list, tuple, dict, bytes)
    },
}


@pytest.mark.parametrize(
    "options",
    [{}, {"save_as_external_data": True}, {"global_dst_rank": 0}],
    ids=["file", "folder", "global"],
)
@pytest.mark.parametrize("name", REFUSED)
def test_what_would_change_is_refused_by_name(tmp_path, name, options):
    value, says = REFUSED[name]
    flow.save("old", tmp_path / "saved", **options)
    with pytest.raises(TypeError, match=says):
        flow.save([flow.ones(1), value], tmp_path / "saved", **options)
    assert flow.load(tmp_path / "saved") == "old"


def test_a_subclass_that_loses_no_value_comes_back_as_its_base(tmp_path):
    values = [
        {flow.Size([2, 3]): 1, np.int8(1): 2, np.bytes_(b"key"): 3},
        collections.namedtuple("Pair", "a b")(1, 2),
        collections.defaultdict(list, a=[1]),
        collections.Counter("aab"),
        subclass_of(dict, {"rate": 1}, rate=1),
        memoryview(b"bytes"),
    ]
    assert round_trip(values) == values
    mapped = np.memmap(tmp_path / "values", "f4", "w+", shape=2)
    assert round_trip(mapped).tolist() == [0, 0]


@pytest.mark.parametrize("code", [*"?bBhHiIlLqQefdg", ">i4", ">f8"])
def test_each_real_dtype_comes_back(code):
    values = np.arange(6).astype(code).reshape(2, 3)
    for value in (values, values.T, values[:, ::2], values[:0], values[1, 1], values[1, 1, ...]):
        back = round_trip(value)
        assert (back.shape, back.tolist()) == (value.shape, value.tolist())
        assert back.dtype == value.dtype.newbyteorder("=")


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize("optimized", [False, True])
def test_what_pythons_pickler_writes_is_read(protocol, optimized):
    loop = ([],)
    loop[0].append(loop)
    state = collections.OrderedDict(a=(1,), b=(1, 2, 3, 4), c=[2**70, -1.5, "é", b"", None, True])
    state._metadata = {"": {"version": 1}}
    plain = [state, list(range(1500)), *([{1}, frozenset([(2,)])] if protocol > 3 else [])]
    data = plain, loop, np.arange(6.0).reshape(2, 3).T
    content = pickle.dumps({"protocol_version": 1, "data": data}, protocol)
    back = flow.load(io.BytesIO(pickletools.optimize(content) if optimized else content))
    assert (back[0], back[0][0]._metadata) == (plain, state._metadata)
    assert back[1][0][0][0] is back[1][0]
    assert back[2].tolist() == data[2].tolist()


class Trickle(io.RawIOBase):
    """Moves a few bytes at a time, as an unbuffered file or socket may."""

    def __init__(self, content=b"", most=7):
        self.inner, self.most = io.BytesIO(content), most
        self.seek, self.seekable = self.inner.seek, self.inner.seekable

    def write(self, data):
        return self.inner.write(data[: self.most])

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[: self.most])


def test_short_writes_are_completed():
    stream = Trickle()
    flow.save(flow.ones(50), stream)
    assert flow.load(io.BytesIO(stream.inner.getvalue())).tolist() == [1] * 50


def test_short_reads_are_completed_and_stop_at_the_checkpoints_end():
    whole = io.BytesIO()
    flow.save(flow.ones(50), whole)
    flow.save("second", whole)
    stream = Trickle(whole.getvalue())
    assert (flow.load(stream).tolist(), flow.load(stream)) == ([1] * 50, "second")


def test_a_stream_that_takes_nothing_is_an_error():
    with pytest.raises(OSError, match="did not take"):
        flow.save([1], Trickle(most=0))


def test_a_non_blocking_pipe_that_fills_or_runs_dry_is_an_error():
    out_of, into = os.pipe2(os.O_NONBLOCK)
    with open(out_of, "rb", buffering=0) as source, open(into, "wb", buffering=0) as sink:
        with pytest.raises(BlockingIOError, match="is full"):
            flow.save(bytes(2**22), sink)
        with pytest.raises(BlockingIOError, match="no data yet"):
            flow.load(source)


def test_an_unbuffered_file_on_a_full_disk_is_an_error(tmp_path):
    with (
        open(tmp_path / "saved", "wb", buffering=0) as file,
        pytest.raises(OSError, match=r"File too large: .*saved"),
        room_for(100),
    ):
        flow.save(flow.ones(50), file)
