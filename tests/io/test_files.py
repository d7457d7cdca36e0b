import pickle

import numpy as np
import pytest

from jaxsr import InputError
from jaxsr.io.cells import labels
from jaxsr.io.columns import as_table
from jaxsr.io.experiments import select_runs
from jaxsr.io.files import read_table
from jaxsr.io.selection import select

CLEAN = "conc,rate\n0.02,76\n0.06,97.5\n1.1,207\n"
ROWS = CLEAN.split()[1:]


def read(tmp_path, content, target="rate"):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return select(read_table(path, target), target, None, None)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n") + ",\n",
        CLEAN.replace("rate\n", "rate\n(ppm),(1/min)\n"),
        CLEAN.replace("rate\n", "rate\nppm,1/min\n"),
        CLEAN.replace("0.02", "2e\N{MINUS SIGN}2"),
        CLEAN.replace("rate", " Rate (1/min)"),
        "Kinetics of run 7\n\n" + CLEAN,
        "Kinetics of run 7,\nExported, 2026\n,\n" + CLEAN,
        "# a comment\n" + CLEAN + "# the end\n",
        "# conc rate\n" + CLEAN.replace(",", " ").split("\n", 1)[1],
        CLEAN.replace(",", " ").replace("rate", "rate (1/min)"),
        CLEAN.replace("0.02,76", "0.02,76,see photo"),
        "```\n" + CLEAN + "```\n",
        "Inputs,Outputs\n" + CLEAN,
        "conc,Measured\n" + CLEAN.removeprefix("conc"),
        "```\nname,conc,rate\na,0.02,76\nb,0.06,97.5\nc,1.1,207\n```\n",
        CLEAN.replace("rate\n", "rate\n-,-\n"),
        CLEAN.replace("0.02", "\uff10\uff0e\uff10\uff12"),
        "day\tconc\trate\n" + "".join(f"2026-03-17 9:00\t{r}\n" for r in ROWS).replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        'conc,rate\n"0,02",76\n"0,06","97,5"\n"1,1",207\n',
        ",conc,rate\n0,0.02,76\n1,0.06,97.5\n2,1.1,207\n",
        'name,conc,rate\nrun a,0.02,76\nrun b,0.06,97.5\n"c, again",1.1,207\n',
        "conc,rate,T (°C)\n0.02,76,5\n0.06,97.5,5\n1.1,207,5\n".encode("cp1252"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_table(tmp_path, content):
    chosen = read(tmp_path, content)
    assert list(chosen.symbols) == ["conc"]
    assert chosen.X.tolist() == [[0.02, 0.06, 1.1]]
    assert chosen.y.tolist() == [76, 97.5, 207]
    assert chosen.rows_left_out == 0


def test_numbers_are_read_at_full_precision(tmp_path):
    x = np.random.default_rng(0).normal(size=300) * 1e-7
    content = "x,rate\n" + "".join(f"{value!r},{i}\n" for i, value in enumerate(x.tolist()))
    assert read(tmp_path, content).X[0].tolist() == x.tolist()
    assert read(tmp_path, CLEAN + "0.00000000000000000123,5\n").X[0, -1] == 1.23e-18


def test_rows_with_empty_cells_are_counted(tmp_path):
    assert read(tmp_path, CLEAN + "2,\n3,#DIV/0!\nn/a,4\n").rows_left_out == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (b"PK\x03\x04\x00\x00\x08\x00\x81\x8d", "not a text file"),
        ("1,2\n3,4\n5,6\n", "names its columns"),
        ("1,2\n3,4\n5,6\nMeasured by Ann\n", "names its columns"),
        ("conc,rate\n", "no rows"),
        (CLEAN.replace("conc", "rate"), "two columns are named 'rate'"),
        (CLEAN + "2,5,300\n", "data row 4 has '300.*' in column 3"),
        (CLEAN + "<0.01,12\n", "'<0.01' in data row 4"),
        (CLEAN + "2.5x,380\n", "'2.5x' in data row 4"),
        (CLEAN + "2.5,max\n", "'max' in data row 4"),
        (CLEAN + "T = 300 K\n2,5\n", "'T = 300 K' in data row 4"),
        ("conc,rate,\n1,10,0.5\n2,20,0.7\n3,30,0.6\n", "column 3, which has no name"),
        ("conc;rate\n100;1\n700;2\n1.000;3\n1.500;4\n", "'1.000' could mark decimals or"),
        ("conc;rate\n100;0.1\n700;0.2\n1.000;0.3\n1.500;0.4\n", "'1.000' could mark"),
        ("conc;rate\n1.000;1\n1.500;2\n2.000;3\n", "'1.000' could mark"),
        ("conc;rate\n100;1\n700;2\n1,000;3\n1,500;4\n", "'1,000' could mark"),
        ("conc;rate\n0,5;1\n1.250;2\n2,5;3\n", "'1.250' could mark"),
        ('conc,rate\n1,"1,200"\n2,"2,400"\n3,900\n', "decimals or thousands"),
        (CLEAN + '3,"4\n', "cannot read"),
    ],
)
def test_a_bad_or_ambiguous_file_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


