"""Runs the example in every public docstring, and checks that each public name has one.

An example may use `lab`, `np` and `math`; the function `root`; and `study`, which is a study of that function.
It runs in an empty folder that has `data/`, on a machine that always measures the same prices.
"""

import doctest
import inspect
import math
import re
import shutil
import warnings
from functools import cached_property

import numpy as np
import pytest
from support import ROOT

import poseidon_lab as lab
from poseidon_lab.targets import host_costs

PRICES = lab.read_cost_model(ROOT / "data" / "cm_znver5.csv")
LIST_OF_PUBLIC_NAMES = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
PUBLIC = {name: getattr(lab, name) for name in lab.__all__ if name not in ("gallery", "teach")}
PUBLIC |= {f"gallery.{name}": getattr(lab.gallery, name) for name in lab.gallery.__all__}
PUBLIC |= {f"teach.{name}": getattr(lab.teach, name) for name in lab.teach.__all__}


def members_of(value):
    """Returns the methods and properties of a class that the list of public names has."""
    if not isinstance(value, type):
        return {}
    members = {}
    for name in dir(value):
        member = inspect.getattr_static(value, name)
        is_defined_here = inspect.isfunction(member) or isinstance(member, property | cached_property)
        is_listed = re.search(rf"`{name}[`(]", LIST_OF_PUBLIC_NAMES)
        if is_defined_here and is_listed and not name.startswith("_") and name not in ("count", "index"):
            members[name] = member
    return members


def docstrings_of(value):
    return {"": value.__doc__ or ""} | {
        name: member.__doc__ or "" for name, member in members_of(value).items()
    }


@pytest.fixture(scope="module")
def saved_study(tmp_path_factory):
    path = tmp_path_factory.mktemp("docstrings") / "root.study"
    lab.explore(*lab.gallery.example("quadratic_root"), cost_model=PRICES, progress=False).save(path)
    return path


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_print_what_they_show(name, saved_study, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(saved_study.parent))
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(host_costs, "_measure", lambda *_, **__: PRICES)
    warnings.simplefilter("ignore", lab.LabWarning)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for member, docstring in docstrings_of(PUBLIC[name]).items():
        namespace = {
            "__name__": "__main__",
            "lab": lab,
            "np": np,
            "math": math,
            "root": lab.gallery.quadratic_root,
        }
        if re.search(r"\bstudy\b", docstring):
            namespace["study"] = lab.read_study(saved_study)
        test = doctest.DocTestParser().get_doctest(docstring, namespace, f"{name}.{member}", None, 0)
        runner.run(test, out=report.append)
    assert not report, "".join(report)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example(name):
    """A member of a class may have its own, or be used in another example of that class."""
    docstrings = docstrings_of(PUBLIC[name])
    assert ">>>" in docstrings[""]
    examples = doctest.DocTestParser().get_examples("\n\n".join(map(inspect.cleandoc, docstrings.values())))
    used = set(re.findall(r"\.(\w+)", "".join(example.source for example in examples)))
    assert not members_of(PUBLIC[name]).keys() - used
