import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cotarget.data.errors import CotargetWarning, InputError
from cotarget.data.files.reading import TableFile, read_table

CLEAN = "subject,label,BF,n\n007,tumor,-1.5,3\n7,NA,1250.25,4\nMüller,None,0.125,5\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.DataFrame(
    {
        "subject": ["007", "7", "Müller"],
        "label": ["tumor", "NA", "None"],
        "BF": [-1.5, 1250.25, 0.125],
        "n": [3, 4, 5],
    }
)
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "grouped by points": GERMAN.replace("1250", "1.250"),
    "grouped by spaces": GERMAN.replace("1250", "1\u202f250"),
    "grouped by commas": CLEAN.replace("1250.25", '"1,250.25"'),
    "separator line": "sep=;\n" + GERMAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed": CLEAN.replace("ü", "u\u0308"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "titles": "Perfusion, liver, CT, baseline, all sites\nExported,2024\n\n" + CLEAN,
    "title with commas above semicolons": "Perfusion, liver, CT\n" + GERMAN,
    "title of two lines": '"Perfusion\nstudy",,,\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("n,\n", "n\n"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "spaces before quotes": CLEAN.replace(",tumor", ', "tumor"'),
    "unicode minus": CLEAN.replace("-", "\u2212"),
}


def read_rows(path, **options):
    return TableFile(path, **options).rows


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_give_the_clean_table(saved, form):
    pd.testing.assert_frame_equal(read_table(saved(FORMS[form])), EXPECTED)


@pytest.mark.parametrize("form", FORMS)
def test_the_header_is_found_without_knowing_its_names(saved, form):
    table = read_table(saved(FORMS[form]), subject="patient", label="tissue")
    pd.testing.assert_frame_equal(table[["BF", "n"]], EXPECTED[["BF", "n"]])


@pytest.mark.parametrize("names", [["患者", "\u0251", "æ"], ["é"]])
@pytest.mark.parametrize("rows_before", [0, 3000])
def test_rare_letters_survive(saved, names, rows_before):
    rows = "".join(f"{name},1\n" for name in ["a"] * rows_before + names)
    assert list(read_table(saved(f"subject,f\n{rows}"))["subject"][rows_before:]) == names


@pytest.mark.parametrize("rows_before", [0, 3000])
def test_windows_1252_is_assumed_aloud(saved, rows_before):
    rows = "".join(f"{name},1\n" for name in ["a"] * rows_before + ["José", "µ", "Œuvre"])
    with pytest.warns(CotargetWarning, match="read as Windows-1252, which gives 'é'.*--encoding"):
        table = read_table(saved(f"subject,f\n{rows}".encode("cp1252")))
    assert list(table["subject"][rows_before:]) == ["José", "µ", "Œuvre"]


@pytest.mark.parametrize(
    ("label", "encoding"),
    [("肿瘤", "gbk"), ("опухоль", "cp1251"), ("łagodny", "cp1250"), ("腫瘍、", "shift_jis")],
)
def test_other_encodings_are_named_or_asked_for(saved, label, encoding):
    path = saved(f"subject,label,f\na,{label},1.5\n".encode(encoding))
    assert read_table(path, encoding=encoding)["label"].tolist() == [label]
    # In the tests a warning is raised.
    with pytest.raises((CotargetWarning, InputError), match="--encoding"):
        read_table(path)
    for wrong in ("utf-8", "klingon", "base64"):
        with pytest.raises(InputError, match=f"this is not {wrong} .*--encoding"):
            read_table(path, encoding=wrong)


def test_a_named_encoding_may_have_a_byte_order_mark(saved):
    path = saved(CLEAN.replace("subject", '"subject"').encode("utf-8-sig"))
    pd.testing.assert_frame_equal(read_table(path, encoding="utf-8"), EXPECTED)


def test_gzip(saved):
    packed = gzip.compress(GERMAN.encode())
    pd.testing.assert_frame_equal(read_table(saved(packed, "t.CSV.GZ")), EXPECTED)
    for broken in (packed[:-12], CLEAN, packed[:12] + b"\xff" * 40):
        with pytest.raises(InputError, match="not a complete gzip file"):
            read_table(saved(broken, "t.csv.gz"))


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx", "t.parquet"])
def test_the_limit_is_on_the_uncompressed_table(tmp_path, monkeypatch, name):
    table, path = (
        pd.DataFrame({"subject": ["a" * 30] * 2000} | dict.fromkeys("fghij", 1)),
        tmp_path / name,
    )
    {".xlsx": table.to_excel, ".parquet": table.to_parquet}.get(path.suffix, table.to_csv)(path)
    monkeypatch.setattr("cotarget.data.files.cells.MOST_BYTES", 80_000)
    assert name == "t.csv" or path.stat().st_size < 80_000
    with pytest.raises(InputError, match="larger than the limit"):
        read_table(path)


