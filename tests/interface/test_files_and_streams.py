"""The commands among pipes, encodings, full disks and the habits of Windows."""

import errno
import gzip
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pandas as pd
import pytest
import xarray as xr
from conftest import REFERENCE
from matplotlib.figure import Figure

import cotarget as ct
from cotarget.cli import main
from cotarget.data.errors import progress

TRAIN, NEW = REFERENCE / "train.csv", REFERENCE / "new.csv"
MODEL = REFERENCE.with_name("saved") / "format-3.nc"
QUICK = ["--method", "quadrature", "--draws", "50"]

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/fd, /dev/full or limits")


@pytest.fixture
def piped():
    """What a shell makes of <(cat file)."""
    ends = []

    def pipe(path):
        read, write = os.pipe()
        os.write(write, path.read_bytes())
        os.close(write)
        ends.append(read)
        return f"/dev/fd/{read}"

    yield pipe
    for end in ends:
        os.close(end)


@pytest.fixture
def process(tmp_path):
    def start(*arguments, most_bytes=None, stdout=subprocess.PIPE, **environment):
        def limit():
            import resource

            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

        return subprocess.run(
            [sys.executable, "-B", "-m", "cotarget", *map(str, arguments)],
            cwd=tmp_path,
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            # Under a limit of 0 bytes joblib warns that it has no semaphores.
            env=os.environ | {"TMPDIR": str(tmp_path), "JOBLIB_MULTIPROCESSING": "0"} | environment,
            preexec_fn=None if most_bytes is None else limit,
        )

    return start


@linux
@pytest.mark.parametrize(
    "before",
    [
        ["predict", MODEL],
        ["score", MODEL],
        ["cv", *QUICK, "--baselines", "none"],
        ["compare", *QUICK],
    ],
    ids=lambda words: words[0],
)
def test_a_pipe_and_gzip_give_what_the_file_does(run, piped, before):
    Path("t.csv.gz").write_bytes(gzip.compress(TRAIN.read_bytes()))
    written = set()
    for source in (TRAIN, piped(TRAIN), "t.csv.gz"):
        run(
            *before,
            source,
            "--out",
            "out.csv",
            *["--kernel", "compound"] * (before[0] == "compare"),
        )
        written.add(Path("out.csv").read_text())
    assert len(written) == 1


@linux
def test_a_report_has_the_digest_of_a_pipe(run, piped, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
    run("report", piped(TRAIN), "--out", "r.html", *QUICK, "--folds", 2)
    assert hashlib.sha256(TRAIN.read_bytes()).hexdigest() in Path("r.html").read_text("utf-8")


def test_every_command_that_reads_a_table_takes_an_encoding(run, train):
    for command in main.commands.values():
        names = {each.name for each in command.params}
        assert ("encoding" in names) == bool(names & {"table", "files"})
    train.replace({"a": "норма", "b": "опухоль"}).to_csv("t.csv", index=False, encoding="cp1251")
    Path("loss.csv").write_text("truth,норма,опухоль\nнорма,0,1\nопухоль,4,0\n", "cp1251")  # noqa: RUF001
    assert "--encoding" in run("fit", "t.csv", "--out", "m.nc", *QUICK).stderr
    run("fit", "t.csv", "--out", "m.nc", *QUICK, "--encoding", "cp1251")
    result = run("predict", "m.nc", "t.csv", "--loss", "loss.csv", "--encoding", "cp1251")
    assert "p_норма,p_опухоль" in result.stdout
    assert "--encoding" not in result.stderr


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_predictions_from_decimal_commas_can_be_scored(run, train, suffix):
    train.assign(size=train["f1"] + 9).to_csv("t.csv", sep=";", decimal=",", index=False)
    run("predict", MODEL, "t.csv", "--out", f"out{suffix}")
    assert run("score", MODEL, f"out{suffix}").stdout == run("score", MODEL, TRAIN).stdout
    assert ct.read_table(f"out{suffix}")["size"].tolist() == pytest.approx(list(train["f1"] + 9))


def test_boolean_labels_survive_a_change_of_format(run, train):
    train.assign(label=train["label"] == "b").to_excel("t.xlsx", index=False)
    run("fit", "t.xlsx", "--out", "m.nc", *QUICK)
    run("predict", "m.nc", "t.xlsx", "--out", "out.parquet")
    assert pd.read_parquet("out.parquet")["label"].dtype == bool
    for table in ("t.xlsx", "out.parquet"):
        run("score", "m.nc", table, "--scores", f"{table}.csv")
    assert Path("t.xlsx.csv").read_text() == Path("out.parquet.csv").read_text()


@pytest.mark.parametrize(
    "words",
    [
        ["fit", "--out", "m.nc"],
        ["cv", "--classes", "a,b"],
        ["score", MODEL],
        ["check", "--ordered"],
    ],
    ids=lambda words: words[0],
)
def test_a_label_column_that_is_all_blank(run, train, words):
    train.assign(label=None).to_csv("t.csv", index=False)
    assert "has no label. No row has one." in run(*words, "t.csv", status=2).stderr


def test_square_brackets_in_a_pattern_are_text(run, train):
    table = train.assign(f1=train["f1"] + 20, f2=train["f2"] + 20)
    table.rename(columns={"f1": "Size [mm3]", "f2": "sum"}).to_csv("t.csv", index=False)
    said = run("fit", "t.csv", "--out", "m.nc", *QUICK, "--log", "*[mm3]").stdout
    assert "log Size [mm3], sum, f3" in said
    said = run("fit", TRAIN, "--out", "m.nc", "--features", "f[12]", status=2).stderr
    assert "square brackets are text" in said


@linux
@pytest.mark.parametrize(
    "words",
    [
        ["fit", "absent.csv", "--out", "m.nc"],
        ["predict", "absent.nc", "absent.csv", "--pages", "pages"],
        ["study", "absent", "--out", "s.nc"],
        ["demo", "--out", "demo"],
    ],
    ids=lambda words: words[0],
)
def test_a_full_disk_is_found_before_any_work(process, tmp_path, words):
    done = process(*words, most_bytes=0)
    assert re.fullmatch(
        rf"Error: {words[-1]} cannot be written \(File too large\).*\n", done.stderr
    )
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])


