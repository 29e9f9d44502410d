"""The axes that a plot draws on: its caller's, or new ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from cotarget.data.arrays import Array
from cotarget.data.errors import InputError

from .style import Key

type Where = Axes | Sequence[Axes] | Sequence[Sequence[Axes]] | Array | Figure | SubFigure

# Inches of a legend's entry: its handle, and each letter.
HANDLE, LETTER = 0.55, 0.068


@dataclass(frozen=True)
class Canvas:
    axes: Array  # flat
    figure: Figure | SubFigure | None  # None if the caller laid the axes out

    @staticmethod
    def of(where: Where | None, count: int, size: tuple[float, float], columns: int = 1) -> Canvas:
        """`count` panels in rows of `columns`. `size` is that of a new figure, in inches."""
        figure = figure_of(where, size)
        if figure is None:
            return Canvas.given(where, count)
        grid = figure.add_gridspec(math.ceil(count / columns), min(columns, count))
        return Canvas(np.array([figure.add_subplot(grid[k]) for k in range(count)]), figure)

    @staticmethod
    def given(where: Where | None, count: int) -> Canvas:
        axes = np.array(where, dtype=object).ravel()
        if not all(isinstance(each, Axes) for each in axes):
            raise InputError(f"ax takes matplotlib axes or a Figure, not {type(where).__name__}.")
        if len(axes) != count:
            raise InputError(f"This plot needs {count} axes here, and ax has {len(axes)}.")
        return Canvas(axes, None)

    def __post_init__(self) -> None:
        for ax in self.axes:
            ax.spines[["top", "right"]].set_visible(False)

    @property
    def ax(self) -> Axes:
        first: Axes = self.axes[0]
        return first

    def title(self, text: str) -> None:
        """Over the panels, unless the figure is the caller's to title."""
        if self.figure is not None:
            self.figure.suptitle(text, fontsize="medium")

    def legend(self, keys: Sequence[Key], inside: Axes | None = None) -> None:
        """Below the panels, where it hides nothing; on the caller's own axes, inside one."""
        handles, labels = zip(*keys, strict=True)
        options: dict[str, Any] = {"fontsize": "small", "columnspacing": 1.0}
        if self.figure is None:
            (inside or self.ax).legend(handles, labels, ncols=1 + len(keys) // 9, **options)
        else:
            longest = max(len(line) for label in labels for line in label.split("\n"))
            room = self.figure.bbox.width / self.figure.dpi / (HANDLE + LETTER * longest)
            rows = math.ceil(len(keys) / max(1, int(room)))
            options |= {"ncols": math.ceil(len(keys) / rows), "frameon": False}
            self.figure.legend(handles, labels, loc="outside lower center", **options)


def figure_of(where: Where | None, size: tuple[float, float]) -> Figure | SubFigure | None:
    """The figure to lay panels out in, unless `where` is the panels."""
    if where is None:
        from matplotlib import pyplot

        return pyplot.figure(figsize=size, layout="constrained")
    if not isinstance(where, Figure | SubFigure):
        return None
    if where.figure.get_layout_engine() is None:
        where.figure.set_layout_engine("constrained")
    return where
