"""Each kind of cure for a loop can be shown in every tab, printed in every language and found by the command."""

import numpy as np
import pytest
import reduction_kernels as kernels
from fake_page import Page, settled
from support import ROOT, explore, python_function

import poseidon_lab as lab
from poseidon_lab.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The error rests on only")]


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    return explore(kernels.variance, [lab.call(1e9 + rng.uniform(0, 2, 200)) for _ in range(16)])


def last_of(study, kind):
    return study.apply([study.candidates.index[study.candidates.kind == kind][-1]])


@pytest.mark.parametrize("kind", ["reduction", "wide"])
def test_every_tab_shows_the_choice(study, kind):
    choice = last_of(study, kind)
    widget = study.widget()
    widget.select(choice)
    for tab in Page(widget).html.select("[role=tab]"):
        Page(widget).use(tab)
        page = settled(widget)
        assert "Error" not in page.text(".pl-notices")
    assert list(widget.choice.candidates.index) == list(choice.candidates.index)


@pytest.mark.parametrize("kind", ["reduction", "wide"])
def test_the_printed_source_has_the_compiled_bits(study, kind):
    choice = last_of(study, kind)
    x = 1e9 + np.random.default_rng(1).uniform(0, 2, 300)
    assert python_function(choice.source("python"), "variance")(x) == choice.drop_in()(x)
    assert all("variance" in choice.source(language) for language in ("c", "cuda", "llvm"))


def test_the_command_finds_the_short_cure(tmp_path, capsys):
    path = tmp_path / "variance.py"
    path.write_text("import numpy as np\ndef variance(x):\n    return np.mean(x * x) - np.mean(x) ** 2\n")
    arguments = ["-i", "x[30]=1e9:1000000002", "--cost-model", str(ROOT / "data" / "cm_znver5.csv")]
    assert main(["explore", str(path), *arguments, "--simplest"]) == 0
    assert "the sums are taken of the data less their" in capsys.readouterr().out
