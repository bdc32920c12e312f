"""Weights from every column of a parent to every output: ridge regression on what is left."""

from collections.abc import Iterator, Sequence

import numpy as np

from composite.graph.edges import Edge, dense
from composite.graph.inputs import Floats, Indices, column_scaler
from composite.graph.objectives.base import EdgeTask, Parent
from fnn.core.linalg import ridge_path

PENALTIES = np.array([1e-10, 1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0])
MAX_MOMENTS = 10**8  # numbers in the Gram matrices of one node, 800 MB
AUTO_MOMENTS = 10**7  # weights="auto" tries full mixing up to this many
IN_SAMPLE_COLUMNS = 64  # or up to this many columns, where no held-out rows can refute it
LEAST, LARGE = 0.005, 0.05  # shares of the loss that it must gain; see `_share`
SURE = 2.0  # and it must gain this many standard errors
FEWEST_FOLDS = 4  # with fewer, a standard error is too rough to vouch for a small gain


def mix(edges: list[Edge], parents: Sequence[Parent], task: EdgeTask, form: str) -> list[Edge]:
    """The edges with the auxiliary parents mixed in, then all parents, where that pays."""
    extra = [j for j, parent in enumerate(parents) if parent.auxiliary]
    everyone, single = list(range(len(parents))), task.y.shape[1] == 1
    if extra:
        edges = _ridge(edges, parents, extra, task, (0.0, 0.0), edges[-1].form)
    if form == "full" and everyone:
        return _ridge(edges, parents, everyone, task, (0.0, 0.0), "full")
    width = sum(parent.fitted.shape[1] for parent in parents)
    small = (
        width <= IN_SAMPLE_COLUMNS if task.in_sample else _n_moments(width, task) <= AUTO_MOMENTS
    )
    if extra != everyone and (extra if single else form == "auto" and small):
        share = _share(width, any(parent.by_fold for parent in parents), task)
        return _ridge(edges, parents, everyone, task, (share, SURE), "full")
    return edges


def _share(width: int, by_fold: bool, task: EdgeTask) -> float:
    """The share of the held-out loss that full mixing must remove.

    A fold's copy of a component differs from the other copies by what that fold's targets would
    have taught it. Many free weights can read those targets back from the difference, and so seem
    to gain even on held-out rows. On pure noise, that reaches about columns · folds / (8 · rows).
    Fixed outputs cannot leak so, and a large gain is then enough however few the rows.
    """
    if task.y.shape[1] == 1:  # mixing then only frees the weights from their constraints
        return LARGE
    share = LEAST + width * len(task.folds) / (8 * task.sampling.n_samples(task.rows))
    if len(task.folds) < FEWEST_FOLDS:
        share = max(share, LARGE)
    return share if by_fold else min(share, LARGE)


def _n_grams(task: EdgeTask) -> int:
    """Outputs share one Gram matrix, unless they are observed on different rows."""
    return 1 if task.observed[task.rows].all() else task.y.shape[1]


def _n_moments(width: int, task: EdgeTask) -> int:
    return _n_grams(task) * (width + 1) ** 2 * 2 * len(task.trains)


