import pytest

import spec_ref
from spec_ref_cupy import tuning
from spec_ref_cupy_emulated.interception import install

# Before any test module imports CuPy.
install().devices = 2
spec_ref.load_backend("cupy-emulated")


@pytest.fixture
def gpu():
    """The stand-in, whose settings are put back afterwards."""
    stand_in = install()
    settings = {name: getattr(stand_in, name) for name in ("manner", "capacity")}
    yield stand_in
    vars(stand_in).update(settings)


@pytest.fixture(scope="module")
def whole_bands():
    tuning.use(tuning.WHOLE_BANDS)
    yield
    tuning.use(tuning.Tuning())
