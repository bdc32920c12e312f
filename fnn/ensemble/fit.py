"""Fitting a blend: make the folds, let each kind propose members, train them, and weigh them."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from fnn.core.linalg import Array
from fnn.core.points import fill_from_nearest
from fnn.curves.encoder import Encoder
from fnn.ensemble.blend import Ensemble, blend_shares, serving, shares_without_folds
from fnn.ensemble.least_squares import MOST_APART, WorkingResponse
from fnn.ensemble.members.dense import DenseMember, training_history
from fnn.ensemble.members.linear import LinearKind, fit_linear
from fnn.ensemble.options import Options
from fnn.ensemble.problem import Member, MemberKind, Problem
from fnn.ensemble.response import LinearMap, ResponseBasis
from fnn.ensemble.trends import ScalarTrends, continuous_columns
from fnn.losses import Loss, outlier_cutoff
from fnn.training import Fold, hold_out, make_folds, seeded

CPU = torch.device("cpu")
FEWEST_DISTINCT = 10
FEWEST_ALONE = 10  # a response's position that is seen less often depends on its neighbours


@dataclass(frozen=True)
class FittedBlend:
    """The result of a fit. ``held_out`` holds predictions of the rows ``problem.held_out``."""

    network: Ensemble
    members: pd.DataFrame
    held_out: Array
    history: pd.DataFrame
    snapshots: Array


def make_problem(
    encoder: Encoder,
    x: Array,
    y: Array,
    weight: Array,
    groups: np.ndarray | None,
    rows: np.ndarray,
    loss: Loss,
    options: Options,
    grid: Array | None = None,
) -> Problem:
    """``y``, ``weight`` and ``groups`` hold every row given, and ``x`` only the usable ``rows``.

    ``grid`` holds the positions of y's columns, if they have any.
    """
    # Unless told otherwise, rows with the same curves and scalars belong together.
    together = groups[rows] if groups is not None else duplicates(x) if encoder.curves else None
    strata = y.argmax(1) if loss.categorical else None
    drawn = options.cv is None or isinstance(options.cv, numbers.Integral)
    if drawn:
        folds = _drawn_folds(options, len(rows), together, None if strata is None else strata[rows])
    else:  # a splitter counts the rows as the user gave them
        given = make_folds(options.cv, len(y), seed=options.seed, groups=groups, strata=strata)
        folds = [Fold(*(np.flatnonzero(np.isin(rows, part)) for part in fold)) for fold in given]
        if not (folds := [fold for fold in folds if len(fold.train) and len(fold.test)]):
            raise ValueError("No fold of cv has both training and test rows with a target.")
    folds = folds[-1:] if options.plain else folds
    if strata is not None:
        folds = _with_every_class(folds, strata[rows], together)
    y, weight = y[rows], weight[rows] / weight[rows].max()
    weight = weight * weight.sum() / np.square(weight).sum()  # to Kish's effective number of rows
    shuffled = drawn and together is None
    filled = y if grid is None else fill_from_nearest(y, grid)
    if y.shape[1] <= MOST_APART and (~np.isnan(y)).sum(0).min() >= min(FEWEST_ALONE, len(y) / 2):
        grid = None  # so few columns may as well be numbered analytes, and can be fitted apart
    problem = Problem(
        encoder, x, y, weight, loss, loss.units(filled), folds, shuffled, options, grid
    )
    return problem if together is None else _discounted(problem, together)


def fit_blends(problems: Sequence[Problem]) -> list[FittedBlend]:
    """Fit each problem. Their dense networks train together, which is faster."""
    proposed: list[list[Member]] = [[] for _ in problems]
    by_kind: dict[type[MemberKind], list[Member]] = {}
    for problem, members in zip(problems, proposed, strict=True):
        for kind in problem.kinds:
            problem.proposed = [member.module for member in members]
            with seeded(problem.options.seed, CPU):
                own = list(kind.propose(problem))
            members += own
            for member in own:
                member.odds = kind.odds / len(own)
            by_kind.setdefault(type(kind), []).extend(own)
        if not members:
            raise ValueError(f"No member was proposed by {problem.kinds}. Add another kind.")
        if problem.loss.robust and problem.folds:
            rows = problem.held_out
            target = np.where(problem.seen, problem.target, np.nan)[rows]
            misses = [m.held_out - target for m in members if m.held_out is not None]
            cutoffs = [outlier_cutoff(each.ravel()).item() for each in misses]
            problem.cutoff = min(cutoffs, default=problem.cutoff)
    with seeded(problems[0].options.seed, CPU):
        for cls, members in by_kind.items():
            cls.train(members)
        return [_weigh(*pair) for pair in zip(problems, proposed, strict=True)]


def _weigh(problem: Problem, members: list[Member]) -> FittedBlend:
    modules = [member.module.eval() for member in members]
    scores = np.stack(
        [problem.held_out_scores(m.module) if m.held_out is None else m.held_out for m in members]
    )
    for member, own in zip(members, scores, strict=True):
        if not np.isfinite(own).all():
            raise ValueError(f"The member {member.kind!r} gave scores that are not finite.")
    shares, bias = _shares(problem, members, scores)
    blended = (shares[:, None] * scores).sum(0) + bias

    # Dense networks stay even without a share: their neurons can be drawn, or trained further.
    dense = np.array([isinstance(member, DenseMember) for member in members])
    kept = np.flatnonzero(shares.any(1) | dense)
    network = Ensemble([modules[index] for index in kept], problem.loss, problem.units).eval()
    network.shares.data = torch.tensor(shares[kept]).float()
    network.bias.data = torch.tensor(bias).float()
    if problem.grid is not None:
        blended = _smooth(problem, problem.grid, network, blended, bias)
    network = _guarded(network.eval(), problem)
    held_out = network.finish(torch.from_numpy(blended)).numpy()
    trained = [member for member in members if isinstance(member, DenseMember)]
    history, snapshots = training_history(problem, trained, shares.mean(1)[dense])
    table = _describe(problem, members, scores, shares)
    return FittedBlend(network.eval(), table, held_out, history, snapshots)


def _smooth(problem: Problem, grid: Array, network: Ensemble, blended: Array, bias: Array) -> Array:
    """Put the network on a smooth basis along ``grid``, and return its held-out scores anew."""
    scores = np.full(problem.target.shape, np.nan)
    scores[problem.held_out] = blended
    scores = scores[problem.sample]
    if len(rest := np.flatnonzero(np.isnan(scores[:, 0]))):
        scores[rest] = problem.run(network.scores, problem.sample[rest])
    basis = ResponseBasis.fit(problem, grid, scores)
    if basis is None:
        return blended
    network.members = nn.ModuleList(map(basis.project, network.members))
    network.shares.data = network.shares.data[:, :1].repeat(1, len(basis.functions))
    network.bias.data = torch.tensor(basis.smooth(bias)).float()
    network.basis = LinearMap(basis.functions)
    return basis.smooth(blended)


def _describe(
    problem: Problem, members: list[Member], scores: Array, shares: Array
) -> pd.DataFrame:
    """The table ``members_``. Unlike outputs each get their own rows, marked by their index."""
    loss, rows, n_outputs = problem.loss, problem.held_out, shares.shape[1]
    table = pd.DataFrame([(m.kind, m.view) for m in members], columns=["member", "view"])
    table["share"] = shares.mean(1)
    if loss.categorical and len(rows):  # log odds come in any size, so count the sway of each
        sway = shares.mean(1) * (scores - scores.mean(2, keepdims=True)).std(1).mean(1) + 1e-300
        table["share"] = (sway / sway.sum()).round(12)
    weight = problem.entry_weight[rows]
    errors = loss.errors(torch.tensor(scores), torch.tensor(problem.target[rows]), problem.cutoff)
    losses = (errors.numpy() * weight).sum(1)
    table["held_out_loss"] = losses.sum(1) / len(rows) if len(rows) else np.nan
    table["weights"] = [
        getattr(m.module, "n_weights", sum(p.numel() for p in m.module.parameters()))
        for m in members
    ]
    if n_outputs == 1 or loss.categorical or problem.grid is not None:
        return table
    losses, fitted = losses / np.where(weight.any(0), weight.sum(0), np.nan), serving(scores)
    parts = [
        table.assign(share=shares[:, j], held_out_loss=losses[:, j])[fitted[:, j]]
        for j in range(n_outputs)
    ]
    return pd.concat(parts, keys=range(n_outputs), names=["output"]).droplevel(1).reset_index()


def _shares(problem: Problem, members: list[Member], scores: Array) -> tuple[Array, Array]:
    """The shares and bias, from the members' held-out ``scores``."""
    rows, target = problem.held_out, problem.target
    odds = np.array([member.odds for member in members])
    if problem.loss.categorical and not problem.options.plain:
        # A class that cannot be held out still has a say, through its own training rows.
        unheard = np.flatnonzero(target @ ~target[rows].any(0))
        if len(unheard):
            own = np.stack([problem.run(member.module, unheard, None) for member in members])
            if not len(rows):
                return shares_without_folds(own, target, odds), np.zeros(target.shape[1])
            rows, scores = np.append(rows, unheard), np.concatenate([scores, own], 1)
    weight = problem.entry_weight[rows]
    if problem.grid is None:
        return blend_shares(scores, target[rows], weight, problem.loss, problem.cutoff, odds)
    seen = weight > 0  # a curve's positions have the same shares, or it would not stay smooth
    pooled = scores[:, seen, None], target[rows][seen, None], weight[seen, None]
    shares, bias = blend_shares(*pooled, problem.loss, problem.cutoff, odds)
    return shares.repeat(target.shape[1], 1), bias.repeat(target.shape[1])