@linux
@pytest.mark.parametrize(
    "words",
    [
        ["fit", TRAIN, *QUICK, "--out", "m.nc"],
        ["predict", MODEL, TRAIN, "--subjects", "s.csv", "--out", "out.csv"],
        ["predict", MODEL, TRAIN, "--out", "out.xlsx"],
        ["predict", MODEL, TRAIN, "--out", "out.parquet"],
    ],
    ids=lambda words: words[-1],
)
def test_a_disk_that_fills_gives_one_message_and_no_file(process, tmp_path, words):
    done = process(*words, most_bytes=3000)
    assert re.fullmatch(
        rf"Error: {words[-1]} cannot be written \(File too large\).*\n", done.stderr
    )
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])


def test_a_fit_that_cannot_be_written_is_kept_elsewhere(run, tmp_path, monkeypatch, new):
    def fail_once(_):
        monkeypatch.setattr(os, "fsync", lambda _: None)
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", fail_once)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    said = run("fit", TRAIN, "--out", "m.nc", *QUICK, status=2).stderr
    (kept,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert re.search(rf"Error: m.nc .*quota.* kept as {re.escape(str(kept))}", said)
    assert len(ct.load(kept).predict(new)) == len(new)


def test_a_study_is_written_as_netcdf(run):
    run("study", "table3", "--replicates", 2, "--out", "s.nc")
    assert xr.load_dataset("s.nc").sizes["replicate"] == 2


@linux
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("failure", ["No space left", "Broken pipe", "File too large"])
def test_standard_output_that_fails(process, tmp_path, failure, unbuffered):
    if failure == "Broken pipe":
        read, stdout = os.pipe()
        os.close(read)
    else:
        name = "/dev/full" if failure == "No space left" else tmp_path / "redirected"
        stdout = os.open(name, os.O_WRONLY | os.O_CREAT)
    words = ["predict", MODEL, TRAIN, "--subjects", "s.csv"]
    done = process(*words, stdout=stdout, most_bytes=3000, PYTHONUNBUFFERED=unbuffered)
    os.close(stdout)
    assert re.fullmatch(rf"Error: Standard output cannot be written \({failure}.*\n", done.stderr)
    assert (done.returncode, (tmp_path / "s.csv").exists()) == (2, False)


@linux
def test_help_on_a_full_disk(process):
    with Path("/dev/full").open("w") as full:
        done = process("--help", stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_greek_under_a_legacy_code_page(process, tmp_path, train):
    train.rename(columns={"f1": "Δ"}).to_csv(tmp_path / "t.csv", index=False)
    done = process("fit", "t.csv", "--out", "m.nc", *QUICK, PYTHONIOENCODING="cp1252")
    assert "Δ, f2, f3" in done.stdout, done.stderr


def test_on_windows_patterns_reach_the_command_and_files_still_expand(run, monkeypatch, tmp_path):
    settings, start = [], click.Group.main
    monkeypatch.setattr(click.Group, "main", lambda *a, **k: settings.append(k) or start(*a, **k))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("first.nc", "second.nc"):
        Path(name).write_bytes(MODEL.read_bytes())
    run("compare", "*.nc", "--out", "~/ranks.csv")
    assert len(pd.read_csv("ranks.csv")) == 2
    assert settings[0]["windows_expand_args"] is False


def test_without_standard_error(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(sys, "stderr", None)
    assert list(progress([1, 2], "Counting")) == [1, 2]
    with pytest.raises(SystemExit, match="2"):
        main(["predict", str(MODEL), str(tmp_path / "absent.csv")])
    sys.stderr.close()
    assert capsys.readouterr().out == ""
