import numpy as np
import pytest

from jaxsr import InputError
from jaxsr.io.files import read_table
from jaxsr.io.selection import select

CLEAN = "conc,rate\n0.02,76\n0.06,97.5\n1.1,207\n"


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
    np.testing.assert_allclose(read(tmp_path, content).X[0], x, rtol=1e-15)


def test_rows_with_empty_cells_are_counted(tmp_path):
    assert read(tmp_path, CLEAN + "2,\n3,#DIV/0!\nn/a,4\n").rows_left_out == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (b"PK\x03\x04\x00\x00\x08\x00\x81\x8d", "not a text file"),
        ("1,2\n3,4\n5,6\n", "names its columns"),
        ("conc,rate\n", "no rows"),
        (CLEAN.replace("conc", "rate"), "two columns are named 'rate'"),
        (CLEAN + "2,5,300\n", "data row 4 has '300.*' in column 3"),
        (CLEAN + "<0.01,12\n", "'<0.01' in data row 4"),
        (CLEAN + "Total,380\n", "'Total' in data row 4"),
        ('conc,rate\n1,"1,200"\n2,"2,400"\n3,900\n', "decimals or thousands"),
        (
            "name,conc,rate\na,1,2\nb,2,3\nc,4,4\nMean,2.3,3\n",
            "'Mean' in data row 4 marks a summary",
        ),
        ("conc;rate\n0,5;900\n1,5;1.200\n2;2.400\n", "'1.200' could mark thousands"),
        (CLEAN + '3,"4\n', "cannot read"),
    ],
)
def test_a_bad_or_ambiguous_file_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)
