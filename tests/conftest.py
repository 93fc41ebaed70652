import gc

import hypothesis
import pytest
import stand_in_gpu
import verified

from poseidon_lab.solve.confirmation import confirmer
from poseidon_lab.targets import timing
from poseidon_lab.targets.cuda.first_use import checked_cupy
from poseidon_lab.targets.cuda.runtime import has_device

# Generated cases are the same in every run, and a slow machine does not fail a test.
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")

# Every function that a front end or a pass returns is verified.
verified.install()

LONGEST_FILES = ("test_browser.py", "test_notebooks.py", "test_manual.py")
# With Python's default of 700, collecting garbage takes 3% of the tests' time.
ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000
FULL_CONFIRMATION = {name: getattr(confirmer, name) for name in ("MOST_POINTS", "_EXACT_WORK")}


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POSEIDON_LAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def no_unasked_timings():
    """Their warnings depend on the load of the machine. test_finalists.py switches them on, with a fake timer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POSEIDON_LAB_TIMING", "0")
        yield


@pytest.fixture(autouse=True, scope="session")
def one_worker():
    """The tests already share the cores, and many watch what happens in their own process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POSEIDON_LAB_WORKERS", "1")
        yield


@pytest.fixture(autouse=True, scope="session")
def brief_confirmation():
    """Most tests pick a choice only to use it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(confirmer, "MOST_POINTS", 2**14)
        patch.setattr(confirmer, "_EXACT_WORK", 2**15)
        yield


@pytest.fixture
def full_confirmation(monkeypatch):
    for name, value in FULL_CONFIRMATION.items():
        monkeypatch.setattr(confirmer, name, value)


def pytest_collection_modifyitems(items):
    """Each worker takes whole files, so the longest go first, lest one of them be left to run alone at the end."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)
    # All that has been imported stays, and the collector need not look through it again and again.
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_device():
        pytest.skip("needs CuPy and a GPU")


@pytest.fixture
def simulated(monkeypatch, tmp_path_factory):
    # The stand-in would take seconds for each timing on as many points as fill a real GPU.
    monkeypatch.setattr(timing, "_MAX_DEVICE_ELEMENTS", 2**16)
    return stand_in_gpu.install(monkeypatch, tmp_path_factory.getbasetemp())


@pytest.fixture(params=["simulated", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    """A test that takes this runs on the stand-in, and again on a GPU where there is one."""
    return checked_cupy() if request.param == "cupy" else request.getfixturevalue("simulated")
