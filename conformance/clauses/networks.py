"""Whole networks: each call on its own, and then the results from end to end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import spec_ref
from conformance import networks
from conformance.audit.audits import auditing
from conformance.audit.calls import Listener
from conformance.audit.instances import Instance
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.model.outcome import Status
from conformance.numerics.checks import Mismatch
from conformance.numerics.tolerances import Expected, storage, unit
from conformance.operators.networks import FILES
from spec_ref import UnsupportedOperator
from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.host import OracleKernels

clause = Chapter("network", list(FILES), vectors=False)

Arrays = dict[str, np.ndarray]
# A device of its own keeps the float64 run out of what the case is seen to ask of a backend.
EXACT_DEVICE = "exact"
DISTURBANCE, TRIALS, MARGIN = 32, 3, 4
TF32_UNIT = 2.0**-11
# An optimiser may hold 1 - beta in float32, which is this far off for a beta of 0.999.
STEP_SHARE = 2e-4


@cache
def _exact_backend() -> spec_ref.Backend:
    spec_ref.register_device(EXACT_DEVICE, OracleKernels)
    return replace(spec_ref.load_backend("reference"), device=EXACT_DEVICE)


class Trainee:
    """The case's network on one backend."""

    def __init__(self, kit: Kit) -> None:
        path = Path(networks.__file__).with_name(f"{FILES[kit.class_name]}.py")
        self.instance = Instance(kit, path, "build")
        self.kit, self.module, self.names = kit, self.instance.module, self.instance.file.names

    def batches(self) -> Iterator[Any]:
        return islice(self.names.batches(self.kit.device), networks.STEPS)

    def state(self) -> Arrays:
        state = self.instance.on_host(self.instance.state(""))
        return {name: values for name, values in state.items() if is_floating(values.dtype)}

    def results(self, batch: Any, training: bool) -> Arrays:
        """The output and the buffers; and in training the loss, and each parameter's gradient."""
        x, target = batch
        if not training:
            with self.kit.flow.no_grad():
                return self.instance.on_host({"output": self.module.eval()(x)})
        self.module.zero_grad()
        loss = self.names.loss(y := self.module.train()(x), target)
        loss.backward()
        found = {"output": y, "loss": loss}
        found |= {n: b for n, b in self.module.named_buffers() if b.is_floating_point()}
        found |= {f"{name}.grad": p.grad for name, p in self.module.named_parameters()}
        return {name: self.kit.host(tensor) for name, tensor in found.items()}


def _drawn_state(kit: Kit, like: Arrays) -> Arrays:
    """The backend's own generator would give each backend other weights."""
    state = {}
    for name, values in like.items():
        if values.ndim > 1:
            state[name] = kit.normal(values.shape, spread=values[0].size ** -0.5)
        else:
            is_scale = name.endswith(("weight", "running_var"))
            state[name] = kit.array(kit.random.uniform(-0.3, 0.3, values.shape) + is_scale)
    return state


class Exact(Trainee):
    """In float64, on the reference."""

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit.on(_exact_backend()))
        self.module.double()
        self._unit = TF32_UNIT / DISTURBANCE if kit.backend.precisions else unit(np.float32)

    def _from(self, state: Arrays, batch: Any, training: bool, disturbance: float) -> Arrays:
        def disturbed(values: np.ndarray) -> np.ndarray:
            if not is_floating(values.dtype):
                return values
            return values * (1 + disturbance * self.kit.random.uniform(-1, 1, values.shape))

        self.instance.load("", {name: disturbed(values) for name, values in state.items()})
        return self.results(self.instance.uploaded(list(map(disturbed, batch))), training)

    def due(self, state: Arrays, batch: Any, training: bool) -> dict[str, Expected]:
        """A result may move as far as small changes of all weights and inputs move it."""
        size = DISTURBANCE * self._unit
        *trials, exact = (self._from(state, batch, training, s) for s in (*[size] * TRIALS, 0))
        largest = {name: np.abs(values).max() for name, values in exact.items()}
        # A gradient whose terms cancel, as a bias's does before a norm, keeps their errors.
        steepest = max((n for name, n in largest.items() if name.endswith(".grad")), default=0)
        due = {}
        for name, values in exact.items():
            moved = max(np.abs(trial[name] - values).max() for trial in trials)
            floor = size * (steepest if name.endswith(".grad") else largest[name])
            due[name] = Expected(values, MARGIN * moved + floor)
        return due


def _expect(kit: Kit, got: Arrays, due: Mapping[str, Expected]) -> None:
    for name, expected in due.items():
        try:
            kit.expect_values(got[name], expected)
        except Mismatch as mismatch:
            raise Mismatch(mismatch.difference, output=name, **mismatch.lines) from None


def _audit(kit: Kit, state: Arrays, training: bool) -> None:
    own, listener = Trainee(kit), Listener()
    own.instance.load("", state)
    batch = next(own.batches())
    with auditing(own.instance, listener):
        own.results(batch, training)
    for status in (Status.FAILED, Status.UNSUPPORTED):
        for call, outcome in listener.outcomes:
            if outcome.status is status is Status.FAILED:
                raise Mismatch(layer=outcome.message)
            if outcome.status is status:
                raise UnsupportedOperator(f"{call.place}: {outcome.message}")


def _start(kit: Kit, training: bool) -> tuple[Trainee, Exact]:
    exact = Exact(kit)
    state = _drawn_state(kit, exact.state())
    _audit(kit, state, training)
    own = Trainee(kit)
    own.instance.load("", state)
    return own, exact


def _step(kit: Kit, own: Trainee, exact: Exact, batch: Any, training: bool) -> Arrays:
    before, on_host = own.state(), own.instance.on_host(batch)
    got = own.results(batch, training)
    _expect(kit, got, exact.due(before, on_host, training))
    return got


@clause("inference", "forward")
def inference(kit: Kit) -> None:
    """In eval mode each call that the network makes is right on its own inputs. The batches that
    it is fed, and its outputs, agree with the reference's."""
    own, exact = _start(kit, training=False)
    for batch, due in zip(own.batches(), exact.batches(), strict=True):
        for tensor, values in zip(batch, exact.instance.on_host(due), strict=True):
            allowed = (
                storage(values.dtype, 2 * np.abs(values).max()) if is_floating(values.dtype) else 0
            )
            kit.expect(tensor, Expected(values, allowed), values.dtype.name)
        _step(kit, own, exact, batch, training=False)


@clause("training-backward", "forward")
def training(kit: Kit) -> None:
    """In training each call, forward and backward, is right on its own inputs. In each of three
    steps the output, the loss, the buffers and the gradients agree with the reference's from the
    same weights, and the optimiser's step with the reference's from the same gradients."""
    own, exact = _start(kit, training=True)
    optimizers = [side.names.optimizer(side.module.parameters()) for side in (own, exact)]
    for number, batch in enumerate(own.batches(), start=1):
        kit.last_call, before = f"step {number}", own.state()
        got = _step(kit, own, exact, batch, training=True)
        for name, parameter in exact.module.named_parameters():
            parameter.grad = exact.kit.uploaded(got[f"{name}.grad"].astype(np.float64))
        for optimizer in optimizers:
            optimizer.step()
        after, due = exact.state(), {}
        for name, _ in exact.module.named_parameters():
            step = np.abs(after[name] - before[name]).max()
            due[name] = Expected(
                after[name], storage(np.float32, np.abs(after[name])) + STEP_SHARE * step
            )
        _expect(kit, own.state(), due)
