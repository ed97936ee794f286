"""What holds for every declared operator, and for the way in which they are all applied."""

import math

import numpy as np
import pytest

import spec_ref as flow
from conformance.corpus.programs import case_for
from conformance.harness import forms
from conformance.harness.kit import Kit
from conformance.harness.runs import construct
from conformance.model.spaces import Noise
from conformance.operators import SUBJECTS
from conformance.sweeps import points
from spec_ref import nn
from spec_ref.kernels.host import HostMemory
from spec_ref.kernels.operators import OPERATORS
from tests.running import python

STEP = 1e-6
DIFFERENTIABLE = [
    pytest.param(layer, variant, id=f"{name}-{variant}")
    for name, layer in SUBJECTS.items()
    if layer.space
    and layer.has_gradient
    and not (layer.operator and layer.operator.passes_gradient)
    and not name.startswith("Qat")
    for variant in layer.space.variants
]


@pytest.mark.parametrize(("layer", "variant"), DIFFERENTIABLE)
def test_the_gradient_is_the_derivative_of_the_formula(layer, variant, tmp_path):
    """By central differences along a random direction. Random values lie away from kinks."""
    program = {"class": layer.class_name, "dtype": "float64", "options": {}, "steps": []}
    kit = Kit(flow.load_backend("reference"), case_for(program), tmp_path)
    noise = Noise(np.random.RandomState(0), "float64")
    for point in points.pairwise(layer.space, variant):
        sample = layer.space.build(point, noise)
        module = construct(kit, sample.options).train(sample.training)
        module.load_state_dict(sample.state, strict=False)
        inputs = {n: v if v is None else flow.tensor(v) for n, v in sample.inputs.items()}
        wanted = [*map(inputs.get, layer.gradients), *module.parameters()]
        leaves = [t.requires_grad_() for t in wanted if t is not None and t.is_floating_point()]

        function = forms.calling(kit, module, sample.options)

        def call(function=function, inputs=inputs):
            x, *rest = map(inputs.get, layer.inputs)
            # CTCLoss's gradient is a derivative only once it has passed through log_softmax.
            result = function(x.log_softmax(-1) if layer.class_name == "CTCLoss" else x, *rest)
            return result[0] if isinstance(result, (tuple, list)) else result

        y = call()
        dy = noise.normal(y.shape)
        y.backward(flow.tensor(dy))
        for leaf in leaves:
            direction, own, ends = noise.normal(leaf.shape), leaf.numpy().copy(), []
            for step in (STEP, -STEP, 0):
                leaf.data.copy_(own + step * direction)
                ends.append(np.vdot(call().numpy(), dy))
            slope = (ends[0] - ends[1]) / (2 * STEP)
            assert np.vdot(leaf.grad.numpy(), direction) == pytest.approx(slope, rel=1e-6, abs=1e-7)


def test_each_operator_is_declared_with_a_space_and_a_new_one_with_worked_values():
    swept = {s.operator_name for s in SUBJECTS.values() if s.space and s.operator and not s.brief}
    assert swept == {name for name, operator in OPERATORS.items() if not operator.is_random}
    for layer in SUBJECTS.values():
        if layer.is_of_a_family and layer.space:
            assert layer.statement and any(example.due for example in layer.worked.values())
            assert not layer.has_gradient or any(e.dy is not None for e in layer.worked.values())


def test_a_kernel_that_a_device_lacks_is_unsupported():
    flow.register_device("bare", HostMemory)
    with pytest.raises(flow.UnsupportedOperator, match="HostMemory has no relu kernel"):
        nn.ReLU()(flow.ones(2, device="bare"))


def test_a_formula_runs_in_float64_and_is_rounded_once():
    conv = nn.Conv2d(3, 1, 1, bias=False, dtype=flow.float16)
    conv.weight.data.fill_(1)
    x = flow.tensor([2048, 1, 1], dtype=flow.float16).reshape(1, 3, 1, 1)
    assert conv(x).item() == 2050


def test_operands_of_another_dtype_or_device_are_named():
    flow.register_device("bare", HostMemory)
    conv = nn.Conv2d(1, 1, 1)
    with pytest.raises(
        RuntimeError, match=r"input is oneflow\.float64 but weight is oneflow\.float32"
    ):
        conv(flow.ones(1, 1, 1, 1).double())
    with pytest.raises(RuntimeError, match="input is on bare:0 but weight is on cpu:0"):
        conv(flow.ones(1, 1, 1, 1, device="bare"))


