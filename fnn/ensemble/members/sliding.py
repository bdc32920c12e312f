"""Sliding networks, for curves whose patterns move along the domain.

The neurons are drawn at random or from stretches of the training curves, and only the last layer
is fitted. It penalises each pooled output less, the more of the target that output explains.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from fnn.core.bases import MOST_FUNCTIONS
from fnn.core.linalg import Array, cholesky_solve, least_squares, principal_axes
from fnn.core.points import spread_rows
from fnn.core.saved import saved
from fnn.curves.encoder import EncodedCurve
from fnn.ensemble.least_squares import LastLayer, WorkingResponse, as_member
from fnn.ensemble.problem import Member, MemberKind, Problem
from fnn.ensemble.views import RawCurves
from fnn.nn.sliding import SlidingNeurons
from fnn.training import Fold


class Family(NamedTuple):
    signal: str  # what its neurons slide along
    matching: bool  # whether their weights are stretches of training curves, rather than random
    n_basis: int
    share: float  # of the neurons


FAMILIES = (
    Family("curve", False, 9, 1 / 4),
    Family("slope", False, 9, 1 / 4),
    Family("activity", False, 9, 1 / 8),
    Family("curve", True, 21, 1 / 4),
    Family("slope", True, 15, 1 / 8),
)
NEURONS, WIDTHS, WIDEST = 1024, 8, 0.55  # the widest neuron covers this share of the domain
FEWEST_POINTS = 12
STRIP = 256  # rows of a Gram matrix that are computed together
DRAWS = 256  # stretches of curve from which a layer's thresholds are set
REACH = 4.0  # in standard deviations: how far a pooled output may lie from its training mean
PENALTIES = np.array([1e-3, 8e-3, 0.04, 0.2, 1.0, 6.0])
TRIAL_ROWS = 250  # the held-out rows from which one fold can show that the rest would be wasted
FAR_BEHIND, LEAST_GAIN = 1.5, 0.01  # of the earlier members' squared error


@saved("fnn.kind.sliding")
class SlidingKind(MemberKind):
    """One network of sliding neurons, with the scalars beside them in its last layer."""

    name = "sliding"
    needs = f"a curve of at least {FEWEST_POINTS} points without n_basis, and roughness=0"
    odds = 4.0  # it errs unlike the other kinds, and is seldom far behind them

    def suits(self, problem: Problem) -> bool:
        return any(map(_slidable, problem.encoder.curves)) and not problem.options.roughness

    def propose(self, problem: Problem) -> Iterator[Member]:
        rows = problem.sample
        features = SlidingFeatures(problem)
        values = features.standardize(problem.x[rows], problem.options.device)
        folds = [Fold(*(np.flatnonzero(np.isin(rows, part)) for part in f)) for f in problem.folds]
        sample = replace(
            problem, x=values, y=problem.y[rows], weight=problem.weight[rows], folds=folds
        )
        workings = [each.reweighted(_fit) for each in WorkingResponse.all_of(sample)]
        paths = [[_ridge(each, fold.train, PENALTIES) for fold in folds[:1]] for each in workings]
        if _on_trial(problem, folds):
            rivals = np.stack([problem.run(m, rows[folds[0].test], 0) for m in problem.proposed])
            if not any(_helps(w, own[0], rivals) for w, own in zip(workings, paths, strict=True)):
                return
        layers = list(map(_fit, workings, paths))
        weight, bias = (torch.stack(each).sum(0) for each in zip(*map(_state, layers), strict=True))
        network = SlidingNetwork(nn.Identity(), weight, bias)
        member = as_member(sample, self.name, "pooled", network)
        network.features, network.bias = features, network.bias.float()
        yield member if len(rows) == len(problem.x) else replace(member, held_out=None)


@saved("fnn.sliding_features")
class SlidingFeatures(nn.Module):
    """Encoded rows to the standardised outputs of all sliding neurons, and then the scalars.

    The curves are first interpolated onto one even grid: its point j of curve k lies ``between``
    [k, j] of the way from column ``left`` [k, j] of the encoded row to the next column.
    """

    raw: RawCurves
    curves: list[int]  # those of the encoder's that are read
    left: Tensor
    between: Tensor
    signals: list[str]  # one for each layer
    layers: nn.ModuleList
    center: Tensor
    scale: Tensor
    limit: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        encoder = problem.encoder
        self.raw = RawCurves(encoder)
        self.curves = [k for k, curve in enumerate(encoder.curves) if _slidable(curve)]
        read = [encoder.curves[k] for k in self.curves]
        n_points = max(_even_points(curve.grid) for curve in read)
        places = np.stack([_places(curve.grid, n_points) for curve in read])
        left = places.astype(int).clip(max=np.array([[curve.width - 2] for curve in read]))
        starts = np.array([[encoder.columns[k].start] for k in self.curves])
        self.register_buffer("left", torch.tensor(left + starts))
        self.register_buffer("between", torch.tensor(places - left))

        signals = self.signals_of(torch.from_numpy(problem.x[spread_rows(len(problem.x), DRAWS)]))
        periodic = all(curve.periodic for curve in read)
        neurons = _affordable(len(problem.sample), len(read), n_points)
        self.signals, self.layers = [], nn.ModuleList()
        for family in FAMILIES:
            for layer in _layers(family, neurons, len(read), n_points, periodic):
                _draw(layer.requires_grad_(False), signals[family.signal], family.matching)
                self.signals.append(family.signal)
                self.layers.append(layer)

    @property
    def sliding(self) -> list[SlidingNeurons]:
        """The ``layers``, as what they are."""
        return cast(list[SlidingNeurons], list(self.layers))

    def signals_of(self, x: Tensor) -> dict[str, Tensor]:
        """The curves on the even grid, their slopes and the slopes' sizes: (n, curves, points)."""
        values = torch.cat(self.raw(x)[0], 1)
        curves = values[:, self.left].lerp(values[:, self.left + 1], self.between.to(x.dtype))
        # Without its overall level, a curve loses less to single precision.
        curves = curves - self.raw.mean[self.left].mean(1, keepdim=True).to(x.dtype)
        slopes = curves.diff(dim=2)
        slopes = torch.cat([slopes, slopes[..., -1:]], 2).float()
        return {"curve": curves.float(), "slope": slopes, "activity": slopes.abs()}

    def pooled(self, x: Tensor) -> Tensor:
        """Every layer's outputs and the scalars, before they are standardised."""
        signals, pairs = self.signals_of(x), zip(self.signals, self.sliding, strict=True)
        outputs = [layer(signals[name].to(layer.bias)).flatten(1) for name, layer in pairs]
        return torch.cat([*outputs, x[:, len(self.raw.mean) :].to(outputs[0])], 1)

    def by_layer(self, values: Tensor) -> list[Tensor]:
        """``values`` (..., features) cut into each layer's (..., parts + 2, neurons)."""
        shapes = [(layer.parts + 2, len(layer.bias)) for layer in self.sliding]
        sizes = [rows * columns for rows, columns in shapes]
        parts = values[..., : sum(sizes)].split(sizes, -1)
        return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]

    @torch.no_grad()
    def standardize(self, x: Array, device: torch.device) -> Array:
        """Learn each output's mean and size from the rows ``x``, and return their features."""
        self.to(device)
        parts = torch.from_numpy(x).split(max(2**20 // x.shape[1], 1))
        values = torch.cat([self.pooled(part.to(device)).cpu() for part in parts])
        self.cpu()
        center = values.mean(0)
        deviation = values.sub_(center).norm(dim=0) / len(values) ** 0.5
        deviation[deviation < 1e-4 * (1 + center.abs())] = torch.inf
        # The three kinds of pooling weigh the same, and all neurons together as much as 1.
        size = torch.ones(sum((layer.parts + 2) * len(layer.bias) for layer in self.sliding))
        for each in self.by_layer(size):
            each[:-2] /= len(each) - 2
        size /= size.sum()
        scalars = torch.ones(len(center) - len(size))
        self.register_buffer("center", center)
        self.register_buffer("scale", torch.cat([size, scalars / len(scalars)]).sqrt() / deviation)
        self.register_buffer("limit", torch.cat([REACH * size.sqrt(), scalars * torch.inf]))
        return values.mul_(self.scale).clamp_(-self.limit, self.limit).numpy()

    def forward(self, x: Tensor) -> Tensor:
        return ((self.pooled(x) - self.center) * self.scale).clamp(-self.limit, self.limit)


@saved("fnn.sliding_network")
class SlidingNetwork(LastLayer):
    """A last layer on `SlidingFeatures`, which can say where in a curve its evidence lies."""

    features: SlidingFeatures

    def curves_part(self, x: Tensor) -> Tensor:
        """The part of the scores that the curves add. It is 0 for the average training row."""
        pairs = zip(*map(self.features.by_layer, (self.features(x), self.weight[0].T)), strict=True)
        return torch.stack([torch.einsum("rpn,opn->ro", *pair) for pair in pairs]).sum(0)

    @torch.no_grad()
    def evidence(self, x: Tensor, mix: Tensor) -> Tensor:
        """What each point of the even grid adds to one row's scores @ ``mix``: (curves, points).

        The amounts are counted from the average training row, and sum to the curves' whole part.
        """
        features, signals = self.features, self.features.signals_of(x)
        change = features.pooled(x)[0] - features.center
        # An output that was held within its limit counts for that much less.
        weight = self.weight[0] @ mix.to(self.weight) * (features(x)[0] / change).nan_to_num(0)
        parts = zip(features.by_layer(weight), features.by_layer(features.center), strict=True)
        credit = [
            layer.attribute(signals[name].to(layer.bias), *part)[0]
            for name, layer, part in zip(features.signals, features.sliding, parts, strict=True)
        ]
        return torch.stack(credit).sum(0)


def _slidable(curve: EncodedCurve) -> bool:
    """Whether the curve is long enough, and the user has left all of its detail to the model."""
    finest = min(curve.width, MOST_FUNCTIONS) - 1
    whole = any(not term.derivative and len(term.frequency) >= finest for term in curve.terms)
    return whole and not curve.learned and curve.width >= FEWEST_POINTS


def _even_points(grid: Array) -> int:
    """How many even points keep the detail of a grid, up to twice its own number."""
    count = round(np.ptp(grid) / np.median(np.diff(grid))) + 1
    return int(np.clip(count, len(grid), 2 * len(grid)))


def _places(grid: Array, n_points: int) -> Array:
    """Where ``n_points`` even points lie, counted in the grid's points."""
    return np.interp(np.linspace(grid[0], grid[-1], n_points), grid, np.arange(len(grid)))


def _affordable(n_rows: int, n_curves: int, n_points: int) -> int:
    """The number of neurons: fewer where the last layer or the sliding itself would be slow."""
    by_rows = NEURONS * min(2000 / n_rows, 1) ** 0.5
    return int(min(by_rows, max(5e10 / (n_rows * (n_curves + 1) * n_points), NEURONS / 4)))


def _layers(
    family: Family, neurons: int, n_curves: int, n_points: int, periodic: bool
) -> Iterator[SlidingNeurons]:
    """A layer for each width, from one point a basis function to about half the domain."""
    n_basis = min(family.n_basis, n_points // 2)
    widths = np.geomspace(n_basis, max(WIDEST * n_points, n_basis), WIDTHS)
    for step, count in Counter(SlidingNeurons.step_for(w, n_basis) for w in widths).items():
        size = max(round(neurons * family.share * count / WIDTHS), 1)
        options: dict[str, Any] = {
            "n_basis": n_basis,
            "normalize": family.matching,
            "periodic": periodic,
        }
        yield SlidingNeurons(n_curves, size, step * n_basis, dtype=torch.float32, **options)


def _draw(layer: SlidingNeurons, signal: Tensor, matching: bool) -> None:
    """Draw the layer's weights, and set each neuron to fire on a random share of ``signal``."""
    neurons, n_curves, _ = layer.weight.shape
    integrals = layer.integrals(signal)
    rows, places = (torch.randint(n, (DRAWS + 4 * neurons,)) for n in integrals.shape[:2])
    stretches, spare = integrals[rows, places].tensor_split([DRAWS])
    if matching:  # a lively stretch is likelier to be chosen than a flat one
        layer.floor = 0.01 * layer.weight.shape[2] * stretches.var(2).mean(0)[:, None] + 1e-12
        chosen = torch.multinomial(spare.var(2).sum(1).sqrt() + 1e-20, neurons)
        weight, levels = layer.normalized(spare[chosen]), torch.empty(neurons).uniform_(0.9, 0.97)
    else:  # most neurons ignore the curve's level
        weight, levels = torch.randn_like(layer.weight), torch.empty(neurons).uniform_(0.02, 0.98)
        weight -= weight.mean(2, keepdim=True) * (torch.rand(neurons, 1, 1) < 0.7)
    n_read = (min(n_curves, 8) + 1) ** torch.rand(neurons, 1)  # from 1 to 8 curves, mostly few
    read = torch.rand(neurons, n_curves).argsort(1) < n_read.floor()
    layer.weight[:] = weight * read[..., None]

    # Firing rises from 0 to 1 between two close quantiles of the neuron's responses.
    responses = torch.from_numpy(np.sort(layer.respond(stretches).T.numpy()))
    half = 0.2 * torch.minimum(levels, 1 - levels)
    ranks = (torch.stack([levels - half, levels + half], 1) * (DRAWS - 1)).round().long()
    low, high = responses.gather(1, ranks).T
    rise = (high - low).clamp(min=0.01 * responses.std(1) + 1e-6)
    layer.weight.div_(rise[:, None, None])
    layer.bias[:] = -low / rise


def _on_trial(problem: Problem, folds: list[Fold]) -> bool:
    """Whether the network must earn its other folds on the first, unless it was asked for."""
    optional = bool(problem.proposed) and not problem.options.members_chosen
    return optional and bool(folds) and problem.sampled_weight[folds[0].test].sum() >= TRIAL_ROWS


def _helps(working: WorkingResponse, path: Array, rivals: Array) -> bool:
    """Whether the first fold's ``path`` is near the ``rivals``' scores there, or adds to them."""
    test = working.problem.folds[0].test
    weight, (own, errors) = working.weight[test], _tried(working, path, test)
    if weight.sum() < TRIAL_ROWS:  # this output is often missing
        return True
    columns = np.stack([*rivals[..., working.outputs], own[errors.argmin()], working.y[test]])
    columns -= np.average(columns, 1, weight, keepdims=True)
    columns = (columns * np.sqrt(weight)[:, None]).reshape(len(columns), -1)
    gram = columns @ columns.T

    def error(n_members: int) -> float:
        cross = gram[:n_members, -1]
        return gram[-1, -1] - cross @ least_squares(gram[:n_members, :n_members], cross, True)

    without, together = error(len(rivals)), error(len(rivals) + 1)
    return errors.min() < FAR_BEHIND * without or together < (1 - LEAST_GAIN) * without


def _tried(working: WorkingResponse, path: Array, test: np.ndarray) -> tuple[Array, Array]:
    """Each penalty's fit of the ``test`` rows, and its squared error there."""
    fits = working.problem.x[test] @ path[:, 1:] + path[:, :1]
    return fits, np.square(fits - working.y[test]).sum(2) @ working.weight[test]


def _fit(working: WorkingResponse, known: Sequence[Array] = ()) -> LastLayer:
    """Ridge regression for each copy, given the paths of the first folds that are ``known``.

    The first thousand held-out rows choose the penalty.
    """
    problem, paths, errors, n_tried = working.problem, [], np.zeros(len(PENALTIES)), 0
    for k, (train, test) in enumerate(problem.folds):
        if n_tried >= 1000:
            break
        paths.append(known[k] if k < len(known) else _ridge(working, train, PENALTIES))
        errors += _tried(working, paths[-1], test)[1]
        n_tried += len(test)
    best = errors.argmin()
    rest = [problem.copies[0], *problem.copies[1 + len(paths) :]]
    whole, *others = (_ridge(working, rows, PENALTIES[[best]])[0] for rows in rest)
    solution = torch.from_numpy(np.stack([whole, *(path[best] for path in paths), *others]))
    solution = working.widen(solution)
    return LastLayer(nn.Identity(), solution[:, 1:], solution[:, 0])


def _ridge(working: WorkingResponse, rows: np.ndarray, penalties: Array) -> Array:
    """The intercept and weights on these rows alone: (penalties, 1 + features, outputs)."""
    weight, x, y = working.weight[rows], working.problem.x[rows], working.y[rows]
    shares = weight / max(weight.sum(), 1e-300)
    center, mean, root = shares.astype(x.dtype) @ x, shares @ y, np.sqrt(weight)[:, None]
    x -= center
    x *= root.astype(x.dtype)
    y = root * (y - mean)
    gain = _relevance(x, y, working.problem.loss.categorical, weight.sum()) ** 0.5
    x *= gain
    y = y.astype(x.dtype)
    dual = len(x) < x.shape[1]
    gram, cross = (_gram(x), y) if dual else (_gram(x.T), x.T @ y)
    solutions = []
    for penalty in penalties:
        system = gram.astype(float)
        system.flat[:: len(system) + 1] += penalty
        solutions.append(cholesky_solve(system, cross, rounding=1e-5).astype(x.dtype))
    slopes = (np.stack(solutions).mT @ x).mT if dual else np.stack(solutions)
    slopes = slopes * gain[:, None]
    return np.concatenate([(mean - center @ slopes)[:, None].astype(x.dtype), slopes], 1)


def _gram(x: Array) -> Array:
    """The upper triangle of x xᵀ, by torch, which has the cores. Strips skip most of the rest."""
    rows, gram = torch.from_numpy(x), np.zeros((len(x), len(x)), x.dtype)
    for start in range(0, len(x), STRIP):
        gram[start : start + STRIP, start:] = rows[start : start + STRIP] @ rows[start:].T
    return gram


def _relevance(x: Array, y: Array, categorical: bool, n_rows: float) -> Array:
    """Each centred feature's prior variance: about its explained over its unexplained variance."""
    sizes, axes = principal_axes(y)
    # Classes count alike, however rare. Of many outputs, only the main patterns count.
    kept = sizes > (1e-6 if categorical else 0.1) * sizes.max(initial=0)
    patterns = (y @ axes[:, kept] / sizes[kept]).astype(x.dtype)
    squares = np.einsum("ij,ij->j", x, x) + 1e-20
    explained = (np.square(patterns.T @ x).sum(0) / squares).clip(max=1)
    variance = (explained + max(kept.sum(), 1) / max(n_rows - 1, 1)) / (1.05 - explained)
    return (variance * squares.sum() / (variance @ squares)).astype(x.dtype)


def _state(layer: LastLayer) -> tuple[Tensor, Tensor]:
    return layer.weight, layer.bias