class _Design:
    """A constant and the ``chosen`` parents' columns in standard units, with their moments."""

    def __init__(self, parents: Sequence[Parent], chosen: Sequence[int], task: EdgeTask) -> None:
        self.widths = {j: parents[j].fitted.shape[1] for j in chosen}
        if _n_moments(width := sum(self.widths.values()), task) > MAX_MOMENTS:
            raise ValueError(
                f"Mixing {width:,} columns into {task.y.shape[1]:,} outputs needs more than "
                f"{MAX_MOMENTS:,} second moments. Use weights='per_output', or narrower auxiliary "
                "components."
            )
        inputs = np.hstack([parents[j].fitted.take(task.rows, 0) for j in chosen])
        units = column_scaler(inputs, task.sampling.of_rows(task.rows).weights)
        self.center, self.spread = np.asarray(units.center), np.asarray(units.scale)
        self.task, self.root, self.n_grams = task, np.sqrt(task.weights)[:, None], _n_grams(task)

    def columns(self, values: Sequence[Floats], rows: Indices | slice) -> Floats:
        """The weighted design, from all parents' ``values`` in those rows."""
        columns = np.hstack([np.ones((len(values[0]), 1)), *(values[j] for j in self.widths)])
        columns -= np.r_[0.0, self.center]
        columns /= np.r_[1.0, self.spread]
        columns *= self.root[rows]
        return columns

    def observed(self, values: Floats, rows: Indices | slice) -> Floats:
        """Weighted ``values`` (rows, outputs), with 0 where the target is missing."""
        return np.where(self.task.observed[rows], values * self.root[rows], 0.0)

    def gram(self, columns: Floats, rows: Indices) -> Floats:
        whole, missing = columns.T @ columns, ~self.task.observed[rows].T[: self.n_grams]
        return np.stack([whole - lost.T @ lost for lost in (columns[m] for m in missing)])

    def by_gram(self, matrix: Floats) -> Floats:
        """(columns, outputs) as (Gram matrices, columns, the outputs that share one)."""
        return matrix[None] if self.n_grams == 1 else matrix.T[..., None]

    def paths(self, edges: list[Edge], fitted: Sequence[Floats]) -> Iterator[Floats]:
        """For each edge, the ridge solutions for its residual, by penalty and Gram matrix.

        A residual is linear in y and the parents, so its moments follow from theirs.
        """
        task, learn = self.task, self.columns(fitted, slice(None))

        def cross(values: Floats) -> Floats:
            seen = self.observed(values - task.center, slice(None))
            return task.on_trains(lambda rows: learn.take(rows, 0).T @ seen.take(rows, 0))

        grams = task.on_trains(lambda rows: self.gram(learn.take(rows, 0), rows))
        targets = cross(task.y)
        others = {j: cross(values) for j, values in enumerate(fitted) if j not in self.widths}
        for k, edge in enumerate(edges):
            gains = {j: gain for j in others if (gain := edge.weights[j]) is not None}
            own = [dense(edge.weights[j], w, len(edge.bias)) for j, w in self.widths.items()]
            matrix = np.vstack(own)
            bias = edge.bias + self.center @ matrix + task.center * (sum(gains.values()) - 1)
            left = self.by_gram(targets[k] - sum(others[j][k] * gain for j, gain in gains.items()))
            left -= grams[k] @ self.by_gram(np.vstack([bias, matrix * self.spread[:, None]]))
            yield ridge_path(grams[k], left, np.outer(PENALTIES, grams[k][:, 0, 0].clip(1)))

    def added(self, edge: Edge, solution: Floats, form: str) -> Edge:
        """``edge`` plus one penalty's solution."""
        solution, weights = np.hstack([*solution]), list(edge.weights)
        step, ends = solution[1:] / self.spread[:, None], np.cumsum([*self.widths.values()])
        for j, part in zip(self.widths, np.split(step, ends[:-1]), strict=True):
            weights[j] = dense(weights[j], *part.shape) + part
        return Edge(weights, edge.bias + solution[0] - self.center @ step, form)


def _ridge(
    edges: list[Edge],
    parents: Sequence[Parent],
    chosen: Sequence[int],
    task: EdgeTask,
    hurdle: tuple[float, float],
    form: str,
) -> list[Edge]:
    """Regress each edge's residual on the chosen parents, with the best held-out penalty."""
    design = _Design(parents, chosen, task)
    paths = list(design.paths(edges, [parent.fitted for parent in parents]))
    before, after = np.zeros(len(task.folds)), np.zeros((len(task.folds), len(PENALTIES)))
    for k, (_, rows) in enumerate(task.folds):
        values = [parent.held_out.take(rows, 0) for parent in parents]
        left = design.observed(task.y[rows] - edges[k](values), rows)
        judge, before[k] = design.columns(values, rows), np.square(left).sum()
        gram, cross = design.gram(judge, rows), design.by_gram(judge.T @ left)
        after[k] = before[k] + (paths[k] * (gram @ paths[k] - 2 * cross)).sum((1, 2, 3))
    best = after.sum(axis=0).argmin()
    if not task.better(after[:, best], before, *hurdle):
        return edges
    return [design.added(edge, path[best], form) for edge, path in zip(edges, paths, strict=True)]
