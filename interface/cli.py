"""The `cotarget` command. Its commands import what they need as they run, so help is instant."""

import errno
import io
import os
import sys
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import click

from cotarget.data.errors import CotargetWarning, InputError

from . import commands


class Refusal(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Turns cotarget's errors and warnings into plain lines on standard error."""

    def main(self, *args: Any, **settings: Any) -> Any:
        _prepare_streams()
        try:
            # On Windows click would turn --log '*' into the names of files.
            return super().main(*args, **settings, windows_expand_args=False)
        except OSError as error:  # in writing the help, or a library's cache
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            Refusal(f"{error.filename or 'Output'} cannot be written ({error.strerror}).").show()
            sys.exit(Refusal.exit_code)
        finally:
            _drop_unwritten_output()

    def invoke(self, ctx: click.Context) -> Any:
        say_once = cache(lambda text: click.echo(f"Warning: {text}", err=True))
        with warnings.catch_warnings():
            warnings.simplefilter("default", CotargetWarning)
            warnings.showwarning = lambda message, *_: say_once(str(message))
            try:
                return super().invoke(ctx)
            except InputError as error:
                raise Refusal(str(error)) from None


def _prepare_streams() -> None:
    """Redirected text is UTF-8, as tables are: a legacy code page lacks most letters."""
    if sys.stderr is None:  # under pythonw, or after 2>&-
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )


def _drop_unwritten_output() -> None:
    """Python would try it again on exit, and report the failure a second time."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()


@click.group(
    cls=Commands,
    commands=[
        getattr(import_module(f"{commands.__name__}.{module.name}"), module.name)
        for module in iter_modules(commands.__path__)
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="cotarget")
def main() -> None:
    """Classify the correlated targets of each subject together, such as one patient's regions."""
