"""Rows that are no data, rows that only look so, and files of many blocks."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest

import poseidon_lab as lab
from poseidon_lab import files
from poseidon_lab.inputs import records, tables
from poseidon_lab.inputs.domain import bind

KERNEL = lab.kernel(lambda x, y: x * y + 1)


@pytest.fixture(params=[1, 2**16], ids=["a block per line", "one block"])
def read(request, tmp_path, monkeypatch):
    """The x of each row, and the warnings. In the text, | ends a line."""
    monkeypatch.setattr(records, "_BLOCK_CHARACTERS", request.param)

    def read(text, kernel=KERNEL):
        (path := tmp_path / "data.csv").write_text(text.replace("|", "\n") + "\n", encoding="utf-8")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", lab.LabWarning)
            xs = bind(kernel, path).sources["x"].tolist()
        return xs, " ".join(str(warning.message) for warning in caught)

    return read


@pytest.mark.parametrize(
    "text",
    [
        'x,y,note|1,2,"two|lines"|3,4,"5"" nail"|7,9,5" nail',
        'note,x,y|"two|lines",1,2|b,3,4|"a, b|c" ,7,9',
        'x,y,note|1,2,a|3,4,b|7,9,"never closed',
        '"A title|of two lines"|x,y|1,2|3,4|7,9',
        "id,x,y|#1,1,2|#2,3,4|#3,7,9",
        'id,x,y|A1,1,2|"#2",3,4|#N/A,7,9',
        "id,x,y|A1,1,2|# checked, 2024, by Ann|#todo|A2,3,4|A3,7,9",
        "x,y|1,2|#5,6|3,4|# 5,6|7,9",
        "name,x,y|Ann,1,2|Bob,3,4|Max,7,9",
        "test,x,y|Iron,1,2|Zinc,3,4|Total cholesterol,7,9",
        "method,x,y|sum,1,2|mean,3,4|median,7,9",
        "x,y,unit|1,2,min|3,4,min|7,9,min",
    ],
)
def test_every_row_of_data_is_read(read, text):
    assert read(text) == ([1, 3, 7], "")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("id,x,y|A1,1,2|#A2,5,6|A3,3,4|A4,7,9", 3),
        ("id,x,y|A1,1,2|# old run,5,6|A3,3,4|A4,7,9", 3),
        ("id,x,y|#1,1,2|#2,3,4|#3,7,9|Total,11,15", 5),
        ("id,x,y|a,1,2|b,3,4|c,7,9|Total,11,15", 5),
        ("x,y,note|1,2,|3,4,|7,9,|11,15,GRAND TOTAL:", 5),
        ("id,x,y|a,1,2|b,3,4|c,7,9||Avg.,3.67,5|Std Dev,3.06,3.61|Max,7,9|Count,3,3", 9),
        ("id;x;y|a;1;2|b;3;4|c;7;9|Mittelwert;3,7;5", 5),
        ("id,x,y|a,1,2|b,3,4|North Total,4,6|c,7,9|Sub-total,7,9|Sum (kg),11,15", 7),
        ("id,x,y|Total,11,15|a,1,2|b,3,4|c,7,9", 2),
        ("firm,x,y|Shell,1,2|Total,3,4|BP,7,9", 3),
    ],
)
def test_a_row_in_doubt_is_named_in_a_warning(read, text, line):
    xs, warning = read(text)
    assert xs == [1, 3, 7]
    assert f"line {line}" in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y,note|1,2,a|3,4,"5 inch|5,6,b|7,8,c', "line 3: a quote"),
        ('x,y,note|1,2,a|3,4,"5 inch|5,6,6"|7,8,c', "line 3: a quote"),
        ('id,x,y|"Ng, A,1,2|"Li, B",3,4|c,7,9', "line 2: a quote"),
        ('x,y,"note|1,2,a|3,4,"b"|5,6,c', "line 1: a quote"),
        ('x,y,note|1,2,"a|3,,b', "line 2: a quote"),
        ('Title,"draft|x,y|1,2', "line 1: a quote"),
        ('x,y|1,2|# nails,"5 inch|3,4', "line 3: a quote"),
        pytest.param('x,y,note|1,2,"a' + "|3,4,a note of some length" * 6000, "line 2: a quote", id="long"),
        ("id,x,y|A1,1,2|#2,3,4|A3,5,6", "line 3: '#2' may be an id"),
        ("id,x,y|#1,1,2|#2,3,4|A3,5,6", "line 2: '#1' may be an id"),
        ("id,x,y|#1,1,2|#2,3,", "line 3: the column y has no value"),
        ("id,x,y|a,1,2|b,3,4|Total,4,3", "line 4: 'Total' looks like a summary"),
        ("id,x,y|a,1,2|b,3,4|Total 2024,4,3", "line 4: 'Total 2024' looks like a summary"),
        ("x,y|1,2|3,4|4,6", "line 4: this row is the sum"),
        ("id,x,y|a,1,2|b,2,4|,3,6", "line 4: this row is the sum"),
        ("id,x,y|a,1.33,2.17|b,3.33,4.5|c,8.33,1.25|Kopā,13.0,7.92", "line 5: this row is the sum"),
        ("id,x,y|a,1,2|b,3,4|Kopā,4,6|c,5,1|d,2,2|Kopā,7,3", "line 4: this row is the sum"),
        ("x,y|0.1,-0.25|0.2,1.125|0.30000000000000004,0.875|5,6", "line 4: this row is the sum"),
        ("x;y|1,5;2|3;4|5;6.5", "'1,5' on line 2 and '6.5' on line 4"),
    ],
)
def test_an_unclear_row_is_refused_with_its_line(read, text, message):
    with pytest.raises(lab.LabError, match=message):
        read(text)


@pytest.mark.parametrize(
    "xs",
    [
        [1, 2, 3],
        [0, 1, 2, 3],
        [0.1, 0.2, 0.3, 0.4],
        [1, 1, 2, 3, 5, 8, 13, 21, 34],
        [0, 0, 0],
        [0, 1e-300, 1, 1 + 2**-52],
        [-1, 1, 1 / 3, 1 / 3],
        [1e16, -1e16, 1 / 3],
        [1, 1, 2, 4, 8],
        [2.0**k for k in range(70)],
    ],
)
def test_a_sequence_is_not_taken_for_a_total(read, xs):
    assert read("x,y|" + "|".join(f"{x},{2 * x}" for x in xs)) == (xs, "")


def test_a_description_below_the_rows_is_left_out(read):
    frame = pd.DataFrame({"x": [1, 3, 7, 4.5], "y": [2, 4, 9, 1]})
    assert read(pd.concat([frame, frame.describe()]).to_csv(lineterminator="|"))[0] == [1, 3, 7, 4.5]


def test_a_late_number_decides_the_decimal_mark(read):
    assert read("x;y|1.234;1|7;3|2,5;9")[0] == [1234, 7, 2.5]
    assert read("x;y|1.234;1|7;3|2.5;9")[0] == [1.234, 7, 2.5]


def test_a_long_file_is_read_exactly_in_the_memory_of_its_numbers(tmp_path):
    numbers = np.random.default_rng(0).lognormal(0, 100, (2, 50_000))
    path = tmp_path / "long.csv"
    pd.DataFrame({"x": numbers[0], "note": "some words " * 8, "y": numbers[1]}).to_csv(path)
    tracemalloc.start()
    try:
        sources = bind(KERNEL, path).sources
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal([sources["x"], sources["y"]], numbers)
    assert peak < numbers.nbytes + 2**22 < path.stat().st_size


@pytest.mark.parametrize("suffix", [".csv", ".npy", ".npz", ".parquet"])
def test_a_file_past_the_limit_is_refused(tmp_path, suffix):
    with (path := tmp_path / f"huge{suffix}").open("wb") as file:
        file.truncate(files.MAX_DATA_BYTES + 1)
    with pytest.raises(lab.LabError, match="larger than 1 GiB"):
        bind(KERNEL, path)
    path.unlink()


def test_only_the_columns_that_are_read_count_once_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_DATA_BYTES", 2**17)
    columns = {name: np.zeros(10_000) for name in ("x", "y")}
    np.savez_compressed(tmp_path / "a.npz", **columns)
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        assert bind(lab.kernel(lambda x: x + 1), path).rows == 10_000
        with pytest.raises(lab.LabError, match="unpacks to more than"):
            bind(KERNEL, path)
