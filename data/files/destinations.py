"""Put bytes on disk so that a file, or a set of files, is either complete or untouched."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ..errors import InputError, WriteError

_pending: ContextVar[dict[Path, bytes] | None] = ContextVar("pending_files", default=None)


def check_destination(path: Path, inputs: Sequence[Path] = ()) -> None:
    """Refuse, before any long work, a path that its result could not or must not be written to."""
    if path.is_dir():
        raise WriteError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise WriteError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    with writing_to(path):
        with suppress(FileNotFoundError):
            path.stat()  # which, unlike `exists`, tells of a name that is too long
            if any(each.exists() and path.samefile(each) for each in inputs):
                raise InputError(f"{path} is also an input and would be lost. Choose another name.")
            if not path.is_file():
                raise WriteError(f"{path} cannot be replaced. Choose another name.")
            path.open("r+b").close()  # on Windows this fails while Excel has the file open
        _try_writing_in(path.resolve().parent)


def check_folder(path: Path) -> None:
    """Likewise, a folder that could not be made or written in."""
    with writing_to(path):
        _try_writing_in(path if path.exists() else path.resolve().parent)


def write_file(path: Path, content: bytes) -> None:
    if (pending := _pending.get()) is None:
        _replace({path: content})
    else:
        pending[path] = content


@contextmanager
def all_or_none(folder: Path | None = None) -> Iterator[None]:
    """Hold back `write_file` to the end of the context, and then make any new `folder` too."""
    files: dict[Path, bytes] = {}
    with _pending.set(files):
        yield
    _replace(files, folder)


def write_standard_output(content: bytes | str) -> None:
    if sys.stdout is None:
        if isinstance(content, bytes):  # a table is the result itself, and text only tells of it
            raise WriteError("There is no standard output. Name a file to write (--out).")
        return
    with writing_to("Standard output"):
        if isinstance(content, str):
            print(content, flush=True)
            return
        sys.stdout.flush()
        rest = memoryview(content)
        while rest:  # under PYTHONUNBUFFERED a write may take only a part
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()


@contextmanager
def writing_to(place: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Choose another place."
        if isinstance(error, BrokenPipeError):
            remedy = "The program that read it has stopped."
        elif isinstance(error, PermissionError):
            remedy = "Close it if it is open in another program, or choose another place."
        reason = error.strerror or error
        raise WriteError(f"{place} cannot be written ({reason}). {remedy}") from error


@contextmanager
def exiting_cleanly() -> Iterator[None]:
    """Let SIGTERM and SIGHUP run the code that removes temporary files, as Ctrl-C does.

    Only while there are such files: a handler would have to wait for a fit's compiled code.
    """
    with ExitStack() as handlers:
        is_main = threading.current_thread() is threading.main_thread()
        for number in signal.Signals if is_main else ():
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                handlers.callback(signal.signal, number, signal.SIG_DFL)
                signal.signal(number, lambda received, _: sys.exit(128 + received))
        yield


def _try_writing_in(folder: Path) -> None:
    """Permissions alone say nothing of a full disk or a quota."""
    with exiting_cleanly(), tempfile.TemporaryFile(dir=folder) as file:
        file.write(b"\0")


def _replace(files: dict[Path, bytes], folder: Path | None = None) -> None:
    """Write every file beside its destination, and only then move them into place."""
    drafts: dict[Path, Path] = {}
    with exiting_cleanly(), ExitStack() as undo:
        if folder is not None and not folder.exists():
            undo.callback(_remove_if_empty, folder)
            with writing_to(folder):
                folder.mkdir(exist_ok=True)
        for path, content in files.items():
            check_destination(path)
            # Resolved, so as to write through a symbolic link.
            draft = drafts[path] = path.resolve().with_name(f".{os.urandom(6).hex()}.partial")
            undo.callback(draft.unlink, missing_ok=True)
            with writing_to(path), draft.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        try:
            _move(drafts)
        except KeyboardInterrupt, SystemExit:  # too late to keep the old set, so finish the new
            _move({path: draft for path, draft in drafts.items() if draft.exists()})
            undo.pop_all()
            raise
        undo.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _move(drafts: dict[Path, Path]) -> None:
    for path, draft in drafts.items():
        with writing_to(path):
            draft.replace(path.resolve())
