"""The base class of objectives, with a fit for any loss, and the rows that edges learn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from composite.graph.descent import FitContext, Sampling
from composite.graph.edges import REACH, Activation, Edge, ScaledActivation, dense, straight
from composite.graph.inputs import Floats, Indices, column_scaler
from composite.graph.objectives.newton import Derivatives, GainsProblem
from fnn.core.devices import one_blas_thread
from fnn.core.linalg import Scaler
from fnn.training import Fold, split_again

ROUNDING = 1e-9  # a relative gain below this is no gain
CLEAR = (0.005, 1.0)  # what an activation or an open side must gain; see `EdgeTask.better`


class Parent(NamedTuple):
    """A parent's outputs, (n, width): ``fitted`` to learn from, ``held_out`` to be judged on.

    ``by_fold`` says that they come from a copy of a model for each fold.
    """

    fitted: Floats
    held_out: Floats
    auxiliary: bool = False
    by_fold: bool = False


class Objective:
    """What a composite minimises. A subclass needs only `loss` and a ``metric`` name.

    Targets and outputs are both (n, outputs). For classes, they are indicators and scores.
    ``composite.testing.check_objective`` tests a subclass.

    Examples
    --------
    >>> class AbsoluteError(Objective):
    ...     metric = "mae"
    ...
    ...     def loss(self, values, y):
    ...         return (values - y).abs()
    >>> AbsoluteError().row_losses(np.ones((1, 2)), np.array([[4.0, np.nan]])).tolist()
    [3.0]
    """

    metric: ClassVar[str] = "loss"  # the name of `error` in the tables

    def loss(self, values: Tensor, y: Tensor) -> Tensor:
        """The loss of each cell, (n, outputs): differentiable, never negative, within each row."""
        raise NotImplementedError

    def error(self, mean_loss: float) -> float:
        """The figure that the tables show, and that ``delta`` is measured in."""
        return float(mean_loss)

    def row_losses(self, values: Floats, y: Floats) -> Floats:
        """Each row's loss, (n,), summed over the cells where ``y`` is not NaN."""
        target = _tensor(y)
        cells = self.loss(_tensor(values).expand(y.shape), target.nan_to_num())
        return cells.masked_fill(target.isnan(), 0.0).numpy().sum(axis=1)

    def derivatives(self, y: Floats, weights: Floats) -> Callable[[Floats], Derivatives] | None:
        """The weighted loss against ``y`` (outputs, n) as a function of values of that shape.

        If it is given, gains are fitted by Newton's method, which takes fewer steps than L-BFGS.
        """
        return None

    def units(self, y: Floats, weights: Floats | None = None) -> Scaler:
        """The best outputs without any model, and the size of a typical step from them."""
        return column_scaler(y, weights)

    def second_metric(self, values: Floats, y: Floats) -> tuple[str, Floats]:
        """The name of one more figure for the leaderboard, and the cells that average to it."""
        return "mae", np.abs(values - y)

    def softened(self, y: Floats, count: float) -> Floats:
        """The targets of ``count`` samples as an edge is fitted to them, without NaN."""
        return np.nan_to_num(y)

    def baseline(self, y: Floats) -> float:
        """A row's typical loss without any model. Optimisers work in this unit."""
        return float(self.row_losses(np.asarray(self.units(y).center), y).mean()) or 1.0

    @one_blas_thread()
    def fit_edges(self, parents: Sequence[Parent], task: "EdgeTask", form: str) -> list[Edge]:
        """A linear edge for each of ``task.trains``: one per fold, and last one for all rows.

        It starts from the best parent. Then it tries non-negative weights and a bias, the same
        for each output, and matrices. Each is kept only if the held-out loss falls.
        """
        outputs, base = task.y.shape[1], [j for j, p in enumerate(parents) if not p.auxiliary]
        losses = {j: self.row_losses(parents[j].fitted, task.y) * task.weights for j in base}
        edges = []
        for rows in task.trains:
            best = min(base, key=lambda j: losses[j][rows].sum(), default=None)
            weights = [np.ones(outputs) if j == best else None for j in range(len(parents))]
            edges.append(Edge(weights, task.center * (best is None), "shared"))

        def held_out(edges: list[Edge]) -> Floats:
            return task.losses(task.held_out(edges, [p.held_out for p in parents], task.y))

        steps: list[tuple] = [("shared", [], 1.0, (0.0, 0.0))]
        if outputs > 1 and form != "shared":
            steps.append(("per_output", [], 1.0, (0.005, 2.0) if form == "auto" else (0.0, 0.0)))
        if mixed := [j for j, p in enumerate(parents) if p.auxiliary or form == "full"]:
            kind = "full" if form == "full" else None
            steps += [(kind, mixed, penalty, (0.0, 0.0)) for penalty in (100.0, 1.0)]
        fitted = [parent.fitted for parent in parents]
        for kind, matrices, penalty, hurdle in steps:
            refit = partial(_refit, parents, kind or edges[-1].form, matrices, penalty, task)
            last, guess = refit(edges[-1], task.rows)
            if task.may_gain(last(fitted), edges[-1](fitted), hurdle[0]):
                pairs = zip(edges[:-1], task.folds, strict=True)
                trial = [*(refit(edge, fold.train, guess)[0] for edge, fold in pairs), last]
                edges = trial if task.better(held_out(trial), held_out(edges), *hurdle) else edges
        return edges

    @one_blas_thread()
    def fit_shapes(self, z: Floats, activation: Activation, task: "EdgeTask") -> list[Floats]:
        """For each of ``task.trains``, the ``ScaledActivation.shape`` from values ``z`` to y."""
        start, reach = straight(activation), np.abs((z - task.center) / task.scale).max() + 1
        steepest, shift = (REACH / 2 / reach, REACH / 2) if activation == "SL" else (2.5, 3.0)
        start[0], center, scale = steepest / 2, _tensor(task.center), _tensor(task.scale)
        bounds = [(steepest / 50, steepest), (-shift, shift), (None, None), (None, None)]

        def fit(rows: Indices) -> Floats:
            own = _tensor(z[rows])

            def predict(shape: Tensor) -> tuple[Tensor, Any]:
                return ScaledActivation(activation, center, scale, shape)(own), 0.0

            return _minimize(predict, start, bounds, task, rows)

        last = fit(task.rows)
        curved = ScaledActivation(activation, task.center, task.scale, last)(z)
        if not task.may_gain(curved, z, CLEAR[0]):
            return [straight(activation) for _ in task.trains]
        return [*(fit(fold.train) for fold in task.folds), last]


