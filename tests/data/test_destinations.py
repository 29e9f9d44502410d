import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cotarget.data.errors import InputError
from cotarget.data.files.destinations import all_or_none, check_destination, write_file

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or permissions")


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_text() for p in folder.rglob("*")}


def write_set(folder):
    with all_or_none(folder / "pages"):
        for name in ("old", "pages/1", "new"):
            write_file(folder / name, b"new")


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_in_the_last_file_leaves_the_old_set(tmp_path, monkeypatch, failure, raised):
    def fail_third(_, calls=[]):  # noqa: B006
        calls.append(1)
        if len(calls) == 3:
            raise failure

    (tmp_path / "old").write_text("old")
    monkeypatch.setattr(os, "fsync", fail_third)
    with pytest.raises(raised):
        write_set(tmp_path)
    assert contents(tmp_path) == {"old": "old"}


def test_an_interrupt_among_the_moves_completes_the_new_set(tmp_path, monkeypatch):
    def move_and_stop(draft, path):
        monkeypatch.undo()
        draft.replace(path)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", move_and_stop)
    with pytest.raises(KeyboardInterrupt):
        write_set(tmp_path)
    assert contents(tmp_path) == {"old": "new", "new": "new", "pages": False, "pages/1": "new"}


@posix
@pytest.mark.parametrize(
    ("name", "during"), [("m.nc", "os.fsync"), ("t.xlsx", "zipfile.ZipFile.write")]
)
def test_sigterm_leaves_nothing_here_or_in_the_temporary_folder(tmp_path, name, during):
    script = (
        "import os, pathlib, signal, zipfile, pandas\n"
        "from cotarget.data.files.writing import write_file, write_table\n"
        f"{during} = lambda *_: signal.raise_signal(signal.SIGTERM)\n"
        f"path = pathlib.Path({name!r})\n"
        "write_file(path, b'new') if path.suffix == '.nc' else "
        "write_table(pandas.DataFrame({'f': [1]}), path)"
    )
    (tmp_path / name).write_text("old")
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True
    )
    assert (done.returncode, done.stderr) == (128 + signal.SIGTERM, b"")
    assert contents(tmp_path) == {name: "old"}


def test_a_program_keeps_its_signal_handlers(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    write_file(tmp_path / "out", b"")
    assert signal.getsignal(signal.SIGTERM) == before


@posix
def test_permissions_and_links_are_those_of_an_ordinary_write(tmp_path):
    ordinary, path, link = tmp_path / "ordinary", tmp_path / "out.csv", tmp_path / "link"
    ordinary.touch()
    write_file(path, b"")
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    write_file(link, b"new")
    assert (path.stat().st_mode & 0o777, path.read_text()) == (0o600, "new")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent/out.csv", "does not exist"),
        ("folder", "is a folder"),
        ("folder/../in.csv", "is also an input"),
        pytest.param("a" * 300, "cannot be written", id="long name"),
    ],
)
def test_bad_destinations_are_refused(tmp_path, name, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / "in.csv").touch()
    with pytest.raises(InputError, match=message):
        check_destination(tmp_path / name, [tmp_path / "in.csv"])
