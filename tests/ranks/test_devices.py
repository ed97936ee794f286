"""Which device each rank takes, on emulated GPUs."""

import pytest

from tests.running import run_python

pytestmark = [pytest.mark.mpi, pytest.mark.cupy]

START = """
import copy, io, pickle, threading, numpy as np, spec_ref as flow
from spec_ref.core import ranks
from spec_ref_cupy_emulated.interception import install
gpu, backend = install(), flow.load_backend("cupy-emulated")
import cupy
nn, rank = flow.nn, flow.env.get_rank()
everywhere, split = flow.placement.all("cuda"), flow.sbp.split(0)
"""
REPORT = """
answers = ranks.world().gather("answers", answer)
if rank == 0:
    print(*answers, sep="\\n")
"""


def answers(program, ranks=2, gpus=2):
    """What each rank has left in `answer`."""
    env = {"SPEC_REF_EMULATOR_DEVICES": str(gpus)}
    return run_python(START + program + REPORT, env, ranks).splitlines()


@pytest.mark.parametrize(
    ("ranks", "gpus", "due"), [(1, 2, [0]), (2, 2, [0, 1]), (2, 1, [0, 0]), (3, 2, [0, 1, 0])]
)
def test_cuda_without_an_index_is_where_the_ranks_pieces_live(ranks, gpus, due):
    program = """
piece = flow.ones(2, 3, 4, 4).to_global(everywhere, split).to_local()
norm, saved = nn.InstanceNorm2d(3, affine=True), io.BytesIO()
flow.save(norm.state_dict(), saved)
saved.seek(0)
made = [
    piece,
    norm.to("cuda")(piece),
    nn.InstanceNorm2d(3, affine=True).cuda().weight,
    norm.to_empty(device="cuda").weight,
    flow.ones(1).cuda(),
    flow.ones(1, device=flow.device("cuda")),
    flow.load(saved, map_location="cuda")["bias"],
]
assert str(flow.ones(1).cuda(0).device) == str(flow.device("cuda", 0)) == "cuda:0"
assert str(flow.device("cpu")) == "cpu:0"
answer = " ".join({str(tensor.device) for tensor in made})
"""
    assert answers(program, ranks, gpus) == [f"cuda:{index}" for index in due]


def test_a_pickle_from_one_ranks_gpu_opens_on_the_readers():
    program = """
own, shared = flow.ones(2).cuda(), flow.ones(2).to_global(everywhere, split)
theirs = ranks.world().gather("pickles", pickle.dumps((own, shared)))[1 - rank]
own, shared = pickle.loads(theirs)
answer = f"{own.device} {shared.to_local().device} {shared.tolist()} {gpu.contexts}"
named = flow.ones(1).cuda(1 - rank)
assert copy.deepcopy(named).device is named.device
"""
    assert answers(program) == [f"cuda:{r} cuda:{r} {[1.0] * 4} {{{r}}}" for r in range(2)]


def test_another_device_type_follows_the_rank_too():
    program = """
from spec_ref.kernels.host import OracleKernels
class Four(OracleKernels):
    def device_count(self):
        return 4
flow.register_device("four", Four)
flow.register_device("one", OracleKernels)
flow.register_device("absent", lambda: __import__("no_such_driver"))
answer = f"{flow.ones(1).to('four').device} {flow.ones(1).to('one').device}"
assert flow.device("absent").type == flow.placement.all("absent").type == "absent"
"""
    assert answers(program) == ["four:0 one:0", "four:1 one:0"]


def test_the_device_follows_the_rank_on_its_machine_and_naming_it_starts_no_mpi():
    program = """
import sys, spec_ref as flow
from spec_ref.kernels.host import OracleKernels
OracleKernels.device_count = lambda self: 8
flow.register_device("eight", OracleKernels)
print(flow.device("eight"), "mpi4py" in sys.modules)
"""
    second_machine = {"PMI_SIZE": "6", "PMI_RANK": "5", "MPI_LOCALRANKID": "2"}
    assert run_python(program, second_machine).split() == ["eight:2", "False"]


def test_a_rank_makes_no_context_on_the_others_gpu():
    program = """
class OnlyInterface:
    __cuda_array_interface__ = (x := flow.ones(2, 3, 4, 4).cuda()).__cuda_array_interface__

def train():
    x = flow.ones(2, 3, 4, 4).to_global(everywhere, split).requires_grad_()
    nn.Upsample(5, mode="bilinear")(x).sum().backward()
    return x.grad.numpy()

x, done = OnlyInterface.x, []
calls = [
    train,
    x.numpy,
    lambda: x + x,
    lambda: flow.from_dlpack(x),
    lambda: flow.from_dlpack(OnlyInterface()),
    backend.synchronize,
]
# A new thread is on device 0, whatever the others have chosen.
for call in calls:
    thread = threading.Thread(target=lambda: done.append(call()))
    thread.start()
    thread.join()
assert len(done) == len(calls)
cupy.cuda.runtime.getDeviceProperties = lambda i: {"name": b"GPU %d" % i}
answer = f"{gpu.contexts} {flow.load_backend('cupy').device_name}"
"""
    assert answers(program) == ["{0} GPU 0", "{1} GPU 1"]


def test_a_device_that_a_ranks_program_chose_stays_current():
    program = """
cupy.cuda.Device(1 - rank).use()
(flow.ones(2).cuda() * 2).numpy()
flow.cuda.synchronize()
answer = cupy.cuda.runtime.getDevice()
"""
    assert answers(program) == ["1", "0"]


def test_a_single_process_keeps_its_current_device_and_its_pickles_theirs():
    program = """
second = pickle.loads(pickle.dumps(flow.ones(2).cuda(1) * 2))
answer = f"{second.device} {cupy.cuda.runtime.getDevice()}"
cupy.cuda.Device(1).use()
answer += f" {flow.ones(2).cuda().device} {cupy.cuda.runtime.getDevice()}"
"""
    assert answers(program, ranks=1) == ["cuda:1 0 cuda:0 1"]
