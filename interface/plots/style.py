"""Colours, markers and text that every plot shares."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.lines import Line2D

# Okabe and Ito's colours without their yellow, then some of Paul Tol's muted ones.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#000000", "#882255", "#999933", "#332288", "#44AA99", "#AA4499"),
)
# The three lengths share no factor, so that no two of 156 classes look alike.
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*", "<", ">", "p", "d", "h")
LINES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (1, 3)))
GREY, PALE = "#595959", "#BBBBBB"

BREAKS = re.compile(r"(\s+|(?<=\w[_(,=-]))")  # names seldom have spaces

Key = tuple[Artist, str]  # an entry of a legend


class Look(NamedTuple):
    colour: str
    marker: str
    line: Any

    @staticmethod
    def of(number: int) -> Look:
        colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
        return Look(colour, marker, LINES[number % len(LINES)])

    @property
    def points(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "linestyle": "none"}

    @property
    def curve(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.line}


def plain(name: object, width: int = 24, lines: int = 1) -> str:
    """A user's name as matplotlib must be given it: no mathematics, and no longer than fits.

    The middle gives way, since long names tend to differ at their ends.
    """
    text, room = "".join(c if c.isprintable() else " " for c in str(name)), width * lines
    if len(text) > room:
        text = f"{text[: room // 2]}…{text[-((room - 1) // 2) :]}"
    wrapper = textwrap.TextWrapper(width)
    wrapper.wordsep_re = BREAKS
    return wrapper.fill(text).replace("$", r"\$")


def key(label: str, **look: Any) -> Key:
    return Line2D([], [], **look), label


def class_keys(classes: Iterable[object]) -> list[Key]:
    return [key(plain(name), **Look.of(c).points) for c, name in enumerate(classes)]


def dots(count: int) -> dict[str, Any]:
    """Markers that stay apart among so many, and that keep a vector file small."""
    size, opacity = (4.5, 0.85) if count <= 300 else (3.5, 0.65) if count <= 1000 else (2.5, 0.5)
    return {"markersize": size, "alpha": opacity, "markeredgewidth": 0, "rasterized": count > 300}
