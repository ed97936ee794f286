"""Users' programs under mpiexec."""

import pytest

from tests.running import python, run_python

pytestmark = pytest.mark.mpi

START = """
import os, sys, itertools, numpy as np, spec_ref as flow
from spec_ref.sbp import split, broadcast, partial_sum
rank, everywhere = flow.env.get_rank(), flow.placement.all("cpu")
"""
COUNTING_BYTES = f"""{START}
import pickle
from spec_ref.core import ranks
nn, sent, deliver = flow.nn, [], ranks.world()._deliver
ranks.world()._deliver = lambda *call: sent.append(len(pickle.dumps(call))) or deliver(*call)

def rows(*shape, dtype=flow.float32):
    return flow.ones(*shape, dtype=dtype).to_global(everywhere, split(0))
"""
COLLECTIVE = "\nflow.ones(2).to_global(everywhere, split(0)).numpy()"


@pytest.mark.parametrize(
    ("on_rank_1", "says"),
    [
        ("raise KeyError('mine')", "rank 1 has exited"),
        ("sys.exit(0)", "rank 1 has exited"),
        ("os.abort()", ""),
        ("flow.ones(2).to_global(everywhere, broadcast)", "every rank must make the same calls"),
    ],
)
def test_a_rank_that_parts_ways_ends_the_job(on_rank_1, says):
    program = f"{START}if rank == 1: {on_rank_1}{COLLECTIVE}"
    status, _, errors = python("-c", program, ranks=3, seconds=60)
    assert status != 0
    assert says in errors


def test_a_rank_that_fails_before_its_first_global_call_ends_the_job():
    program = """
import os, spec_ref as flow
assert os.environ["PMI_RANK"] == "0", "no input on this machine"
flow.ones(2).to_global(flow.placement.all("cpu"), flow.sbp.broadcast)
"""
    status, _, errors = python("-c", program, ranks=2, seconds=60)
    assert status != 0
    assert "no input on this machine" in errors


def test_a_batch_split_layer_sends_no_batch():
    said = run_python(
        COUNTING_BYTES
        + """
def shared(thing):
    return thing.to_global(everywhere, broadcast)

x, one = rows(4, 3, 128, 128).requires_grad_(), shared(flow.ones(1))
y = shared(nn.InstanceNorm2d(3, affine=True, track_running_stats=True))(x)
y = nn.Upsample(scale_factor=2, mode="bilinear")(y)
shared(nn.MovingAverageMinMaxObserver())(y, shared(flow.tensor([0])))
nn.MinMaxObserver()(y)
nn.FakeQuantization()(y, one, one).sum().backward()
nn.CropMirrorNormalize()(rows(4, 128, 128, 3, dtype=flow.uint8), rows(4, dtype=flow.int8))
small = max(sent)
x.grad.numpy()
if rank == 0:
    print(small, max(sent))
""",
        ranks=2,
    )
    without_gathering, with_gathering = map(int, said.split())
    assert without_gathering < 2000 < 4 * 3 * 128 * 128 * 4 < with_gathering


def test_the_families_send_no_batch_either():
    said = run_python(
        COUNTING_BYTES
        + """
net = nn.Sequential(
    nn.QatConv2d(2, 4, 3), nn.SyncBatchNorm(4), nn.BatchNorm2d(4), nn.PixelShuffle(2),
    nn.MaxPool2d(2), nn.GroupNorm(1, 1), nn.Dropout(), nn.Flatten(2), nn.GLU(), nn.LayerNorm(2),
    nn.utils.weight_norm(nn.Linear(2, 3)), nn.GRU(3, 2, batch_first=True),
).to_global(everywhere, broadcast)
y = net(rows(4096, 2, 4, 4).requires_grad_())[0]
scores = nn.CombinedMarginLoss(m2=0.5)(y.flatten(1), classes := rows(4096, dtype=flow.int64))
nn.CrossEntropyLoss()(scores, classes).backward()
small = max(sent)
scores.numpy()
if rank == 0:
    print(small, max(sent), all(p.grad is not None for p in net.parameters()))
""",
        ranks=2,
    )
    without_gathering, with_gathering, has_gradients = said.split()
    assert int(without_gathering) < 2000 < 4096 * 2 * 4 < int(with_gathering)
    assert has_gradients == "True"


def test_data_parallel_refuses_modules_that_differ_on_every_rank():
    said = run_python(
        START
        + """
try:
    flow.nn.parallel.DistributedDataParallel(flow.nn.Linear(2, 3 + rank, bias=False))
except RuntimeError as error:
    sys.stdout.write(f"{error}\\n")
""",
        ranks=2,
    )
    assert said.count("the modules of ranks 0 and 1 differ in [('weight', (3, 2)") == 2


@pytest.mark.slow
def test_every_conversion_on_a_grid_of_ranks_keeps_value_and_gradient():
    said = run_python(
        START
        + """
grid = flow.placement("cpu", [[0, 1], [2, 3]])
whole = np.arange(35, dtype="float32").reshape(5, 7)
layouts = list(itertools.product([split(0), split(1), broadcast, partial_sum], repeat=2))
for old, new in itertools.product(layouts, repeat=2):
    leaf = flow.tensor(whole, placement=grid, sbp=old, requires_grad=True)
    moved = leaf.to_global(sbp=new)
    assert np.array_equal(moved.to_local().to_global(grid, new).numpy(), whole), (old, new)
    (moved * moved).sum().backward()
    assert np.array_equal(leaf.grad.numpy(), 2 * whole), (old, new)
if rank == 0:
    print(len(layouts) ** 2)
""",
        ranks=4,
    )
    assert said.split() == ["256"]