KEYS = "Operator,Ann\nDate,2026-03-17\nTemperature,25\nrate,1/min\npH,7\n"
NAMED = "name,conc,rate\na,0.02,76\nb,0.06,97.5\nc,1.1,207\n"
ABOVE, BELOW, SUMMARIES = "above the header", "below the table", "summary rows"


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (KEYS + CLEAN, {ABOVE: 5}),
        (KEYS + "\n" + NAMED, {ABOVE: 5}),
        ("Gain,10\nRange,0,100\n" + CLEAN, {ABOVE: 2}),
        ("[Setup],\n" + "Setting,1\n" * 300 + CLEAN, {ABOVE: 301}),
        ((KEYS + CLEAN).replace(",", ";").replace(".", ","), {ABOVE: 5}),
        (KEYS + CLEAN.replace(",", "\t"), {ABOVE: 5}),
        (CLEAN.replace("rate\n", "rate\n,1/min\n"), {"between the header and the data": 1}),
        (CLEAN + "\nNote: at 25 C, pH 7, in the dark\n", {BELOW: 1}),
        (CLEAN + "Measured by Ann\nTemperature,25\n* repeated\n", {BELOW: 3}),
        (CLEAN.replace(",", " ") + "Measured on 3 days at 25 C\n", {BELOW: 1}),
        (NAMED + "Source: lab book 7\nChecked by:,Ann\n", {BELOW: 2}),
        (CLEAN.replace("0.06", '# new lamp, "B\n#0.04,80\n0.06'), {"comments": 2}),
        (
            CLEAN.replace("rate\n", "rate\n# conc, then rate\n"),
            {"between the header and the data": 1},
        ),
        ("name,conc,rate\n#1,0.02,76\n#2,0.06,97.5\n# a, b, c\n#3,1.1,207\n", {"comments": 1}),
        (CLEAN.replace("0.06", "conc,rate\n0.06"), {"repeated headers": 1}),
        (NAMED + "Average rate,0.39,127\n", {SUMMARIES: 1}),
        (NAMED.replace("c,1", "total extract,1"), {}),
        (NAMED.replace("b,0", '"b\n#2",0'), {}),
        ("1,2\n3,4\n5,6\n" + CLEAN, {ABOVE: 3}),
        (CLEAN + "Total,380\n", {SUMMARIES: 1}),
        (
            CLEAN + "Mean (n=3),127\nStd Dev,70\nMax,207\nMin,76\nsee p. 7\n",
            {SUMMARIES: 4, BELOW: 1},
        ),
        (NAMED + "Mean (n=24),0.39,127\nStd Dev,0.6,70\nMax,1.1,207\n", {SUMMARIES: 3}),
        (NAMED + "Max,1.1,207\n", {SUMMARIES: 1}),
        (NAMED.replace("c,1.1", "Mean,0.04,86.8\nSD,0.03,15\nc,1.1"), {SUMMARIES: 2}),
        (NAMED.replace("name", "") + "Average,0.39,127\n", {SUMMARIES: 1}),
        (CLEAN + "0.39,127,mean\n", {SUMMARIES: 1}),
        (NAMED.replace("a,0", "Max,0").replace("c,1", "Max,1"), {}),
        (NAMED.replace("a,0", "Total,0").replace("b,0", "Std 1,0").replace("c,1", "Min,1"), {}),
    ],
)
def test_lines_that_are_no_data_are_left_out_and_counted(tmp_path, content, lines):
    chosen = read(tmp_path, content)
    assert chosen.X.tolist() == [[0.02, 0.06, 1.1]]
    assert chosen.y.tolist() == [76, 97.5, 207]
    assert chosen.lines_left_out == lines
    assert chosen.rows_left_out == 0