def _guarded(network: Ensemble, problem: Problem) -> Ensemble:
    """The network with its rules for rows outside the training data. A linear model has none."""
    if all(isinstance(kind, LinearKind) for kind in problem.kinds):
        return network.unguarded()
    seen = np.where(problem.seen, problem.target, np.nan)
    if problem.grid is not None:
        seen = problem.units.transform(fill_from_nearest(problem.y, problem.grid))
    network.bounds = torch.tensor(
        np.stack(problem.loss.bounds(np.nanmin(seen, 0), np.nanmax(seen, 0)))
    )
    if columns := continuous_columns(problem.encoder):
        with torch.no_grad():
            network.trends = ScalarTrends.fit(
                lambda x: network.scores(torch.from_numpy(x)).numpy(), problem.x, columns
            )
    return network


def _drawn_folds(options: Options, n_rows: int, groups: Any, strata: Any) -> list[Fold]:
    how = {"seed": options.seed, "groups": groups, "strata": strata}
    if options.cv is not None:
        return make_folds(options.cv, n_rows, **how)
    return [hold_out(options.validation_share, n_rows, **how)] if options.validation_share else []


def _with_every_class(folds: list[Fold], classes: np.ndarray, groups: Any) -> list[Fold]:
    """Where a fold would train without some class, its rows are trained on instead of held out.

    No member could predict such a row, so it says nothing about which member is better. If most
    rows are alone in their class, the others cannot speak for them, and there are no folds.
    """
    if np.mean(np.bincount(classes)[classes] == 1) > 0.5:
        return []
    found = []
    for train, test in folds:
        moved = ~np.isin(classes, classes[train])
        if groups is not None and moved.any():
            codes = pd.factorize(groups, use_na_sentinel=False)[0]
            moved = np.isin(codes, codes[moved])
        if moved.any():
            train, test = np.union1d(train, np.flatnonzero(moved)), test[~moved[test]]
        found.append(Fold(train, test))
    return [fold for fold in found if len(fold.test)]


