"""The parser of LLVM's text, with its layout of types held to LLVM's own."""

import llvmlite.binding as llvm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Parser

X86_64 = "e-m:e-i64:64-i128:128-f80:128-n8:16:32:64-S128"
NUMBERS = st.sampled_from(["i8", "i16", "i32", "i64", "float", "double"])
VECTORS = st.builds("<{} x {}>".format, st.integers(1, 5), NUMBERS)


def compounds(members):
    listed = st.lists(members, min_size=1, max_size=4).map(", ".join)
    arrays = st.builds("[{} x {}]".format, st.integers(1, 3), members)
    return arrays | listed.map("{{ {} }}".format) | listed.map("<{{ {} }}>".format)


@settings(max_examples=60)
@given(st.recursive(NUMBERS | VECTORS | st.sampled_from(["i1", "ptr"]), compounds, max_leaves=8))
def test_types_are_laid_out_as_llvm_does(text):
    module = llvm.parse_assembly(f"@g = external global {text}")
    expected = module.get_global_variable("g").global_value_type
    layout = llvm.create_target_data(X86_64)
    type_ = Parser(text, {}).type()
    assert type_.size == layout.get_abi_size(expected)
    assert type_.align == layout.get_abi_alignment(expected)
    if type_.name == "struct":
        offsets = [layout.get_element_offset(expected, index) for index in range(len(type_.fields))]
        assert [offset for offset, _ in type_.fields] == offsets


@pytest.mark.parametrize(
    ("text", "type_name", "operands", "keywords"),
    [
        ("fadd nnan contract double %x, 0x3FF8000000000000", "double", ["%x", 1.5], {"nnan", "contract"}),
        ("fcmp true float %x, -2.0e+00", "float", ["%x", -2.0], {"true"}),
        ("select i1 true, i32 -1, i32 poison, !dbg !7", "i32", [1, -1, None], set()),
        ("store volatile double %x, ptr @g, align 8", "double", ["%x", "@g"], {"volatile"}),
        ("atomicrmw add ptr %p, i32 1 seq_cst, align 4", "i32", ["%p", 1], {"add"}),
        ("zext nneg i32 %n to i64", "i64", ["%n"], {"nneg"}),
        ("tail call i32 (ptr, ...) @printf(ptr noundef @s, double %x) #2", "i32", ["@s", "%x"], set()),
    ],
)
def test_instructions(text, type_name, operands, keywords):
    statement = Parser(text, {}).statement()
    assert statement.type.name == type_name
    assert [operand.value for operand in statement.operands] == operands
    assert statement.keywords == keywords


def test_a_switch_has_its_default_first():
    switch = Parser("switch i32 %n, label %else [ i32 1, label %a i32 4, label %b ]", {}).statement()
    assert [operand.value for operand in switch.operands] == ["%n", 1, 4]
    assert switch.labels == ("%else", "%a", "%b")


def test_a_string_is_signed_bytes():
    string = Parser(r'[4 x i8] c"a\\\FF\00"', {}).typed_value()
    assert [byte.value for byte in string.value] == [97, 92, -1, 0]


def test_an_unknown_instruction_is_named():
    with pytest.raises(Unsupported, match="the instruction fence"):
        Parser("fence seq_cst", {}).statement()