def test_the_header_is_found_without_an_expected_name(tmp_path):
    (tmp_path / "t.csv").write_text(KEYS + CLEAN.replace("rate\n", "rate\nmM,1/min\n"))
    assert list(as_table(tmp_path / "t.csv")) == ["conc", "rate"]
    with pytest.raises(InputError, match="did you mean 'rate'"):
        select(as_table(tmp_path / "t.csv", "rtae"), "rtae", None, None)


@pytest.mark.parametrize(
    ("separator", "conc", "rate"),
    [
        (",", ['"700.0"', '"1,000.0"', '"1,500.0"'], "0.5"),
        (",", ["700", '"1,000"', '"1,500"'], "0.5"),
        ("\t", ["700", "1,000", "1,500"], "0.5"),
        (";", ["700", "1.000", "1.500"], "0,5"),
        (";", ["700,0", "1.000", "1.500,00"], "0,5"),
        (";", ["700", "1\N{NO-BREAK SPACE}000", "1 500,0"], "0,5"),
        (";", ["7,000E2", "1'000", "1'500"], "0,5"),
        (";", ["70000%", "100.000,0 %", "150000%"], "0,5"),
    ],
)
def test_digit_groups_are_read_where_the_file_shows_its_mark(tmp_path, separator, conc, rate):
    rows = [["conc", "rate"], *([cell, f"{k}{rate}"] for k, cell in enumerate(conc))]
    chosen = read(tmp_path, "".join(separator.join(row) + "\n" for row in rows))
    assert chosen.X.tolist() == [[700, 1000, 1500]]
    assert chosen.y.tolist() == [0.5, 10.5, 20.5]


@pytest.mark.parametrize("separator", ",;\t")
def test_three_decimals_are_decimals(tmp_path, separator):
    content = "conc,rate\n1.125,100.000\n2.375,1.500\n3.500,12.345\n".replace(",", separator)
    assert read(tmp_path, content).y.tolist() == [100, 1.5, 12.345]


def test_limits_are_read_in_the_first_rows_and_with_decimal_commas(tmp_path):
    chosen = read(tmp_path, "conc;rate\n0;<LOD\n0,1;< 0,02\n0,2;≤0,02\n1;0,5\n9;>1,500\n")
    assert chosen.y.tolist() == [0.02, 0.02, 0.5, 1.5]
    assert chosen.censored.tolist() == [-1, -1, 0, 1]
    assert chosen.empty_cells == {"rate": 1}


def test_a_first_column_without_a_name_is_used_unless_it_counts_rows(tmp_path):
    chosen = read(tmp_path, CLEAN.removeprefix("conc"))
    assert chosen.symbols == {"column 1": "column_1"}
    assert chosen.X.tolist() == [[0.02, 0.06, 1.1]]
    assert len(read(tmp_path, ",T,rate\n10,3,1\n20,1,2\n50,4,3\n").X) == 2
    assert read(tmp_path, ",rate\n1,3\n2,5\n3,6\n").X.tolist() == [[1, 2, 3]]
    shuffled = read(tmp_path, ",conc,rate\n3,0.02,76\n0,0.06,97.5\n1,1.1,207\n")
    assert shuffled.columns_left_out == {"column 1": "counts rows"}


@pytest.mark.parametrize("more", [[], ["None", "NA"]])
@pytest.mark.parametrize("note", ["", "Measured by Ann and Bo\n"])
def test_labels_stay_as_they_are_written(tmp_path, more, note):
    names = ["1.1", "1.10", "007", "7", "1E3", *more]
    rows = "".join(f"{name},{t},{3 - t}\n" for name in names for t in range(3))
    (tmp_path / "t.csv").write_text("run,t,A\n" + rows + note)
    (tmp_path / "start.csv").write_text("run,A\n1.10,5\n007,6\n")
    table = as_table(tmp_path / "t.csv", "t")
    found = select_runs(table, "t", None, (), "run", tmp_path / "start.csv", (), None, None)
    assert found.names == names
    np.testing.assert_equal(found.dataset.runs.known_starts[:5, 0], [np.nan, 5, 6, np.nan, np.nan])
    part = pickle.loads(pickle.dumps(table.take(np.arange(2, 7))))
    assert labels("run", part["run"], np.arange(5))[0] == names[:3]
    assert part.positions(np.array([0, 4])).tolist() == [2, 6]