@pytest.mark.parametrize("note", ["word " * 31_999 + "words", "a,\n" * 400_000 + "z"], ids=len)
@pytest.mark.parametrize("rows_before", [0, 200])
def test_a_very_long_cell(saved, note, rows_before):
    table = read_table(saved("subject,note,f\n" + "a,b,1\n" * rows_before + f'a, "{note}",2\n'))
    assert table.iloc[-1].tolist() == ["a", note, 2]


@pytest.mark.parametrize("blank", ["", ",", " "])
def test_rows_are_numbered_as_in_the_file(saved, blank):
    path = saved(f"Title\n\n Subject ,f\n01,1.5\n{blank}\n2,2\n")
    table = read_rows(path, text=["subject", "absent"], required=["SUBJECT"])
    assert table.index.name == "row"
    assert table["Subject"].to_dict() == {4: "01", 6: "2"}


def test_a_cell_of_two_lines_is_one_row(saved):
    table = read_rows(saved('f,note\n1,"a\nb"\n2,c\n'))
    assert table["note"].to_dict() == {2: "a\nb", 3: "c"}


def test_a_title_that_mentions_a_column_is_not_the_header(saved):
    table = read_table(saved("Subject,Perfusion\nsubject,a,b\n1,2,3\n"))
    assert list(table) == ["subject", "a", "b"]


def test_column_names_may_be_numbers(saved):
    assert list(read_table(saved("Spectra\nsubject,400,410\na,1,2\n"))) == ["subject", "400", "410"]


def test_the_exact_spelling_is_preferred(saved):
    table = read_rows(saved("Label,label\n1,2\n"), text=["label"])
    assert table.loc[2].tolist() == [1, "2"]


