"""Functional networks on the recent curves of the target and the other variables."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import stats
from sklearn.base import clone
from torch import Tensor
from torch.nn import functional as F

from composite.forecast.components.base import Task
from composite.forecast.components.link import TargetLink
from composite.forecast.components.tabular import TabularComponent, draw_cells, unexplained
from composite.forecast.features import filters
from composite.forecast.features.table import FilterBank, default_window
from composite.forecast.station_array import HOUR, Floats, Indices, Layout, StationArray
from fnn.core.checks import check_choice, check_integer, check_number
from fnn.core.saved import saved
from fnn.nn.stacked import StackedMLP
from fnn.training import Schedule, resolve_device, seeded, to_tensor, train

CURVE_HOURS = 24  # older weather adds more noise than it explains
BATCH, STEPS_AN_EPOCH, RATE = 128, 20, 0.01
NOISE_ROWS = 4096  # drawn once, as fresh noise would cost more than a step
ROWS_AT_ONCE, EFFECT_ROWS = 4096, 1000


@saved("composite.forecast_functional_network")
class FunctionalNetwork(TabularComponent):
    """Functional networks on the last week of the target and the last day of every variable.

    Each curve enters through its integrals against B-splines whose knots crowd towards the
    present. The networks serve all stations and horizons, and train with noise on their inputs.
    Unlike ``fnn.FNNRegressor``, which is given a table of curves, this cuts its curves from the
    station array at every origin.

    Parameters
    ----------
    n_basis
        B-splines for each curve.
    members, hidden
        The networks for each fold, and the widths of their hidden layers.
    steps
        Gradient steps. None is one for every 20 origins, from 200 to 400.
    noise
        The deviation of the noise on standardized inputs, about which the members spread.
        ``"auto"`` is the share of the target's variance that a linear model leaves unexplained
        at the shortest horizon. Horizons under a day have networks and noise of their own.
    variables
        The curves beside the target's; None takes them all.
    samples
        The most pairs of origin and station to learn from.

    Attributes
    ----------
    curve_names_ : list of str
        What ``coefficient`` can be asked about.

    Examples
    --------
    >>> from composite import Forecaster, datasets
    >>> readings, _ = datasets.make_city(n_stations=2, n_days=20)
    >>> network = FunctionalNetwork(steps=20, variables=["TEMP"])
    >>> Forecaster("PM2.5", 6, components=[network], cv=2).fit(readings).curve_names_
    ['PM2.5', 'TEMP']
    """

    layout_: Layout
    network_: StackedMLP
    n_near_: int = 0  # if above 0, the first half of the networks serves this many first horizons
    effects_: NDArray[np.float64]  # of every fold's copy: (folds, horizons, curves, window)
    curve_names_: list[str]

    def __init__(
        self,
        n_basis: int = 7,
        members: int = 4,
        hidden: Sequence[int] = (48,),
        steps: int | None = None,
        noise: float | str = "auto",
        variables: Sequence[str] | None = None,
        samples: int = 30_000,
    ) -> None:
        self.n_basis = n_basis
        self.members = members
        self.hidden = hidden
        self.steps = steps
        self.noise = noise
        self.variables = variables
        self.samples = samples

    def _blocks(self, layout: Layout, horizons: Sequence[int]) -> list[FilterBank]:
        n_basis, window = check_integer("n_basis", self.n_basis, 4), default_window(layout)
        long = filters.splines(window, n_basis)
        short = filters.splines(max(layout.steps(CURVE_HOURS), 6) + 1, n_basis)
        repeats = np.unique(filters.same_time(layout, window, horizons), axis=1)
        return [
            FilterBank("own", long[:, :3]),
            FilterBank("excess", np.hstack([long[:, [0, -3, -2]], repeats])),
            FilterBank("target", np.hstack([long, repeats]), 0.5),
            FilterBank("levels", short[:, :1]),
            FilterBank("anomalies", short[:, [0, -3]], 1.3),
            FilterBank("anomalies", short[:, :1] - short[:, 2:], 1.3),
            FilterBank("slopes", short[:, [2]], 0.5),
        ]

    def fit(self, data: StationArray, task: Task) -> Self:
        return self.fit_folds(data, task)[0]

    def fit_folds(self, data: StationArray, task: Task) -> list[Self]:
        """This component and clones of it, whose networks are trained as one stack."""
        data, layout, random = data.leveled, data.layout, np.random.default_rng(task.seed)
        copies = [self, *(clone(self) for _ in task.folds[1:])]
        self.link_ = TargetLink.learn(data.future(task.train, task.horizons), layout.rooted[0], 0.5)
        samples = []
        for copy, fold in zip(copies, task.folds, strict=True):
            X, y = copy._sample(data, fold.train, task.horizons, random)
            samples.append((X, self.link_.encode(y)))
        # Noise that is light enough for the first hours would let the days ahead overfit.
        near = int(np.argmax(np.array(task.horizons) >= layout.steps(24)))
        networks = split_stack(self._train(samples, task, sorted({0, near})), len(copies))
        for copy, network in zip(copies, networks, strict=True):
            copy.layout_, copy.link_, copy.network_ = layout, self.link_, network
            copy.n_near_ = near
            copy.curve_names_ = [layout.variables[column] for column in copy.features_.columns]
        rises = _rises(data)
        pairs = (draw_cells(data, f.train, task.horizons, EFFECT_ROWS, random) for f in task.folds)
        effects = np.array(
            [c._effects(data, rises, *p) for c, p in zip(copies, pairs, strict=True)]
        )
        for copy in copies:
            copy.effects_ = effects
        return copies

    def _train(
        self, samples: list[tuple[Floats, Floats]], task: Task, firsts: list[int]
    ) -> StackedMLP:
        """``members`` networks for each fold, and for each horizon ``firsts`` that sets a noise."""
        members, device = check_integer("members", self.members), resolve_device(task.device)
        usual = int(np.clip(len(task.train) // 20, 200, 400))
        steps = usual if self.steps is None else check_integer("steps", self.steps)
        epochs = -(-steps // STEPS_AN_EPOCH)
        hidden = [check_integer("hidden", width) for width in np.atleast_1d(self.hidden)]
        X = to_tensor(np.concatenate([X for X, _ in samples]), device)
        y = to_tensor(np.concatenate([y for _, y in samples]), device)
        seen, y = ~y.isnan(), y.nan_to_num()
        counts = torch.tensor([len(X) for X, _ in samples])[:, None]
        sizes = counts.repeat_interleave(members * len(firsts), dim=0)
        starts = counts.cumsum(0).repeat_interleave(members * len(firsts), dim=0) - sizes
        variety = 1 + 0.6 * ((np.arange(members) + 0.5) / members - 0.5)
        levels = [self._noise(X, y[:, first:]) for X, y in samples for first in firsts]
        noise = to_tensor(np.outer(levels, variety), device).view(-1, 1, 1)

        def batches() -> Tensor:
            """Rows of data and rows of noise, each member's from its own fold."""
            shape = STEPS_AN_EPOCH, len(sizes), BATCH
            rows = starts + (torch.rand(shape, dtype=torch.float64) * sizes).long()
            return torch.stack([rows, torch.randint(NOISE_ROWS, shape)], dim=1).to(device)

        def loss(batch: Tensor) -> Tensor:
            rows, others = batch
            inputs = F.embedding(rows, X).addcmul_(F.embedding(others, pool), noise)
            return (self.link_.torch_losses(network(inputs), y[rows]) * seen[rows]).mean(dim=(1, 2))

        schedule, name = Schedule(epochs, RATE, weight_decay=0.1, anneal=True), task.name
        with seeded(task.seed, device):
            network = StackedMLP(len(sizes), [X.shape[1], *hidden, y.shape[1]]).to(device)
            pool = torch.randn(NOISE_ROWS // 2, X.shape[1]).to(device)
            pool = torch.cat([pool, -pool])
            train(network, loss, batches, schedule, members=len(sizes), capture=True, name=name)
        return network.cpu().requires_grad_(False)

    def _noise(self, X: Floats, y: Floats) -> float:
        if self.noise != "auto":
            return check_number("noise", self.noise)
        return max(0.05, unexplained(X, y))

    def _mean(self, X: Tensor) -> Tensor:
        """The mean of the networks, (n, horizons)."""
        means = self.link_.torch_mean(self.network_(X))
        if not self.n_near_:
            return means.mean(dim=0)
        near, far = (half.mean(dim=0) for half in means.chunk(2))
        return torch.cat([near[:, : self.n_near_], far[:, self.n_near_ :]], dim=1)

    def _forecast(self, X: Floats) -> NDArray:
        return torch.cat([self._mean(x) for x in to_tensor(X).split(ROWS_AT_ONCE)]).numpy()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _effects(
        self, data: StationArray, rises: NDArray, origins: Indices, stations: Indices
    ) -> NDArray[np.float64]:
        """The mean answer of these forecasts to a unit of a reading: (horizons, curves, window)."""
        features, effects = self.features_, []
        x = to_tensor(features.table(data)(origins, stations)).requires_grad_()
        window = max(len(block.filters) for block in features.blocks)
        past = np.add.outer(origins, np.arange(1 - window, 1))
        rises = rises[past, stations[:, None]][..., features.columns].swapaxes(1, 2).copy()
        for mean in self._mean(x).mean(dim=0):
            slopes = features.pull_back(torch.autograd.grad(mean, x, retain_graph=True)[0].numpy())
            effects.append(np.einsum("ncw,ncw->cw", slopes, rises))
        return np.array(effects) * self.link_.scaler.scale

    def coefficient(
        self, name: str | None = None, level: float = 0.95, horizon: float | None = None
    ) -> pd.DataFrame:
        """β(s): how the forecast answers a rise of one curve, at all stations, at each past hour.

        It is the mean change, to first order, in the forecasts of the training rows, in the
        target's units for each unit of the curve and each hour. A skewed variable, such as rain,
        enters by its square root, so for it the rise is a whole unit from each row's own reading.
        The band is a jackknife over the folds.

        Parameters
        ----------
        name
            One of ``curve_names_``; None is the target.
        level
            The band's confidence.
        horizon
            In hours; None is the shortest.

        Returns
        -------
        DataFrame
            ``estimate``, ``lower`` and ``upper``, by hours from the origin.
        """
        names, step = self.curve_names_, self.layout_.step / HOUR
        hours = [round(steps * step, 9) for steps in self.features_.horizons]
        curve = 0 if name is None else names.index(check_choice("name", name, names))
        ahead = 0 if horizon is None else hours.index(check_choice("horizon", horizon, hours))
        tail = (1 + check_number("level", level, 0, 1, ends="()")) / 2
        weights = self.effects_[:, ahead, curve]
        read = [b for b in self.features_.blocks if b.source == "anomalies" or not curve]
        length = max(len(block.filters) for block in read)
        beta = weights[:, -length:] / (step * np.array([0.5, *np.ones(length - 2), 0.5]))
        estimate, freedom = beta.mean(axis=0), max(len(beta) - 1, 1)
        margin = stats.t.ppf(tail, freedom) * beta.std(axis=0) * freedom**0.5
        return pd.DataFrame(
            {"estimate": estimate, "lower": estimate - margin, "upper": estimate + margin},
            index=pd.Index(np.arange(1 - length, 1) * step, name="hours from the origin"),
        )


def _rises(data: StationArray) -> NDArray:
    """By how much each of ``data.inputs`` rises for a unit of its reading.

    A root's slope is infinite at zero, so it is taken over one unit or, if that is larger than any
    input can be, over the mean reading.
    """
    layout = data.layout
    center, scale = np.float32(layout.center), np.float32(layout.scale)
    step = np.where(center + layout.most_deviations * scale >= 1, 1, center**2 + scale**2)
    roots = (data.inputs * scale + center).clip(0)
    return np.where(layout.rooted, 1 / (np.sqrt(roots**2 + step) + roots), 1) / scale


@torch.inference_mode(False)
def split_stack(stack: StackedMLP, count: int) -> list[StackedMLP]:
    """``stack`` cut into ``count`` stacks of equally many networks."""
    parts = [deepcopy(stack) for _ in range(count)]
    for number, part in enumerate(parts):
        for weight in part.parameters():
            weight.data = weight.data.chunk(count)[number].clone()
    return parts
