import pytest
from support import COSTS

import poseidon_lab as lab
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.targets.costs import read_cost_model
from poseidon_lab.targets.cpu.target import CpuTarget
from poseidon_lab.targets.host_costs import host_cost_model


def test_the_host_is_measured_once_and_prices_every_operator(monkeypatch):
    model = host_cost_model(CpuTarget(), product_rows, progress=False)
    assert all(model.price(op, type_) > 0 for op in OPERATORS for type_ in (F64, F32))
    monkeypatch.setattr(CpuTarget, "measure_prices", None)
    assert host_cost_model(CpuTarget(), product_rows, progress=False).rows == model.rows


def test_a_file_round_trips_with_a_bom_and_crlf(tmp_path):
    path = tmp_path / "model.csv"
    path.write_bytes(("\ufeff# native_arch=x86-64\n\n" + COSTS.to_csv()).replace("\n", "\r\n").encode())
    model = read_cost_model(path)
    assert (model.rows, model.header) == (COSTS.rows, {"native_arch": "x86-64"})


@pytest.mark.parametrize("row", ["fmul,double", "fmul,double,fast", "fmul,double,-1", "fmul,double,nan"])
def test_a_bad_row_is_named_by_its_line(tmp_path, row):
    (path := tmp_path / "model.csv").write_text(f"fadd,double,1\n{row}\n")
    with pytest.raises(lab.LabError, match="line 2"):
        read_cost_model(path)


def test_a_missing_row_is_named(tmp_path):
    (path := tmp_path / "model.csv").write_text("fadd,double,1\n")
    with pytest.raises(lab.LabError, match="no row f"):
        lab.explore(lambda x: x * x + 1, {"x": (0, 1)}, cost_model=path)
