import json
import math
import zipfile
from pathlib import Path

import pytest
from support import ROOT_INPUTS, as_written, explore, root

import poseidon_lab as lab

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def study():
    """In binary32, the root loses all its digits at most of these inputs."""
    study = explore(root, ROOT_INPUTS, enable_rewrites=False)
    study.add_rewrite("-2 * k / (b + sqrt(b * b - 4 * k))")
    return study


def added(study, text):
    with pytest.warns(lab.LabWarning, match="not the same real function"):
        return study.add_rewrite(text)


def test_points_with_an_error_near_1_are_set_aside(study):
    omitted = study.frontier.omitted
    assert omitted and all(choice.error > 0.5 and choice.cost < study.frontier[0].cost for choice in omitted)
    assert all(choice.error < 0.5 for choice in study.frontier)
    assert study.apply(omitted[0].rows) == omitted[0] and len(study.compare(*omitted)) == 1 + len(omitted)
    assert "frontier.omitted" in repr(study.frontier) and "frontier.omitted" in study.frontier._repr_html_()


@pytest.mark.parametrize("jointly", [False, True])
def test_a_useless_choice_is_picked_only_as_a_last_resort(study, jointly):
    cheapest = study.frontier.omitted[0]
    own = lab.explore_jointly([study]) if jointly else study
    assert own.pick(tau=1).cost == own.frontier[0].cost == study.frontier[0].cost
    with pytest.warns(lab.LabWarning, match="lose about all"):
        assert own.pick(budget=round(cheapest.cost - 1, 9)).cost == cheapest.cost


def test_what_beats_a_hopeless_baseline_stays():
    study = as_written(lambda x: math.sqrt(x + 1) - math.sqrt(x), {"x": (1e18, 1e19)})
    zero = added(study, "0")
    assert zero.error == study.baseline.error == 1
    assert list(study.frontier) == [study.baseline] and study.frontier.omitted == (zero,)
    rough = added(study, "0.1 / sqrt(x)")
    accurate = study.add_rewrite("1 / (sqrt(x + 1) + sqrt(x))")
    assert rough.error == pytest.approx(0.8) and list(study.frontier) == [rough, accurate]


def test_a_study_with_only_a_profile_goes_by_the_predicted_error():
    profile = as_written(root, {"b": (10, 20), "k": (1, 2)}).profile
    study = explore(root, profile=profile, enable_rewrites=False)
    zero = added(study, "0")
    assert zero.predicted_error > 0.9 and study.frontier.omitted == (zero,) and zero not in study.frontier


def test_upstreams_model_keeps_them():
    study = as_written(root, {"b": (10, 20), "k": (1, 2)}, model="poseidon")
    wrong = added(study, "k * 100")
    assert wrong.predicted_error > 0.5
    assert study.frontier[0] == wrong and not study.frontier.omitted


def test_a_saved_study_keeps_the_points_that_it_had(study, tmp_path):
    def rows(choices):
        return [choice.rows for choice in choices]

    study.save(tmp_path / "new.study")
    assert rows(lab.read_study(tmp_path / "new.study").frontier) == rows(study.frontier)
    with zipfile.ZipFile(tmp_path / "new.study") as new, zipfile.ZipFile(tmp_path / "old.study", "w") as old:
        document = json.loads(new.read("study.json"))
        del document["omits_useless"]
        for name in new.namelist():
            old.writestr(name, json.dumps(document) if name == "study.json" else new.read(name))
    lab.read_study(tmp_path / "old.study").save(tmp_path / "again.study")
    assert rows(lab.read_study(tmp_path / "again.study").frontier) == rows(
        [*study.frontier.omitted, *study.frontier]
    )


def test_a_study_of_format_1_omits_nothing():
    study = lab.read_study(Path(__file__).with_name("format-1.study"))
    zero = added(study, "0")
    assert study.frontier[0] == zero and not study.frontier.omitted
