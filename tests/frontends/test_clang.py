"""Finding clang, and reading what it writes for other platforms."""

import sys

import llvmlite.binding as llvm
import pytest
from support import as_written, loaded

import poseidon_lab as lab
from poseidon_lab.files import split_flags
from poseidon_lab.frontends.llvm import clang

ASSERTING = "#include <assert.h>\ndouble f(double x) { assert(x <= 4); return x * x; }"


@pytest.fixture(autouse=True)
def ziglang(monkeypatch):
    pytest.importorskip("ziglang")
    monkeypatch.setenv("POSEIDON_LAB_CLANG", "ziglang")


@pytest.mark.parametrize(
    ("platform", "text", "words"),
    [
        ("win32", r'-IC:\src\lib -I"C:\My Code" -DN=#', [r"-IC:\src\lib", r"-IC:\My Code", "-DN=#"]),
        ("linux", r"-I/my\ code '-DS=a b' -DN=#", ["-I/my code", "-DS=a b", "-DN=#"]),
    ],
)
def test_flags_are_split_as_the_platform_writes_them(monkeypatch, platform, text, words):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        found = split_flags(text)
    assert found == words


def test_an_open_quotation_is_refused(tmp_path):
    with pytest.raises(lab.LabError, match="No closing quotation"):
        loaded(tmp_path, ASSERTING, flags='-I"include')


def unreadable_ir(version):
    return f"""define double @f(double %x) {{
      %y = fadd double %x, a_new_kind_of_literal
      ret double %y
    }}
    !llvm.ident = !{{!0}}
    !0 = !{{!"Debian clang version {version}.1.0"}}"""


@pytest.mark.parametrize("version", [18, 23])
def test_ir_of_another_clang_names_the_cause_and_the_cure(tmp_path, version):
    with pytest.raises(lab.LabError, match=f"clang {version}, .* 19 to 22.*POSEIDON_LAB_CLANG=ziglang"):
        loaded(tmp_path, unreadable_ir(version), ".ll")


def test_newer_bitcode_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    path = tmp_path / "kernel.bc"
    path.write_bytes(llvm.parse_assembly("define double @f(double %x) { ret double %x }").as_bitcode())
    assert lab.load(path).arguments == ("x",)
    monkeypatch.setattr(llvm, "llvm_version_info", (21, 1, 0))
    with pytest.raises(lab.LabError, match="clang 22, .* 19 to 21"):
        lab.load(path)


def test_a_suitable_clang_is_not_blamed(tmp_path):
    with pytest.raises(lab.LabError, match="not valid LLVM IR") as refusal:
        loaded(tmp_path, unreadable_ir(22), ".ll")
    assert "POSEIDON_LAB_CLANG" not in str(refusal.value)


def test_the_first_cuda_file_makes_zig_build_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path / "zig"))
    clang._zig_header_flags.cache_clear()
    source = "#include <stdlib.h>\n__global__ void f(double *x) { *x += EXIT_FAILURE; }"
    assert loaded(tmp_path, source, ".cu").arguments == ("x",)
    assert not list((tmp_path / "zig").rglob("*.[ao]"))


def test_ziglang_can_be_chosen_over_the_clang_on_the_path(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: str(tmp_path / "broken-clang"))
    assert loaded(tmp_path, ASSERTING).arguments == ("x",)
    monkeypatch.delenv("POSEIDON_LAB_CLANG")
    with pytest.raises(lab.LabError, match="could not compile"):
        loaded(tmp_path, ASSERTING)


def test_cuda_finds_the_c_headers_where_clang_knows_of_none(tmp_path):
    source = "#include <math.h>\n__global__ void f(double *x) { *x *= M_PI; }"
    assert loaded(tmp_path, source, ".cu", flags="-nostdlibinc").arguments == ("x",)


@pytest.mark.parametrize("target", ["x86_64-windows-gnu", "aarch64-macos"])
def test_assert_on_other_platforms(tmp_path, target):
    kernel = loaded(tmp_path, ASSERTING, flags=f"-target {target}")
    assert as_written(kernel, {"x": (0, 4)}).baseline.jit()(3.0) == 9
    with pytest.raises(lab.LabError, match="the kernel calls _+assert"):
        as_written(kernel, {"x": (5, 6)})


def test_a_complex_product_for_windows_names_its_flag(tmp_path):
    source = "double f(double x) { _Complex double z = x + 2i; return __real__(z * (z + 1)); }"
    with pytest.raises(lab.LabError, match="-fcx-limited-range"):
        loaded(tmp_path, source, flags="-target x86_64-windows-gnu")
    kernel = loaded(tmp_path, source, flags="-target x86_64-windows-gnu -fcx-limited-range")
    assert as_written(kernel, {"x": (3, 4)}).baseline.jit()(3.0) == 8
