"""What a user is told who brings NumPy code in a way that cannot work."""

import numpy as np
import pytest
from support import as_written

import poseidon_lab as lab
from poseidon_lab.cli import main

X = np.linspace(1, 2, 6)


def centred(x):
    return x - x.mean()


def smooth(u):
    u[1:-1] = (u[2:] + u[:-2]) / 2


@pytest.mark.parametrize("read", [lab.kernel, lab.kernel(name="other"), lab.explore])
def test_numpy_code_without_a_call_is_pointed_to_one(read):
    with pytest.raises(lab.LabError, match="x.mean") as refusal:
        read(centred)
    assert str(refusal.value).count("lab.call(") == 1


def test_a_file_of_numpy_code_is_pointed_to_a_call(tmp_path):
    (tmp_path / "centred.py").write_text("def centred(x):\n    return x - x.mean()\n")
    with pytest.raises(lab.LabError, match=r"lab\.call\("):
        lab.load(tmp_path / "centred.py")


def test_a_call_in_the_place_of_the_function_is_explained():
    with pytest.raises(lab.LabError, match="The function comes first"):
        lab.explore(lab.call(centred, X))


def test_a_generalized_ufunc_without_a_definition_is_named():
    def spectrum(a):
        return np.linalg.eigvals(a)

    with pytest.raises(lab.LabError, match="no definition of .*eigvals"):
        lab.explore(spectrum, lab.call(np.diag(X)))


def test_a_refused_export_names_the_temporary_array(tmp_path):
    with pytest.raises(lab.LabError, match="temporary array of a run-time size"):
        as_written(smooth, lab.call(X)).baseline.export(tmp_path)


def test_the_warning_of_a_stopped_kernel_is_one_line():
    fast = as_written(smooth, lab.call(X)).baseline.drop_in()
    with pytest.warns(lab.LabWarning, match="the kernel stopped") as caught:
        fast(np.ones(1))
    assert "\n" not in str(caught[0].message)


def test_the_command_says_how_to_give_numpy_code_its_inputs(tmp_path, capsys):
    (tmp_path / "centred.py").write_text("def centred(x):\n    return x - x.mean()\n")
    assert main(["explore", str(tmp_path / "centred.py")]) == 2
    assert "-i or --data" in capsys.readouterr().err
