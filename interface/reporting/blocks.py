"""What a page is made of. Nothing here is markup: the template escapes all of it."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from cotarget.data.errors import InputError, held_warnings
from cotarget.tables import formatted

# Matplotlib's own look, whatever the user's is. Text stays text, so that the browser finds a font
# for any script, and the salt makes the same figure the same bytes.
STYLE: list[Any] = ["default", {"svg.fonttype": "none", "svg.hashsalt": "cotarget"}]
MOST_ROWS = 100


@dataclass(frozen=True)
class Text:
    text: str
    kind: str = "plain"  # or "note", "code", or another class of page.css
    heading: str = ""


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    n_names: int = 1  # the first cells name the row
    kind: str = "table"

    @staticmethod
    def of(caption: str, frame: pd.DataFrame, form: str = "{:z.3f}") -> Table:
        if len(frame) > MOST_ROWS:
            caption += f" The first {MOST_ROWS} of {len(frame)} rows."
        cells = formatted(frame.head(MOST_ROWS), form)
        names = cells.index.to_frame(index=False).astype(str)
        outer = names.iloc[:, :-1]  # each is said once, above its rows
        names.iloc[:, :-1] = outer.mask(outer == outer.shift(), "")
        rows = np.hstack([names, cells]).tolist()
        header = [str(name or "") for name in cells.index.names] + list(map(str, cells.columns))
        return Table(caption, header, rows, cells.index.nlevels)


@dataclass(frozen=True)
class Facts:
    values: dict[str, str]  # empty ones are left out
    kind: str = "facts"


@dataclass(frozen=True)
class Picture:
    caption: str
    svg: str  # in base 64
    kind: str = "picture"


type Block = Text | Table | Facts | Picture


def picture(
    caption: str, draw: Callable[..., object], height: float, width: float = 5.0
) -> Picture | Text:
    """Five inches are still readable on a phone. Without pyplot, no window or backend is needed."""
    with style.context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, file = Figure(figsize=(width, height)), io.BytesIO()
        try:
            draw(ax=figure)
        except InputError as error:
            return Text(f"A figure is left out. {error}", "note")
        figure.savefig(file, format="svg", dpi=170, metadata={"Date": None})
    return Picture(caption, base64.b64encode(file.getvalue()).decode())


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)

    @staticmethod
    def of(title: str, blocks: Iterable[Block], warned: list[str]) -> Section:
        """As much as can be computed, and then why not the rest.

        Its warnings become notes, except those in `warned`, to which they are added.
        """
        section = Section(title)
        with held_warnings() as messages:
            try:
                section.blocks.extend(blocks)
            except InputError as error:
                section.blocks.append(Text(f"This could not be computed. {error}", "note"))
        fresh = [message for message in messages if message not in warned]
        warned += fresh
        section.blocks.extend(Text(message, "note") for message in fresh)
        return section
