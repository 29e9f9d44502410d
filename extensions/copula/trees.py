"""scikit-learn's trees as plain arrays, without any leaf that is a subject's own.

This is the one module that reads scikit-learn's private parts: the nodes of boosted trees.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ...data.arrays import Array, log_sum_exp
from ...data.covariates import FEWEST_SUBJECTS
from .inputs import STEP


class Nodes(NamedTuple):
    """Trees end to end. A node's left child follows it, and takes values up to its threshold."""

    roots: Array  # (trees,)
    column: Array  # (nodes,); -1 for a leaf
    threshold: Array  # in steps of the inputs' grid
    right: Array  # how far on the right child lies


@dataclass(frozen=True)
class Trees:
    """A forest's leaves hold class shares. A boosted leaf holds a term of one class's log odds."""

    nodes: Nodes
    values: Array  # (leaves, classes or 1)
    first_class: Array  # (trees,): where each tree's values go
    start: Array  # (classes,)
    is_boosted: bool

    def log_probabilities(self, x: Array) -> Array:
        totals = np.tile(self.start.astype(float), (len(x), 1))
        leaf_of_node = (self.nodes.column < 0).cumsum() - 1
        _add_leaves(*self.nodes, leaf_of_node, self.values, self.first_class, _steps(x), totals)
        logs = totals if self.is_boosted else np.log(totals + 1e-12)
        return np.asarray(logs - log_sum_exp(logs)[:, None])


class _Tree(NamedTuple):
    """As scikit-learn numbers its nodes, with a parent before its children."""

    column: Array  # negative for a leaf
    threshold: Array
    left: Array
    right: Array
    values: Array


def of_forest(trees: list[Any], x: Array, subjects: Array) -> Trees:
    """From decision trees that were fitted to `x`."""
    parts = [
        _Tree(t.feature, t.threshold, t.children_left, t.children_right, t.value[:, 0])
        for t in (tree.tree_ for tree in trees)
    ]
    start = np.zeros(parts[0].values.shape[1])
    return Trees(*_pruned(parts, x, subjects), np.zeros(len(parts), np.int32), start, False)


def of_boosting(model: Any, x: Array, subjects: Array) -> Trees:
    """From a `HistGradientBoostingClassifier` that was fitted to `x`."""
    parts = [
        _Tree(
            np.where(nodes["is_leaf"], -1, nodes["feature_idx"]),
            nodes["num_threshold"],
            nodes["left"],
            nodes["right"],
            # Only the leaves have been scaled by the learning rate.
            (nodes["value"] * np.where(nodes["is_leaf"], 1, model.learning_rate))[:, None],
        )
        for nodes in (tree.nodes for trees in model._predictors for tree in trees)
    ]
    start, classes = model._baseline_prediction.ravel(), np.arange(len(parts), dtype=np.int32)
    if len(start) == 1:  # of the second class against the first
        return Trees(*_pruned(parts, x, subjects), np.ones_like(classes), np.r_[0, start], True)
    return Trees(*_pruned(parts, x, subjects), classes % len(start), start, True)


def _pruned(trees: list[_Tree], x: Array, subjects: Array) -> tuple[Nodes, Array]:
    order = np.argsort(subjects, kind="stable")
    steps, subjects, parts, values = _steps(x[order]), subjects[order].astype(np.int64), [], []
    for tree in trees:
        arrays = tree.column, np.floor(tree.threshold / STEP), tree.left, tree.right
        column, threshold, left, right = (array.astype(np.int64) for array in arrays)
        kept, to_right = _shared_nodes(column, threshold, left, right, steps, subjects)
        is_leaf = to_right == 0
        parts.append([np.where(is_leaf, -1, column[kept]), threshold[kept] * ~is_leaf, to_right])
        values.append(tree.values[kept[is_leaf]])
    roots = np.cumsum([0, *(len(part[0]) for part in parts[:-1])])
    nodes = Nodes(*(array.astype(np.int32) for array in (roots, *np.hstack(parts))))
    return nodes, (np.rint(np.vstack(values) * 1024) / 1024).astype(np.float32)


def _steps(x: Array) -> Array:
    return np.ascontiguousarray(np.rint(x / STEP), np.int16)


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _shared_nodes(
    column: Array, threshold: Array, left: Array, right: Array, steps: Array, subjects: Array
) -> tuple[Array, Array]:
    """The nodes that stay, each before its left branch, and how far on its right child lies.

    A split that sets a subject or two apart is taken out, and its other branch serves them too.
    """
    counts, last = np.zeros(len(column), np.int64), np.full(len(column), -1)
    for row in range(len(steps)):
        node = 0
        while True:
            counts[node] += last[node] != subjects[row]
            last[node] = subjects[row]
            if column[node] < 0:
                break
            node = left[node] if steps[row, column[node]] <= threshold[node] else right[node]
    kept, to_right, count = np.zeros_like(counts), np.zeros_like(counts), 0
    pending = [(0, -1)]  # a node, and the place of the parent whose right child it is
    while pending:
        node, parent = pending.pop()
        is_split = False
        while column[node] >= 0 and not is_split:
            a, b = left[node], right[node]
            is_split = min(counts[a], counts[b]) >= FEWEST_SUBJECTS
            if max(counts[a], counts[b]) < FEWEST_SUBJECTS:
                break
            if not is_split:
                node = a if counts[a] >= counts[b] else b
        if parent >= 0:
            to_right[parent] = count - parent
        if is_split:
            pending.append((right[node], count))
            pending.append((left[node], -1))
        kept[count] = node
        count += 1
    return kept[:count], to_right[:count]


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _add_leaves(
    roots: Array, column: Array, threshold: Array, right: Array, leaf_of_node: Array,
    values: Array, first_class: Array, steps: Array, totals: Array,
) -> None:  # fmt: skip
    for tree in range(len(roots)):
        for row in range(len(steps)):
            node = roots[tree]
            while column[node] >= 0:
                node += 1 if steps[row, column[node]] <= threshold[node] else right[node]
            for c in range(values.shape[1]):
                totals[row, first_class[tree] + c] += values[leaf_of_node[node], c]
