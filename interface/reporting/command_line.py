"""A command that remembers how it was typed, in a form that can be shared."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click

COMMAND = "cotarget.command"


class Repeatable(click.Command):
    """Leaves its line in `context.meta[COMMAND]`, quoted for a POSIX shell.

    Files lose their folders, which tell of the user's machine and are wrong on any other.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed, _, order = self.make_parser(ctx).parse_args(list(args))
        remaining = super().parse_args(ctx, args)
        # An argument comes first, where no option can be taken for its owner.
        given = sorted(dict.fromkeys(order), key=lambda each: isinstance(each, click.Option))
        words = (word for each in given for word in _words(each, typed.get(str(each.name))))
        ctx.meta[COMMAND] = shlex.join(["cotarget", str(self.name), *words])
        return remaining


def _words(parameter: click.Parameter, typed: object) -> Iterator[str]:
    for value in typed if isinstance(typed, list) else [typed]:
        if isinstance(parameter, click.Option):
            yield parameter.opts[0]
            if parameter.is_flag:
                continue
        if isinstance(parameter.type, click.Path):
            name = Path(str(value)).name
            yield f"./{name}" if name.startswith("-") else name
        else:
            yield str(value)