def _refit(
    parents: Sequence[Parent],
    form: str,
    matrices: Sequence[int],
    penalty: float,
    task: "EdgeTask",
    edge: Edge,
    rows: Indices,
    guess: Floats | None = None,
) -> tuple[Edge, Floats]:
    """``edge`` plus a penalised step: in its gains, or else in ``matrices`` for those parents.

    The step is returned too, as a ``guess`` from which Newton's method ends sooner on similar rows.
    """
    outputs, values = len(edge.bias), [_take(parent.fitted, rows) for parent in parents]
    free = matrices or [j for j, parent in enumerate(parents) if not parent.auxiliary]
    width = 1 if form == "shared" else outputs
    starts, units, centers, lowest = [], [], [], [np.full(outputs, -np.inf)]
    for j in free:
        own, weight = column_scaler(values[j], task.weights[rows]), edge.weights[j]
        start = dense(weight, np.size(own.center), outputs)
        starts.append(start if matrices else start.diagonal())
        units.append(task.scale * own.gain[:, None] if matrices else 1.0)
        centers.append(own.center)
        lowest.append(np.full(start.shape, -np.inf) if matrices else -starts[-1][:width])
    inputs = [_tensor(values[j] - c) for j, c in zip(free, centers, strict=True)]
    before = _tensor(edge(values)).expand(len(rows), outputs)
    count = task.sampling.n_samples(rows)

    def change(x: Tensor) -> Edge:
        bias, *steps = x.split([each.size for each in lowest])
        triples = zip(steps, lowest[1:], units, strict=True)
        weights = [step.reshape(low.shape) * _tensor(unit) for step, low, unit in triples]
        return Edge(list(weights), bias * _tensor(task.scale), form)

    def predict(x: Tensor) -> tuple[Tensor, Any]:
        return before + change(x)(inputs), penalty * x.square().sum() / count

    floor, (target, share) = np.concatenate(lowest, axis=None), _targets(task, rows)
    found = np.zeros(len(floor))
    if not matrices and (derivatives := task.objective.derivatives(target.T, share)):
        biases = np.outer(task.scale, np.ones(len(rows)))
        design = np.stack([biases, *(h.numpy().T for h in inputs)])
        problem = GainsProblem(derivatives, before.numpy().T, design, width == 1, penalty / count)
        found = problem.solve(found if guess is None else guess, floor)
    else:
        found = _minimize(predict, found, [(low, None) for low in floor], task, rows)
    step: Any = change(_tensor(found))
    weights, bias = list(edge.weights), edge.bias + step.bias.numpy()
    for j, start, center, added in zip(free, starts, centers, step.weights, strict=True):
        bias = bias - (center @ added.numpy() if matrices else center * added.numpy())
        weights[j] = total if (total := start + added.numpy()).any() else None
    return Edge(weights, bias, form), found