def duplicates(x: Array) -> np.ndarray | None:
    """A label shared by equal rows, if there are such rows, and enough others to make folds."""
    sketch = (x @ np.random.default_rng(0).normal(size=(x.shape[1], 2))).astype(np.float32)
    labels, distinct = pd.factorize(sketch.view(np.uint64)[:, 0])
    return labels if FEWEST_DISTINCT <= len(distinct) < len(x) else None


def _discounted(problem: Problem, groups: np.ndarray) -> Problem:
    """The problem with each weight divided by its group's design effect, 1 + (size − 1) ρ_x ρ_e.

    The ρ are the correlations within groups of the inputs and of a linear model's residuals.
    """
    groups = pd.factorize(groups, use_na_sentinel=False)[0]
    sizes = np.bincount(groups)
    if sizes.max() == 1 or len(sizes) == 1:
        return problem
    working = WorkingResponse.all_of(problem)[0]
    residuals = working.y - problem.out_of_fold_scores(fit_linear(working))[:, working.outputs]
    residuals = residuals * (working.weight > 0)[:, None]
    inputs = problem.x @ problem.design.axes[:, :10].astype(problem.x.dtype)
    alike = group_correlation(inputs, groups) * group_correlation(residuals, groups)
    return replace(problem, weight=problem.weight / (1 + (sizes[groups] - 1) * alike))


def group_correlation(values: Array, groups: np.ndarray) -> float:
    """The correlation of two rows of one group, averaged over the columns."""
    sizes, values = np.bincount(groups), values - values.mean(0)
    shared = sizes > 1
    sums = pd.DataFrame(values).groupby(groups).sum().to_numpy()[shared]
    squares = pd.DataFrame(values**2).groupby(groups).sum().to_numpy()[shared]
    products = ((sums**2 - squares) / (sizes[shared, None] - 1)).sum(0)
    return float(
        np.clip((products / (squares.sum(0) + 1e-300)).sum() / max(values.shape[1], 1), 0, 1)
    )