def test_a_batch_norm_promotes_and_keeps_its_buffers_dtype():
    norm = nn.BatchNorm2d(1, momentum=0.5)
    y = norm(flow.tensor([[[[1.0, 3.0]]]]).double())
    assert (y.dtype, norm.running_mean.dtype) == (flow.float64, flow.float32)
    assert (norm.running_mean.item(), norm.running_var.item()) == (1, 1.5)


def test_an_empty_batch_needs_no_kernel_and_gives_zero_gradients():
    flow.register_device("bare", HostMemory)
    x = flow.ones(0, 2, 5, 5, device="bare").requires_grad_()
    net = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU()).to("bare")
    y = net(x)
    y.sum().backward()
    assert (y.shape, x.grad.shape) == ((0, 3, 3, 3), x.shape)
    assert not any(parameter.grad.numpy().any() for parameter in net.parameters())
    assert net[1].running_var.tolist() == [1, 1, 1]

    operands = flow.ones(0, 4), flow.zeros(0, dtype=flow.int64)
    assert math.isnan(nn.CrossEntropyLoss()(*operands).item())
    assert nn.CrossEntropyLoss(reduction="sum")(*operands).item() == 0
    assert nn.CrossEntropyLoss(reduction="none")(*operands).shape == (0,)


def test_changing_what_a_gradient_reads_is_an_error():
    x = flow.tensor([-1.0, 2.0], requires_grad=True)
    y = nn.ReLU()(x)
    y.detach().mul_(-1)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.sum().backward()
    with pytest.raises(RuntimeError, match="trainable leaf"):
        nn.ReLU(inplace=True)(x)


def test_a_loss_takes_one_row_of_scores():
    loss = nn.CrossEntropyLoss(reduction="none")(flow.tensor([0.0, 0.0]), flow.tensor(1))
    assert (loss.shape, loss.item()) == ((), pytest.approx(math.log(2)))


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: nn.Conv2d(1, 1, (1, 2, 3)), ValueError, "kernel_size must be an int or a"),
        (lambda: nn.Conv2d(1, 1, 1, padding=-1), ValueError, "padding must be at least 0"),
        (lambda: nn.Conv2d(1, 1, 1, padding_mode="reflect"), ValueError, "padding_mode"),
        (lambda: nn.Conv2d(1, 1, 1)(flow.ones(2, 2)), RuntimeError, r"got \(2, 2\)"),
        (lambda: nn.ReLU()([1.0]), TypeError, "x must be a tensor"),
        (lambda: nn.CrossEntropyLoss()(flow.ones(1, 2), flow.tensor([2])), IndexError, "class 2"),
        (lambda: nn.CrossEntropyLoss()(flow.ones(1, 2), flow.ones(1)), RuntimeError, "shape"),
        (
            lambda: nn.CrossEntropyLoss(flow.ones(3))(flow.ones(1, 2), flow.tensor([0])),
            RuntimeError,
            "weight must have shape",
        ),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


@pytest.mark.mpi
def test_a_network_on_a_split_batch_equals_one_on_the_whole():
    code = """
import copy
import numpy as np
import spec_ref as flow
from spec_ref import nn

random, everywhere = np.random.RandomState(0), flow.placement.all("cpu")
x, target = random.standard_normal((5, 2, 4, 4)), random.randint(3, size=(5, 2, 2))
alone = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU()).double()
for parameter in alone.parameters():
    parameter.data.copy_(random.standard_normal(parameter.shape))
shared = copy.deepcopy(alone).to_global(everywhere, flow.sbp.broadcast)
found = []
for net, where in ((alone, {}), (shared, {"placement": everywhere, "sbp": flow.sbp.split(0)})):
    loss = nn.CrossEntropyLoss()(net(flow.tensor(x, **where)), flow.tensor(target, **where))
    loss.backward()
    found.append([t.numpy() for t in (loss, *net.buffers(), *(p.grad for p in net.parameters()))])
for one, other in zip(*found):
    np.testing.assert_allclose(one, other, atol=1e-12)
by_rows = flow.tensor(x, placement=everywhere, sbp=flow.sbp.split(2))
assert nn.ReLU()(by_rows).sbp == by_rows.sbp
"""
    status, output, errors = python("-c", code, ranks=2)
    assert status == 0, output + errors
