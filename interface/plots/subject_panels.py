"""The three panels of a subject's figure. Targets are numbered from 1, in row order."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from cotarget.data.arrays import Array

from .style import GREY, PALE, Key, Look, plain

MOST_NUMBERED = 24
AROUND = np.exp(2j * np.pi * np.array([1, 3, 7, 5, 0, 4, 2, 6]) / 8)


def draw_map(ax: Axes, places: pd.DataFrame, decided: Array, shown: Array, label: str) -> None:
    """Shape and outline are the decision, and the fill is the probability.

    Of three axes, the one along which the targets spread least becomes the markers' size. A single
    axis is set against the probability.
    """
    few, shade = len(places) <= MOST_NUMBERED, ScalarMappable(Normalize(0, 1), "Greys")
    areas, title = np.full(len(places), 130.0 if few else 24.0), "Joint decisions"
    if len(places.columns) == 3:
        spread = places.max() - places.min()
        depth = str(spread[::-1].idxmin())
        if spread[depth] > 0:
            areas *= 0.5 + (places[depth] - places[depth].min()).to_numpy() / spread[depth]
            title += f"; larger is higher {plain(depth, 16)}"
        places = places.drop(columns=depth)
    names = [plain(name) for name in places.columns]
    if len(names) == 1:
        x, y, names = shown, places.to_numpy()[:, 0], [label, *names]
        ax.set_xlim(-0.1, 1.1)
    else:
        x, y = places.to_numpy().T
        # Equal scales can take back a margin, but never cut into the limits of the data.
        room = (0.12 if few else 0.04) * max(np.ptp(x), np.ptp(y))
        ax.update_datalim([(x.min() - room, y.min() - room), (x.max() + room, y.max() + room)])
        ax.set_aspect("equal", adjustable="datalim")
        bar = ax.figure.colorbar(shade, cax=ax.inset_axes((1.03, 0.1, 0.035, 0.8)))
        bar.set_label(label, fontsize="small")
        bar.ax.tick_params(labelsize="small")
    for c in np.unique(decided):
        own, look = decided == c, Look.of(c)
        ax.scatter(
            *(x[own], y[own], areas[own], shade.to_rgba(shown[own])),
            marker=look.marker,
            edgecolors=look.colour,
            linewidths=2 if few else 0.9,
        )
    ax.margins(0.1 if len(places.columns) == 1 else 0)
    ax.set_xlabel(names[0], fontsize="small")
    ax.set_ylabel(names[1], fontsize="small")
    ax.set_title(title, fontsize="small")
    ax.tick_params(labelsize="small")
    if few:
        spans = (1.0, np.ptp(y)) if len(places.columns) == 1 else [max(np.ptp(x), np.ptp(y))] * 2
        _number(ax, x, y, x / (spans[0] or 1) + 1j * y / (spans[1] or 1))


def _number(ax: Axes, x: Array, y: Array, scaled: Array) -> None:
    """Each number goes to the side of its marker that is clearest of markers and other numbers."""
    taken = list(scaled)
    for k, place in enumerate(scaled):
        spots = place + 0.1 * AROUND
        room = np.abs(spots[:, None] - np.delete(taken, k)).min(1, initial=0.15)
        side = AROUND[room.argmax()]
        taken.append(spots[room.argmax()])
        ax.annotate(
            str(k + 1),
            (x[k], y[k]),
            (14 * side.real, 14 * side.imag),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize="small",
        )


def draw_probabilities(ax: Axes, shown: dict[str, Array], threshold: float | None) -> list[Key]:
    """A bar for the joint probability, and a cross for the independent one."""
    n = len(shown["joint"])
    few, places = n <= MOST_NUMBERED, np.arange(1, n + 1)
    if few:
        keys: list[Key] = [(ax.bar(places, shown["joint"], 0.6, color=PALE)[0], "joint")]
    else:
        edges = np.arange(n + 1) + 0.5
        keys = [(ax.stairs(shown["joint"], edges, fill=True, color=PALE), "joint")]
    if "independent" in shown:
        (crosses,) = ax.plot(places, shown["independent"], "kx", markersize=7 if few else 2.5)
        crosses.set(clip_on=False, markeredgewidth=1.3 if few else 0.5)
        keys.append((crosses, "independent"))
    if threshold is not None:
        keys.append((ax.axhline(threshold, color=GREY, linestyle="--", lw=1), "1 - alpha"))
    ax.set(xlim=(0.5, n + 0.5), ylim=(0, 1), yticks=[0, 0.5, 1], xticks=[])
    ax.tick_params(labelsize="small")
    return keys


def draw_labellings(ax: Axes, rows: Array, names: list[str], weights: Array, classes: int) -> None:
    """The named rows, and below them the configurations with their probabilities.

    Too many targets for markers become strokes, with a lane in the row for each class.
    """
    n = rows.shape[1]
    for c in np.unique(rows):
        (row, target), look = np.nonzero(rows == c), Look.of(c)
        if n <= MOST_NUMBERED:
            ax.plot(target + 1, row, **look.points, markersize=min(9, 150 / n))
        else:
            lane = 0.7 / classes
            ax.vlines(
                target + 1, row - 0.35 + c * lane, row - 0.35 + (c + 1) * lane, look.colour, lw=0.8
            )
    ranks = [f"#{rank}: p = {weight:.2g}" for rank, weight in enumerate(weights, 1)]
    ax.axhline(len(names) - 0.5, color=PALE, linewidth=0.8)
    ax.set_yticks(range(len(rows)), names + ranks)
    ax.set(xlim=(0.5, n + 0.5), ylim=(len(rows) - 0.5, -0.5))
    ax.tick_params(labelsize="small" if n <= 16 else "x-small", axis="x")
    ax.tick_params(labelsize="small", axis="y", length=0)
    ax.set_title("Decisions, and the most probable configurations", fontsize="small", loc="right")
    if n <= MOST_NUMBERED:
        ax.set_xticks(range(1, n + 1))
    ax.set_xlabel("target" if n <= MOST_NUMBERED else "targets, by joint probability", size="small")
