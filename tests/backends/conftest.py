import pytest
import stand_in_gpu

from poseidon_lab.backends.gpu.first_use import checked_cupy


@pytest.fixture
def simulated(monkeypatch, tmp_path_factory):
    return stand_in_gpu.install(monkeypatch, tmp_path_factory.getbasetemp())


@pytest.fixture(params=["simulated", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    """A test that takes this runs on the stand-in, and again on a GPU where there is one."""
    return checked_cupy() if request.param == "cupy" else request.getfixturevalue("simulated")