def _targets(task: "EdgeTask", rows: Indices) -> tuple[Floats, Floats]:
    """The targets of ``rows``, and weights under which their loss without any model is 1."""
    y, weight = _take(task.y, rows), task.weights[rows]
    unit = task.baseline[rows] @ weight or 1.0
    return task.objective.softened(y, task.sampling.n_samples(rows)), weight / unit


def _minimize(
    predict: Callable[[Tensor], tuple[Tensor, Any]],
    start: Floats,
    bounds: Sequence[tuple],
    task: "EdgeTask",
    rows: Indices,
) -> Floats:
    """The x of least loss, where ``predict(x)`` gives the outputs of ``rows`` and a penalty."""
    y, weight = _targets(task, rows)
    target, share = _tensor(y), _tensor(_take(task.observed, rows) * weight[:, None])

    def value(x: Floats) -> tuple[float, Floats]:
        with torch.inference_mode(False), torch.enable_grad():
            free = _tensor(x).requires_grad_()
            values, penalty = predict(free)
            loss = (task.objective.loss(values, target) * share).sum() + penalty
            return loss.item(), torch.autograd.grad(loss, free)[0].numpy()

    return minimize(value, start, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-7).x


def _take(values: NDArray, rows: Indices) -> NDArray:
    """Some rows, stored column by column: arithmetic along a row of a few outputs is slow."""
    return values.T.take(rows, 1).T


def _tensor(values: Any) -> Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(np.array(values, np.float64, order="F"))


def labeled(y: Floats) -> NDArray[np.bool_]:
    """Which rows of ``y`` (n, outputs) have any target."""
    return np.asarray(~np.isnan(y).all(axis=1))


