import numpy as np
import pandas as pd
import pytest
from support import as_written

import poseidon_lab as lab
from poseidon_lab.inputs.domain import bind

KERNEL = lab.kernel(lambda time_step, x: time_step * x)
STEPS, XS = np.array([0.1, 1 / 3, 2.2250738585072014e-308]), np.array([1234.5, -7.0, 8.98846567431158e307])
ROWS = [f"{a!r},{b!r}" for a, b in zip(STEPS.tolist(), XS.tolist())]
CLEAN = "\n".join(["time_step,x", *ROWS, ""])
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, text, name="data.csv", kernel=KERNEL):
    (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [column.tolist() for column in bind(kernel, path).sources.values()]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1234,5", "1.234,5"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        EUROPEAN.replace(";", "\t"),
        "Run 3, x against time\n,\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        "Größen\n".encode("cp1252") + CLEAN.encode(),
        CLEAN.replace("time_step,x", " Time Step (s) , X"),
        "\n".join(f'"a, b",{line},' for line in CLEAN.splitlines()),
        "\n".join('"' + line.replace(";", '","') + '"' for line in EUROPEAN.splitlines()),
        CLEAN + "# Done!\n#####\n#0.5,2\n",
        "# " + CLEAN.replace("-7", "\u22127"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == [STEPS.tolist(), XS.tolist()]


def test_one_column_with_decimal_commas(tmp_path):
    assert read(tmp_path, "x\n1,5\n2,25\n", kernel=lab.kernel(lambda x: x + 1)) == [[1.5, 2.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_step;x\n1.234;2\n", "line 2: in '1.234' the mark may be"),
        ("time_step;x\n1.5;2,5\n", "mixes decimal points"),
        ("time_step,x\n1,5,2,5\n", "line 2: .*more cells"),
        ("time_step,x\n1,\n", "line 2: the column x has no value"),
        ("time_step,x\n1,n/a\n", "'n/a', which is not a number"),
        ("time_step,x\n1,2\n#DIV/0!,3\n", "line 3: the column time_step has '#DIV/0!'"),
        ("time_step,x\n1,2\n#N/A,#N/A\n", "line 3: the column time_step has '#N/A'"),
        ("time_step,x\n1,2\n####,3\n", "line 3: the column time_step has '####'"),
        ("time_step,y\n1,2\n", "column for x"),
        ("time step,TIME_STEP,x\n1,2,3\n", "could be"),
        ("time_step,x\n", "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(lab.LabError, match=message):
        read(tmp_path, text)


def test_every_container_gives_the_same_study(tmp_path):
    frame = pd.DataFrame({"X": XS, "note": "a", "Time step": STEPS})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.tsv", sep="\t")
    np.savez(tmp_path / "a.npz", x=XS, time_step=STEPS)
    np.save(tmp_path / "a.npy", np.column_stack([STEPS, XS]))
    np.save(tmp_path / "x.npy", XS)
    mixed = {"x": tmp_path / "x.npy", "time_step": str(tmp_path / "a.tsv")}
    expected = as_written(KERNEL, {"time_step": STEPS, "x": XS}).baseline.compare().to_frame()
    for inputs in (frame, mixed, *tmp_path.glob("a.*")):
        pd.testing.assert_frame_equal(as_written(KERNEL, inputs).baseline.compare().to_frame(), expected)
    for name in ("b.npy", "b.npz", "b.parquet"):
        with pytest.raises(lab.LabError, match="cannot be read"):
            read(tmp_path, "not binary", name)


def test_an_array_takes_a_column_per_element(tmp_path):
    kernel = lab.kernel(lambda w: w[0] * w[1])
    assert read(tmp_path, "w[1],w[0]\n2,1\n4,3\n", kernel=kernel) == [[[1, 2], [3, 4]]]
