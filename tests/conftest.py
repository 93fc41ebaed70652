import pytest

from poseidon_lab.backends.cuda import has_device


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POSEIDON_LAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_device():
        pytest.skip("needs CuPy and a GPU")
