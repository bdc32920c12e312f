"""Squared error, whose edges have closed forms.

A linear edge starts with all weight on its best parent, and then tries ever looser constraints.
Each is solved for all folds at once from second moments. The step towards its solution is
shortened by the share of its gain that does not hold up on held-out rows.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from composite.graph.edges import REACH, Activation, Edge, activate, straight
from composite.graph.inputs import Floats, Indices, column_scaler
from composite.graph.objectives.base import ROUNDING, EdgeTask, Objective, Parent
from composite.graph.objectives.mixing import mix
from fnn.core.linalg import convex_weights, least_squares
from fnn.core.saved import saved

CHUNK = 2**17  # values held at once while summing moments
BINS = 96
SLOPES = (0.05, 0.1, 0.18, 0.3, 0.45, 0.65, 0.9, 1.25, 1.75, 2.5)
SHIFTS = np.linspace(-3, 3, 25)


class Relaxation(NamedTuple):
    """A constraint on the weights, how hard to shrink the step to it, and the gain it must show.

    ``hurdle`` is a share of the loss and a number of standard errors; see ``EdgeTask.better``.
    """

    constraint: str
    per_output: bool
    caution: float
    hurdle: tuple[float, float] | None


# The first two steps have no hurdle: with few rows, a yes-or-no choice is noisier than the weights.
# Negative weights need a large gain: an out-of-fold prediction leans away from its own fold's
# mean, and they would exploit that.
STEPS = (
    Relaxation("convex", False, 0.5, None),
    Relaxation("positive", False, 0.5, None),
    Relaxation("signed", False, 1.0, (0.1, 2.0)),
    Relaxation("convex", True, 1.0, (0.005, 2.0)),
    Relaxation("positive", True, 1.0, (0.02, 2.0)),
    Relaxation("signed", True, 1.0, (0.1, 2.0)),
)


@saved("composite.squared_error")
@dataclass(frozen=True)
class SquaredError(Objective):
    """The default objective. Its metric is the root mean squared error.

    Without ``mixing``, ``weights="auto"`` never lets one output depend on another.
    """

    metric = "rmse"
    mixing: bool = True

    def loss(self, values: Tensor, y: Tensor) -> Tensor:
        return (values - y).square()

    def error(self, mean_loss: float) -> float:
        return float(np.sqrt(mean_loss))

    def row_losses(self, values: Floats, y: Floats) -> Floats:
        errors = values - y
        errors[np.isnan(y)] = 0.0
        return np.einsum("nm,nm->n", errors, errors)

    def baseline(self, y: Floats) -> float:
        return float(np.square(column_scaler(y).scale).sum())

    def fit_edges(self, parents: Sequence[Parent], task: EdgeTask, form: str) -> list[Edge]:
        base = [j for j, parent in enumerate(parents) if not parent.auxiliary]
        train = task.on_trains(lambda rows: _moments([parents[j].fitted for j in base], task, rows))
        test = task.on_tests(lambda rows: _moments([parents[j].held_out for j in base], task, rows))
        coefficients, per_output = _relax(train, test, task, form)
        edges = []
        for theta in coefficients:
            weights: list[Floats | None] = [None] * len(parents)
            for j, gain in zip(base, theta.T[1:], strict=True):
                weights[j] = gain.copy() if gain.any() else None
            bias = theta[:, 0] + task.center * (1 - theta[:, 1:].sum(axis=1)).round(14)
            reached = "per_output" if per_output else "shared"
            edges.append(Edge(weights, bias, reached if form == "auto" else form))
        return mix(edges, parents, task, form if self.mixing or form != "auto" else "per_output")

    def fit_shapes(self, z: Floats, activation: Activation, task: EdgeTask) -> list[Floats]:
        """Search a grid of slopes and shifts, on residuals that are summed in bins of ``z``.

        The height and offset have a closed form. A straight line stays unless a curve does better.
        """
        u = np.where(task.observed, (z - task.center) / task.scale, 0.0)
        residual = np.where(task.observed, (task.y - z) / task.scale, 0.0)
        weight = task.observed * task.weights[:, None] * np.square(task.scale / task.scale.max())
        low, high = u.min(), u.max()
        bins = ((u - low) * (BINS / max(high - low, 1e-9))).astype(np.int16).clip(0, BINS - 1)

        def sums(rows: Indices) -> Floats:
            where, w = bins[rows].ravel().astype(np.intp), weight[rows].ravel()
            terms = (w, w * u[rows].ravel(), w * residual[rows].ravel())
            return np.stack([np.bincount(where, term, BINS) for term in terms])

        grid = np.array(list(itertools.product(SLOPES, SHIFTS)))
        if activation == "SL":
            grid = grid[np.abs(grid[:, :1] * [low, high] + grid[:, 1:]).max(axis=1) <= REACH]
        start = straight(activation)
        return [_best_shape(each, grid, activation, start) for each in task.on_trains(sums)]


def _best_shape(sums: Floats, grid: Floats, activation: Activation, start: Floats) -> Floats:
    weight, u, residual = sums[:, sums[0] > 1e-9]
    if len(weight) < 5 or not len(grid):
        return start
    u, residual, weight = u / weight, residual / weight, weight / weight.sum()
    y, slope, shift = u + residual, grid[:, :1], grid[:, 1:]
    with np.errstate(all="ignore"):  # a user's σ may overflow, or be undefined, on part of the grid
        curves = (activate(activation, slope * u + shift) - activate(activation, shift + 0)) / slope
        means = curves @ weight
        curves = curves - means[:, None]
        heights = curves @ (weight * y) / (np.square(curves) @ weight + 1e-12)
        losses = np.square(y - y @ weight - heights[:, None] * curves) @ weight
    best = np.nan_to_num(losses, nan=np.inf).argmin()
    if not losses[best] < np.square(residual) @ weight:
        return start
    return np.array([*grid[best], heights[best], y @ weight - heights[best] * means[best]])


def _moments(parents: Sequence[Floats], task: EdgeTask, rows: Indices) -> Floats:
    """Each output's Gram matrix of (1, parents, y) about the target's mean, (outputs, q, q)."""
    outputs, q = task.y.shape[1], len(parents) + 2
    gram = np.zeros((outputs, q, q))
    step = max(CHUNK // (outputs * q), 32)
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        block = np.empty((outputs, q, len(some)))
        for j, values in enumerate([*parents, task.y], start=1):
            np.subtract(values.take(some, 0).T, task.center[:, None], out=block[:, j])
        block[:, 0] = 1.0
        if (missing := np.isnan(block[:, -1])).any():
            block.transpose(0, 2, 1)[missing] = 0.0
        if task.sampling.weights is not None:
            block *= np.sqrt(task.weights[some])
        gram += block @ block.transpose(0, 2, 1)
    return gram


def _relax(train: Floats, test: Floats, task: EdgeTask, form: str) -> tuple[Floats, bool]:
    """Bias and gains, (folds + 1, outputs, 1 + parents), and whether outputs have their own."""
    outputs, q = train.shape[1:3]

    def losses(theta: Floats, gram: Floats) -> Floats:
        residual = np.concatenate([theta, np.full((len(theta), outputs, 1), -1.0)], axis=2)
        return np.einsum("kmi,kmij,kmj->k", residual, gram, residual).clip(0)

    def gain(old: Floats, new: Floats, gram: Floats) -> float:
        return (losses(old, gram) - losses(new, gram)).sum() / gram[..., 0, 0].sum()

    pooled = train.sum(axis=1, keepdims=True)
    theta = np.zeros((len(train), outputs, q - 1))
    if q == 2:
        return theta, False
    best = np.einsum("kii->ki", _error_gram(pooled[:, 0])).argmin(axis=1)
    theta[np.arange(len(train)), :, 1 + best] = 1.0
    per_output = False
    for step in STEPS:
        if step.per_output and (outputs == 1 or form == "shared"):
            break
        goal = _solve(train if step.per_output else pooled, step.constraint)
        goal = np.broadcast_to(goal, theta.shape)
        if step.per_output:  # an output with next to no targets keeps the shared weights
            goal = np.where(train[:, :, :1, 0] < q, theta, goal)
        # Noise in the weights adds to the training gain what it takes from the held-out gain.
        seen = gain(theta[-1:], goal[-1:], train[-1:])
        noise = (seen - gain(theta[:-1], goal[:-1], test)) / 2
        if seen <= ROUNDING * losses(theta[-1:], train[-1:])[0] / task.size + task.floor:
            continue
        trial = theta + np.clip(1 - step.caution * noise / seen, 0, 1) * (goal - theta)
        asked = step.per_output and form != "auto" and step.constraint != "signed"
        hurdle = (0.0, 0.0) if asked else step.hurdle
        if not hurdle or task.better(losses(trial[:-1], test), losses(theta[:-1], test), *hurdle):
            theta, per_output = trial, per_output or step.per_output
    return theta, per_output


def _error_gram(gram: Floats) -> Floats:
    """The Gram matrix of the parents' errors, hⱼ − y."""
    cross = gram[..., 1:-1, -1:]
    return gram[..., 1:-1, 1:-1] - cross - cross.swapaxes(-1, -2) + gram[..., -1:, -1:]


def _solve(gram: Floats, constraint: str) -> Floats:
    """Least-squares bias and gains, (..., 1 + parents), under a constraint."""
    if constraint == "convex":
        errors = _error_gram(gram)
        errors = errors + 1e-14 * gram[..., -1:, -1:] * np.eye(errors.shape[-1])
        gains = convex_weights(errors)
        return np.concatenate([np.zeros_like(gains[..., :1]), gains], axis=-1)
    count = gram[..., :1, :1].clip(1e-9)
    means = gram[..., :1, 1:] / count
    spread = gram[..., 1:, 1:] - count * means * means.swapaxes(-1, -2)
    spread = spread + 1e-13 * gram[..., 1:, 1:] * np.eye(spread.shape[-1])
    gains = least_squares(spread[..., :-1, :-1], spread[..., :-1, -1], constraint == "positive")
    bias = means[..., 0, -1] - (gains * means[..., 0, :-1]).sum(axis=-1)
    return np.concatenate([bias[..., None], gains], axis=-1)