@pytest.mark.parametrize(
    "header",
    [
        "conc,rate,,",
        "conc,rate,rate,rate",
        "conc,rate,,\n,1,2,3",
        "conc,rate,,\n,Rep 1,Rep 2,Rep 3",
    ],
)
def test_replicates_side_by_side_are_rows(tmp_path, header):
    chosen = read(tmp_path, header + "\n1,10,11,9\n2,20,,21\n4,30,29,31\n")
    assert chosen.X.tolist() == [[1, 1, 1, 2, 2, 4, 4, 4]]
    assert chosen.y.tolist() == [10, 11, 9, 20, 21, 30, 29, 31]
    assert chosen.rows.tolist() == [0, 0, 0, 1, 1, 2, 2, 2]
    assert chosen.rows_left_out == 0
    assert "replicates" in chosen.notes[0]


def test_a_state_without_replicates_counts_once(tmp_path):
    (tmp_path / "t.csv").write_text("t,A,,B\n0,10,11,1\n1,5,6,2\n2,2,3,4\n")
    found = select_runs(
        as_table(tmp_path / "t.csv", "t"), "t", None, (), None, None, (), None, None
    )
    assert np.isfinite(found.dataset.as_matrix()[1]).sum(axis=0).tolist() == [6, 3]


def test_different_columns_under_one_name_take_their_own(tmp_path):
    (tmp_path / "t.csv").write_text("t,Concentration,\n,A,B\n0,10,0\n1,5,5\n2,2,8\n")
    for expected in "tB":
        assert list(as_table(tmp_path / "t.csv", expected)) == ["t", "A", "B"]


def test_a_line_of_units_is_kept(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN.replace("rate\n", "rate\n(umol/L),mol/(L s)\n"))
    table = as_table(as_table(tmp_path / "t.csv", "rate").take(np.arange(2)))
    assert table.units == {"conc": "umol/L", "rate": "mol/(L s)"}


def test_a_total_without_a_label_is_left_out(tmp_path):
    chosen = read(tmp_path, "conc,rate\n1,5\n2,7\n3,8\n4,8.5\n6,9\n16,37.5\n")
    assert chosen.y.tolist() == [5, 7, 8, 8.5, 9]
    assert chosen.lines_left_out == {SUMMARIES: 1}


@pytest.mark.parametrize("first", ["z,n.d.,n.d.", "z,,", "z,0.01,<LOD"])
def test_a_first_row_without_values_is_still_a_row(tmp_path, first):
    chosen = read(tmp_path, NAMED.replace("rate\n", f"rate\n{first}\n"))
    assert chosen.rows.tolist() == [1, 2, 3]
    assert not chosen.lines_left_out


def test_settings_under_a_table_of_runs_are_no_run(tmp_path):
    rows = "".join(f"{run},{t},{3 - t}\n" for run in "ab" for t in range(4))
    (tmp_path / "t.csv").write_text("run,t,A\n" + rows + "\nTemperature,25\npH,7\n")
    assert as_table(tmp_path / "t.csv", "t").lines_left_out == {BELOW: 2}


@pytest.mark.parametrize("marks", [",.", ";,"])
def test_a_condition_above_its_series_counts_for_all_of_it(tmp_path, marks):
    content = "T,S,rate\n300.5,1,2\n,2.5,3\n,4,4\n320,1,4\n,2.5,7\n,4,9\n"
    chosen = read(tmp_path, content.translate(str.maketrans(",.", marks)))
    assert chosen.X.tolist() == [[300.5] * 3 + [320] * 3, [1, 2.5, 4] * 2]
    assert "'T'" in chosen.notes[0]
    measured_twice = "T,S,rate\n300,1,2\n,2,3\n,3,4\n320,4,5\n,5,7\n,6,9\n"
    assert read(tmp_path, measured_twice).columns_left_out == {"T": "mostly empty"}
