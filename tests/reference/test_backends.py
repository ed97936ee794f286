"""Finding a backend, and the devices behind one."""

import dataclasses

import pytest

import spec_ref as flow
from spec_ref.kernels.host import HostMemory

VENDOR = """
import spec_ref
from spec_ref.kernels.host import OracleKernels as kernels

backend = spec_ref.Backend("acme", spec_ref, "acme")
"""


def test_a_module_of_the_right_name_is_a_backend_and_a_device(tmp_path, monkeypatch):
    (tmp_path / "spec_ref_acme.py").write_text(VENDOR)
    monkeypatch.syspath_prepend(tmp_path)
    backend = flow.load_backend("acme")
    assert flow.load_backend("spec_ref_acme:backend") is backend
    y = flow.nn.Upsample(size=2)(flow.ones(1, 1, 1, device=backend.device))
    assert (str(y.device), y.tolist()) == ("acme:0", [[[1, 1]]])


def test_a_backend_is_frozen_but_can_be_varied():
    reference = flow.load_backend("reference")
    with pytest.raises(dataclasses.FrozenInstanceError):
        reference.name = "mine"
    assert dataclasses.replace(reference, name="mine").flow is flow


@pytest.mark.parametrize("dtypes", [{"soft_max": ["float32"]}, {"resample": "float16"}])
def test_a_misspelt_declaration_is_refused(dtypes):
    with pytest.raises(ValueError, match="dtypes"):
        flow.Backend("mine", flow, dtypes=dtypes)


def test_the_cpu_is_always_the_oracle():
    with pytest.raises(ValueError, match="always the reference"):
        flow.register_device("cpu", HostMemory)


def test_an_operator_never_falls_back_to_the_host():
    flow.register_device("bare", HostMemory)
    x = flow.ones(1, 1, 2, 2, device="bare")
    assert (x * 2 + x).sum().item() == 12
    with pytest.raises(flow.UnsupportedOperator, match="no instance_norm_forward kernel"):
        flow.nn.InstanceNorm2d(1)(x)
    with pytest.raises(RuntimeError, match="input is on bare:0 but weight is on cpu:0"):
        flow.nn.InstanceNorm2d(1, affine=True)(x)
