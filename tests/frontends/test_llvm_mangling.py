"""The names that are read from C++ symbols."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import loaded

from poseidon_lab.frontends.llvm.mangling import plain_names

# Each symbol has its unqualified and its qualified name. The comments are what c++filt makes of it.
NAMES = {
    "_Z5twiced": ["twice"],  # twice(double)
    "_ZL5twiced": ["twice"],  # twice(double), which is static
    "_Z5twiceIdET_S0_": ["twice"],  # double twice<double>(double)
    "_Z5twiced.1": ["twice"],  # twice(double) [clone .1]
    "_ZSt4sqrtf": ["sqrt"],  # std::sqrt(float)
    "_ZN3geo4areaEd": ["area", "geo::area"],  # geo::area(double)
    "_ZN4area4areaEd": ["area", "area::area"],  # area::area(double), in a namespace
    "_ZN3geo4nameB5cxx11Ev": ["name", "geo::name"],  # geo::name[abi:cxx11]()
    "_ZN12_GLOBAL__N_11fEd": ["f", "_GLOBAL__N_1::f"],  # (anonymous namespace)::f(double)
    "_ZNK3geo3BoxIdLi3EEclEd": ["operator()", "geo::Box::operator()"],  # geo::Box<double, 3>::operator()
    "_ZN3geo3BoxC2Ed": ["Box", "geo::Box"],  # geo::Box::Box(double)
    "_ZN3geo3BoxplERKS0_": ["Box", "geo::Box"],  # geo::Box::operator+(geo::Box const&)
    "_ZZ1fdE5table": [],  # f(double)::table
    "_ZTV3Box": [],  # vtable for Box
    "_Znwm": [],  # operator new(unsigned long)
    "sqrt": [],
}


@pytest.mark.parametrize("symbol", NAMES)
def test_names_of_symbols(symbol):
    assert plain_names(f'@"{symbol}"') == [*NAMES[symbol], symbol]


@pytest.mark.parametrize(
    "symbol", ["_ZN3geo4areaEd_poseidon_body", "_ZN3geo4areaINS_3BoxIdL~0123456789abcdef"]
)
def test_a_symbol_that_poseidon_extended_or_cut_keeps_its_names(symbol):
    assert plain_names(symbol) == ["area", "geo::area", symbol]


@settings(max_examples=50)
@given(st.text("NEISLZTKPCDJXFdv_0123ab", max_size=30))
def test_any_text_is_at_least_its_own_name(tail):
    assert plain_names(f"_Z{tail}")[-1] == f"_Z{tail}"


def test_deep_nesting_does_not_exhaust_the_stack():
    assert plain_names("_Z1f" + "P" * 100_000 + "d")[0] == "f"


@pytest.mark.parametrize("name", ["step", "geo::Solver::step", "Solver", "geo::Solver"])
def test_a_member_is_found_by_its_name_or_by_its_class(tmp_path, name):
    # The symbol is that of geo::Solver<(geo::Mode)1>::step(double).
    text = "define double @_ZN3geo6SolverILNS_4ModeE1EE4stepEd(double %x) { ret double %x }"
    assert loaded(tmp_path, text, ".ll", name).name == "step"