@pytest.mark.parametrize(
    ("cells", "values", "kind"),
    [
        (["1", "-2", "+3"], [1, -2, 3], "i"),
        (["1.0", "2e3", "-inf"], [1.0, 2000.0, -np.inf], "f"),
        (["1.5", "NA", "n/a", "#N/A", "NaN", ""], [1.5, *[None] * 5], "f"),
        (["1.5", "<0.5", "n/a?", "NA"], [1.5, "<0.5", "n/a?", None], "O"),
        (["007", "7"], ["007", "7"], "O"),
        (["007", "A1"], ["007", "A1"], "O"),
        (["9007199254740993", "1"], ["9007199254740993", "1"], "O"),
        (["1234567890123456", ""], ["1234567890123456", None], "O"),
        (["left", "NA", ""], ["left", "NA", None], "O"),
    ],
)
def test_column_types(saved, cells, values, kind):
    column = read_table(saved("subject,f\n" + "".join(f"s,{cell}\n" for cell in cells)))["f"]
    assert column.dtype.kind == kind
    assert [None if pd.isna(value) else value for value in column] == values


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", "."), (";", ",")])
def test_floats_are_exact(tmp_path, separator, mark):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"n": range(500), "f": rng.normal(size=500) * np.logspace(-30, 30, 500)})
    table.to_csv(tmp_path / "t.csv", sep=separator, decimal=mark, index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv"), table, check_exact=True)


@pytest.mark.parametrize(
    ("content", "decimal", "value"),
    [
        ("subject;f\na;1,234\n", ",", 1.234),
        ("subject;f\na;1,234\n", ".", 1234),
        ("subject,f\na,1.234\n", None, 1.234),
        ("subject\tf\na\t1.234\n", ",", 1234),
        ("subject;f;g\na;1,234;0,5\n", None, 1.234),
        ("subject;f;g\na;1.234;0,5\n", None, 1234),
        ('subject,f,g\na,"1,234",0.5\n', None, 1234),
        ("subject;f\n1.5;2,5\n", None, 2.5),
    ],
)
def test_one_decimal_mark_serves_the_table(saved, content, decimal, value):
    assert read_table(saved(content), decimal=decimal)["f"].tolist() == [value]


@pytest.mark.parametrize(
    ("content", "first"),
    [
        (",subject,f\n0,a,1.5\n1,a,2.5\n", "Unnamed: 0"),
        ('"subject"\t"f"\n"1"\t"a"\t1.5\n"2"\t"a"\t2.5\n', "Unnamed: 0"),
        ('"subject" "f"\n"1" "a" 1.5\n"2" "a" 2.5\n', "Unnamed: 0"),
        (",Unnamed: 0,subject,f\n0,0,a,1.5\n1,1,a,2.5\n", "Unnamed: 0.1"),
    ],
)
def test_row_numbers_of_pandas_and_r_are_unnamed(saved, content, first):
    table = read_table(saved(content))
    assert table.columns[0] == first
    assert table[["subject", "f"]].to_numpy().tolist() == [["a", 1.5], ["a", 2.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("subject;f\na;1\nb;1,234\n", "row 3, column 'f' has '1,234'.*decimal=.*--decimal"),
        ("subject;f\na;1.234\n", "row 2, column 'f' has '1.234', which may mean 1.234 or 1234"),
        ('subject,f\na,1.1\nb,"1,234"\n', "row 3, column 'f' has '1,234', which may mean"),
        ("subject\tf\tg\na\t0.5\t1,5\n", "marks differ: row 2, column 'f' has '0.5', but.*'1,5'"),
        ("subject,f,f\na,1,2\n", "names 'f' more than once"),
        ("subject,f\na,1\nb,2,5\n", "row 3 has 3 cells, but the header in row 1 has 2"),
        ("subject,f\n1,1,5\n1,2,5\n", "row 2 has 3 cells"),
        ("subject,f\na,1.5\n\nsubject,f\nb,2\n", "row 4 repeats the header"),
        ('subject,f\na,1\nb,"2\nc,3\n', "row 3 has a quotation mark"),
        ("subject,f\n", "no rows under the header"),
        ("subject,f\n,\n", "no rows under the header"),
        ("", "nothing in it"),
        ("a,1.5\nb,2.5\n", "no header with 'subject'"),
        ("Title\npatient;f\na;1,5\n", "no column named 'subject'. Row 2 has.* 'patient', 'f'"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a table in text form"),
    ],
)
def test_bad_files_are_explained(saved, content, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read_rows(saved(content), text=["subject"], required=["subject"])


def test_bad_paths_and_options_are_explained(saved, tmp_path):
    for path, message in [
        (tmp_path / "absent.csv", "absent.csv: cannot be read"),
        (tmp_path / "absent.xlsx", "absent.xlsx: cannot be read"),
        (tmp_path, "is a folder"),
        (saved(CLEAN, "t.xlsx"), "not a readable workbook"),
        (saved(CLEAN, "t.parquet"), "not a complete Parquet file"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(path)
    with pytest.raises(InputError, match=r"decimal mark must be .* not 'comma'"):
        read_table(saved(CLEAN), decimal="comma")


def test_the_columns_settle_the_sheet(workbook):
    path = workbook(
        notes=[["Read me", "first"]],
        regions=[
            [],
            [None, "Title"],
            [None, "subject", "f"],
            [None, 7, 1.234],
            [],
            [None, "07", "2,5"],
        ],
    )
    table = read_rows(path, text=["subject"], required=["subject"])
    assert table.to_dict() == {"subject": {4: "7", 6: "07"}, "f": {4: 1.234, 6: 2.5}}
    assert list(read_table(path, subject="patient")) == ["subject", "f"]


def test_a_second_sheet_with_the_columns_is_mentioned(workbook):
    path = workbook(train=[["subject", "f"], ["a", 1]], test=[["subject", "f"], ["b", 2]])
    with pytest.warns(CotargetWarning, match="read sheet 'train' only.*'test'.*--sheet"):
        assert read_table(path)["f"].tolist() == [1]
    assert read_table(path, sheet="Test")["f"].tolist() == [2]
    with pytest.raises(InputError, match=r"no sheet named 'new'.*'train', 'test'"):
        read_table(path, sheet="new")


def test_parquet_follows_the_same_rules(tmp_path):
    path = tmp_path / "t.parquet"
    source = pd.DataFrame(
        {"subject": [7.0, np.nan], "label": pd.Categorical([" a", "NA"]), "f": [0.1, 1 / 3]},
        index=["x", "y"],
    )
    source.to_parquet(path)
    assert read_rows(path, text=["subject", "label"]).fillna({"subject": "blank"}).to_dict() == {
        "subject": {1: "7", 2: "blank"},
        "label": {1: "a", 2: "NA"},
        "f": {1: 0.1, 2: 1 / 3},
    }
    with pytest.raises(InputError, match=r"no column named 'patient'.*'subject', 'label', 'f'"):
        read_rows(path, required=["patient"])


def test_a_csv_file_loads_no_other_reader():
    script = (
        "import sys; from cotarget import read_table; read_table(sys.argv[1]);"
        "print({'openpyxl', 'python_calamine', 'pyarrow.parquet'} & set(sys.modules))"
    )
    sample = Path(__file__).parents[1] / "reference" / "train.csv"
    assert subprocess.check_output([sys.executable, "-c", script, sample]).strip() == b"set()"
