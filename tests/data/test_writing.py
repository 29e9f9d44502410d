import os

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cotarget.data.errors import InputError
from cotarget.data.files.reading import read_table
from cotarget.data.files.writing import check_destination, replacing, write_table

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


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    path = tmp_path / "model.nc"
    path.write_text("old")

    def write_half():
        with replacing(path) as temporary:
            temporary.write_text("half")
            raise failure

    with pytest.raises(failure):
        write_half()
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"model.nc": "old"}


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_permissions_are_those_of_an_ordinary_write(tmp_path):
    ordinary, path = tmp_path / "ordinary", tmp_path / "out.csv"
    ordinary.touch()
    write_table(TABLE, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    write_table(TABLE, path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_reported_before_writing(tmp_path):
    with pytest.raises(InputError, match="absent does not exist"), replacing(tmp_path / "absent/m"):
        pass


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent/out.csv", "does not exist"),
        ("folder", "is a folder"),
        ("out.json", "one of .csv, .tsv, .xlsx, .parquet"),
        ("folder/../in.csv", "is also an input"),
    ],
)
def test_bad_destinations_are_refused(tmp_path, name, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / "in.csv").touch()
    with pytest.raises(InputError, match=message):
        check_destination(tmp_path / name, inputs=[tmp_path / "in.csv"], table=True)