@dataclass
class EdgeTask:
    """What edges learn from.

    ``y`` (n, outputs) is NaN wherever a target is missing or some component has no honest
    output. ``origins`` says, for each fold, which fold of the components it came from.
    Every loss and moment counts a row ``weights`` times, and those average 1.
    """

    objective: Objective
    y: Floats
    folds: list[Fold]
    origins: list[int]
    sampling: Sampling
    in_sample: bool

    def __post_init__(self) -> None:
        self.observed = ~np.isnan(self.y)
        self.rows, given = np.flatnonzero(labeled(self.y)), self.sampling.weights
        self.weights = np.ones(len(self.y)) if given is None else given / given[self.rows].mean()
        units = self.objective.units(self.y, given)
        self.center, self.scale = np.asarray(units.center), np.asarray(units.scale)
        per_row = self.observed.sum(axis=1) * self.weights
        self.size = float(per_row.sum())
        self.cells = np.array([per_row[fold.test].sum() for fold in self.folds])
        tests = np.concatenate([fold.test for fold in self.folds])
        self.times = np.bincount(tests, minlength=len(self.y))  # how often each row is scored
        self.trains = [*(fold.train for fold in self.folds), self.rows]
        self.disjoint = self.times.max() == 1
        self.floor = 1e-20 * self.objective.baseline(self.y) / self.y.shape[1]

    @classmethod
    def build(cls, y: Floats, folds: Sequence[Fold], context: FitContext, in_sample: bool) -> Self:
        """Keep to the rows with a usable target, and to the folds that still have two sides."""
        usable = labeled(y)
        rows = np.flatnonzero(usable)
        if len(rows) < 2:
            raise ValueError(
                f"A composite needs at least 2 rows to learn its weights; got {len(rows)} "
                "sample(s). A row counts if it has a target, cv holds it out, and no frozen "
                "component was trained on it."
            )
        cut = [Fold(train[usable[train]], test[usable[test]]) for train, test in folds]
        origins = [k for k, fold in enumerate(cut) if len(fold.train) and len(fold.test)]
        cut, sampling = [cut[k] for k in origins], context.sampling
        if not cut:  # a single split: its held-out rows are all that the edges have
            cut = split_again(rows, seed=context.seed, groups=sampling.of_rows(rows).groups)
        return cls(context.objective, y, cut, origins or [0] * len(cut), sampling, in_sample)

    @cached_property
    def baseline(self) -> Floats:
        """Each row's loss without any model."""
        return self.objective.row_losses(self.center, self.y)

    def losses(self, values: Floats) -> Floats:
        """Each fold's summed loss on its held-out rows, (folds,)."""
        per_row = self.objective.row_losses(values, self.y) * self.weights
        return np.array([per_row[fold.test].sum() for fold in self.folds])

    def error(self, losses: Floats) -> float:
        """The objective's metric that the folds' losses amount to."""
        return self.objective.error(losses.sum() / self.cells.sum())

    def overall_error(self, values: Floats) -> float:
        """The objective's metric over all usable targets."""
        total = self.objective.row_losses(values, self.y) @ self.weights
        return self.objective.error(float(total) / self.size)

    def better(self, new: Floats, old: Floats, margin: float = 0.0, sure: float = 0.0) -> bool:
        """Whether the folds' losses fell by the share ``margin`` and by ``sure`` standard errors.

        In sample there is nothing to be unsure about, and any fall counts.
        """
        gains = old - new
        needed = ROUNDING * old.sum() + self.floor * self.cells.sum()
        if not self.in_sample:
            error = gains.std(ddof=1) * np.sqrt(len(gains)) if len(gains) > 1 else 0.0
            needed = max(needed, margin * old.sum(), sure * error)
        return bool(gains.sum() > needed)

    def may_gain(self, new: Floats, old: Floats, margin: float) -> bool:
        """Whether a fit on all rows gains that share on them. If not, the folds need no fit."""
        if self.in_sample or not margin:
            return True
        return bool(self.losses(new).sum() < (1 - margin) * self.losses(old).sum())

    def gather(self, predict: Callable[[int, Indices], Floats], rest: Floats) -> Floats:
        """Held-out values, from ``predict(k, rows)`` for each fold k; elsewhere ``rest``."""
        total = np.empty_like(self.y) if self.disjoint else np.zeros_like(self.y)
        for k, (_, rows) in enumerate(self.folds):
            values = predict(k, rows)
            total[rows] = values if self.disjoint else total[rows] + values / self.times[rows, None]
        total[self.times == 0] = rest[self.times == 0]
        return total

    def held_out(self, edges: Sequence[Edge], parents: Sequence[Floats], rest: Floats) -> Floats:
        """Each row through the edge of the fold that holds it out; elsewhere ``rest``."""
        return self.gather(lambda k, rows: edges[k]([h.take(rows, 0) for h in parents]), rest)

    def on_tests(self, moment: Callable[[Indices], Floats]) -> Floats:
        """``moment(rows)`` on each fold's held-out rows."""
        return np.stack([moment(fold.test) for fold in self.folds])

    def on_trains(self, moment: Callable[[Indices], Floats]) -> Floats:
        """An additive ``moment(rows)`` on each fold's training rows, and last on all rows.

        Training rows are reached by subtraction, so the data is read about once in all.
        """
        tests = self.on_tests(moment)
        if self.in_sample:
            return np.concatenate([tests, tests])
        unscored = self.rows[self.times[self.rows] == 0]
        whole = tests.sum(axis=0) + moment(unscored) if self.disjoint else moment(self.rows)
        trains = []
        for fold, test in zip(self.folds, tests, strict=True):
            outside = np.ones(len(self.y), bool)
            outside[fold.train] = outside[fold.test] = False
            trains.append(whole - test - moment(self.rows[outside[self.rows]]))
        return np.stack([*trains, whole])
