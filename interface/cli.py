"""The `cotarget` command. Its commands import what they need as they run, so help is instant."""

import warnings
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from cotarget.data.errors import CotargetWarning, InputError

from . import commands


class Refusal(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Turns cotarget's errors and warnings into plain lines on standard error."""

    def invoke(self, ctx: click.Context) -> Any:
        say_once = cache(lambda text: click.echo(f"Warning: {text}", err=True))
        with warnings.catch_warnings():
            warnings.simplefilter("default", CotargetWarning)
            warnings.showwarning = lambda message, *_: say_once(str(message))
            try:
                return super().invoke(ctx)
            except InputError as error:
                raise Refusal(str(error)) from None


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
