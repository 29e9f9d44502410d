import datetime as dt
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cotarget.data.errors import InputError
from cotarget.data.files.carrying import carried
from cotarget.data.files.reading import TableFile, read_table
from cotarget.data.files.writing import has_types, write_table

SUFFIXES = [".csv", ".tsv", ".xlsx", ".parquet"]
IDS = ["=1+1", "'=1+1", "@a", "-ve", "+1+1", "-", "+", "-1", "'-1", "007", "NA", "#N/A", 'é,"x"']
TABLE = pd.DataFrame({"subject": IDS, "=f": -np.arange(len(IDS)) / 8, "n": range(len(IDS))})


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_written_table_reads_back(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_table(TABLE.set_axis(IDS), path)
    pd.testing.assert_frame_equal(read_table(path), TABLE, check_exact=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_numbers_words_and_blanks_can_share_a_column(tmp_path, suffix):
    table = pd.DataFrame({"subject": pd.Categorical(["=a", "b", "b"]), "f": [-1.5, "<1", np.nan]})
    write_table(table, tmp_path / f"out{suffix}")
    read = read_table(tmp_path / f"out{suffix}").fillna("blank")
    assert read.to_dict("list") == {"subject": ["=a", "b", "b"], "f": [-1.5, "<1", "blank"]}


def test_standard_output_protects_formulas_alone(capsys):
    write_table(pd.DataFrame({"=id": ["=1+1", "-", "+", "-1", "é"], "f": -0.5}), None)
    assert capsys.readouterr().out == "'=id,f\n'=1+1,-0.5\n-,-0.5\n+,-0.5\n-1,-0.5\né,-0.5\n"


def test_a_workbook_holds_text_as_text(tmp_path):
    write_table(TABLE, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in sheet["A"][1:]] == IDS
    assert {cell.data_type for cell in sheet["A"] + sheet[1]} == {"s"}
    assert sheet["B3"].value == -0.125


def test_a_table_too_long_for_a_sheet_is_refused(tmp_path):
    with pytest.raises(InputError, match="too large for a sheet"):
        write_table(pd.DataFrame({"f": np.zeros(2**20)}), tmp_path / "out.xlsx")


def test_a_cell_too_long_for_a_sheet_is_not_cut(tmp_path):
    with pytest.raises(InputError, match="'note' has a cell of 40,000 characters"):
        write_table(pd.DataFrame({"note": ["a" * 40_000]}), tmp_path / "out.xlsx")


def carry(source, name, **options):
    """The columns of `source` as they are in the file `name`."""
    path, file = source.with_name(name), TableFile(source, text=["subject"])
    write_table(carried(file, with_types=has_types(path), **options), path)
    if path.suffix == ".xlsx":
        return {
            name: cells
            for name, *cells in zip(*openpyxl.load_workbook(path).active.values, strict=True)
        }
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    return pd.read_csv(path, dtype=str, na_filter=False).to_dict("list")


def assert_same(found, expected):
    assert found == expected
    for name, cells in expected.items():  # True equals 1
        assert [type(each) is bool for each in found[name]] == [
            type(each) is bool for each in cells
        ]


DAY, NOON = dt.datetime(2021, 5, 6), dt.datetime(2021, 5, 6, 12, 30)
CODES = {
    "subject": ["1", "2", "3"],
    "padded": ["007", "12", "13"],
    "long": ["1234567890123456", "1234567890123457", "1"],
    "lesion": ["1.1", "1.10", "2.1"],
    "grade": ["none", "NA", "2"],
    "no_date": ["2021-02-30", "2021-02-03", "2021-02-04"],
}
TYPED = CODES | {
    "size": ["2.50", "NA", "-1.25"],
    "count": ["3", "", "5"],
    "seen": ["TRUE", "false", ""],
    "day": ["2021-05-06", "", "2021-05-06"],
    "time": ["2021-05-06 12:30:00", "2021-05-06", "NA"],
    "psa": ["1.5", "<0.5", "2.5"],
}


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_text_is_carried_as_typed_or_with_the_types_that_it_spells(tmp_path, separator, mark):
    source = tmp_path / "in.csv"
    text = pd.DataFrame(TYPED).to_csv(sep=separator, index=False).replace(".", mark)
    source.write_text(text.replace("\n", "\n" + separator * 11 + "\n", 1))
    psa = ["1.5", f"<0{mark}5", "2.5"]
    assert carry(source, "out.csv") == TYPED | {"psa": psa}
    values = CODES | {
        "size": [2.5, None, -1.25],
        "count": [3, None, 5],
        "seen": [True, False, None],
    }
    values["time"] = [NOON, DAY, None]
    assert_same(
        carry(source, "out.xlsx"), values | {"day": [DAY, None, DAY], "psa": [1.5, psa[1], 2.5]}
    )
    assert_same(
        carry(source, "out.parquet"), values | {"day": [DAY.date(), None, DAY.date()], "psa": psa}
    )
    assert pq.read_schema(tmp_path / "out.parquet").field("count").type == pa.int64()
    assert carry(source, "out.xlsx", measured=["Lesion"])["lesion"] == [1.1, 1.1, 2.1]


def test_a_workbook_keeps_its_types(tmp_path):
    cells = {
        "subject": [7, 8, 9],
        "text": ["007", "12", "1234567890123456"],
        "size": [1.5, 2, None],
        "seen": [True, False, None],
        "time": [DAY, NOON, "NA"],
        "hour": [dt.time(9, 30), None, None],
        "mixed": [0.5, "#REF!", True],
    }
    book = openpyxl.Workbook()
    for row in [list(cells), [], *zip(*cells.values(), strict=True)]:
        book.active.append(row)
    book.save(source := tmp_path / "in.xlsx")
    assert_same(carry(source, "out.xlsx"), cells)
    as_one_type = {"time": [DAY, NOON, None], "mixed": ["0.5", "#REF!", "True"]}
    assert_same(carry(source, "out.parquet"), cells | as_one_type)
    assert carry(source, "out.csv")["seen"] == ["TRUE", "FALSE", ""]


def test_a_workbook_s_text_loses_its_decimal_comma(tmp_path):
    pd.DataFrame({"subject": ["1,5", "b"], "f": ["2,5", 3.5]}).to_excel(
        tmp_path / "in.xlsx", index=False
    )
    for suffix in SUFFIXES:
        write_table(
            carried(
                TableFile(tmp_path / "in.xlsx", text=["subject"]), with_types=suffix in SUFFIXES[2:]
            ).assign(p="0.5"),
            path := tmp_path / f"out{suffix}",
        )
        assert read_table(path).to_numpy().tolist() == [["1,5", 2.5, 0.5], ["b", 3.5, 0.5]]


def test_parquet_keeps_its_types_and_a_sheet_loses_no_digit(tmp_path):
    table = pa.table(
        {
            "subject": [1234567890123456, 7],
            "key": [2**62 + 1, None],
            "small": pa.array([1, None], pa.int8()),
            "f": pa.array([0.5, None], pa.float32()),
            "seen": [True, None],
            "price": [Decimal("1.50"), None],
            "born": [dt.date(1899, 1, 2), DAY.date()],
            "zoned": [NOON.replace(tzinfo=dt.UTC), None],
            "site": pa.array(["=a", "b"]).dictionary_encode(),
            "box": [[1, 2], None],
        }
    )
    pq.write_table(table, source := tmp_path / "in.parquet")
    carry(source, "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(pq.read_table(source))
    assert len(pd.read_parquet(tmp_path / "out.parquet")) == 2
    assert carry(source, "out.xlsx") == {
        "subject": ["1234567890123456", "7"],
        "key": [str(2**62 + 1), None],
        "small": [1, None],
        "f": [0.5, None],
        "seen": [True, None],
        "price": [1.5, None],
        "born": ["1899-01-02", DAY],
        "zoned": ["2021-05-06 12:30:00+00:00", None],
        "site": ["=a", "b"],
        "box": ["[1, 2]", None],
    }
    assert carry(source, "out.csv")["key"] == [str(2**62 + 1), ""]
