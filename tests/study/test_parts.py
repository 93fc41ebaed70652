"""The values behind a study: its options, its findings, and its state."""

import dataclasses
import inspect

import pytest
from support import ROOT_INPUTS, explore, root

import poseidon_lab as lab
from poseidon_lab.options import Options
from poseidon_lab.study.saving.archive import read_archive, write_archive

NOT_OPTIONS = {"kernel", "inputs", "target", "cost_model", "profile", "where", "launch", "workers"}


@pytest.fixture
def study():
    return explore(root, ROOT_INPUTS, enable_rewrites=False, exclude="/", formats="fp16", weights=2)


def test_each_keyword_of_explore_is_in_one_group_of_options(study):
    groups = dataclasses.astuple(study._state.request.options)
    keywords = study._state.request.options.to_keywords()
    assert keywords.keys() == inspect.signature(lab.explore).parameters.keys() - NOT_OPTIONS
    assert sum(map(len, groups)) == len(keywords)


def test_options_are_normalised_and_survive_keywords_and_a_file(study, tmp_path):
    options = study._state.request.options
    assert (options.rewrites.exclude, options.precision.formats) == (("div",), ("FP16",))
    assert Options.from_keywords(options.to_keywords()) == options
    study.save(tmp_path / "root.study")
    assert lab.read_study(tmp_path / "root.study")._state.request.options == options
    assert study.with_inputs(k=(1, 2))._state.request.options == options


def test_a_change_to_a_study_leaves_the_earlier_findings_as_they_were(study):
    before = study._state.findings
    count = len(before.candidates)
    row, *_ = study.add_rewrite("-2 * k / (b + sqrt(b * b - 4 * k))").rows
    study.remove_rewrite(row)
    assert (len(before.candidates), before.removed) == (count, frozenset())
    assert (len(study._state.findings.candidates), study._state.findings.removed) == (count + 1, {row})


def test_a_failed_transaction_undoes_every_part(study):
    before = study.candidates.to_csv(), study.frontier.to_frame().to_csv(), study.picks
    with pytest.raises(KeyboardInterrupt), study._state.transaction():
        study.add_rewrite("-2 * k / (b + sqrt(b * b - 4 * k))")
        study.most_accurate()
        study.baseline.confirm()
        raise KeyboardInterrupt
    assert (study.candidates.to_csv(), study.frontier.to_frame().to_csv(), study.picks) == before


def test_the_same_choice_and_frontier_are_the_same_objects(study):
    assert study.apply([]) is study.baseline
    assert study.frontier is study.frontier
    assert study.apply(study.frontier[0].rows) is study.frontier[0]


def test_a_choice_from_a_failed_transaction_does_not_become_another(study):
    with pytest.raises(KeyboardInterrupt), study.transaction():
        undone = study.add_rewrite("-2 * k / (b + sqrt(b * b - 4 * k))")
        (row,) = undone.rows
        raise KeyboardInterrupt
    assert study.add_rewrite("k * -2 / (sqrt(b * b - k * 4) + b)").rows == (row,)
    assert "failed" in repr(undone)
    for use in (lambda: undone.error, lambda: undone.rows, undone.jit):
        with pytest.raises(lab.LabError, match="transaction that failed"):
            use()


def test_a_damaged_option_is_blamed_on_the_file(study, tmp_path):
    study.save(path := tmp_path / "root.study")
    document = read_archive(path)
    document["options"]["seed"] = -1
    write_archive(path, document)
    with pytest.raises(lab.LabError, match="root.study is damaged.*seed="):
        lab.read_study(path)
