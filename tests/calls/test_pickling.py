import copy
import pickle
import sys

import numpy as np
import pytest
from support import as_written

import poseidon_lab as lab

X = np.linspace(1, 2, 6)
RATE = 2.0


def decay(x, negated=False):
    y = np.exp(-RATE * x)
    return -y if negated else y


def halved(x):
    return x / 2


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def test_a_pickled_drop_in_serves_calls_and_keeps_its_original():
    fast = pickled(as_written(decay, lab.call(X)).baseline.drop_in())
    np.testing.assert_allclose(fast(X[::2]), decay(X[::2]), rtol=1e-15)
    assert fast.fallbacks == 0
    with pytest.warns(lab.LabWarning, match="negated"):
        np.testing.assert_array_equal(fast(X, True), decay(X, True))


def test_a_drop_in_that_is_unpickled_beside_other_globals_goes_to_the_original(monkeypatch):
    data = pickle.dumps(as_written(decay, lab.call(X)).baseline.drop_in())
    monkeypatch.setitem(globals(), "RATE", 3.0)
    with pytest.warns(lab.LabWarning, match="has changed"):
        np.testing.assert_array_equal(pickle.loads(data)(X), np.exp(-3 * X))


@pytest.mark.parametrize("kind", ["named inputs", "pickled study"])
def test_the_drop_ins_of_other_studies_pickle(kind):
    study = (
        as_written(halved, {"x": (1, 2)})
        if kind == "named inputs"
        else pickled(as_written(halved, lab.call(X)))
    )
    fast = pickled(study.baseline.drop_in())
    assert (fast(X).tolist(), fast.fallbacks) == ((X / 2).tolist(), 0)


def test_a_drop_in_in_the_place_of_its_original_is_pickled_and_copied_as_a_function_is(monkeypatch):
    fast = as_written(decay, lab.call(X)).baseline.drop_in()
    assert copy.deepcopy([fast])[0] is fast
    monkeypatch.setattr(sys.modules[__name__], "decay", fast)
    assert pickled(fast) is fast
