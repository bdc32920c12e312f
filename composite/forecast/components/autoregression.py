"""Models of how all variables move together, run forward a few hours at a time."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from composite.forecast.components.base import ReadyComponent, Task
from composite.forecast.features import filters
from composite.forecast.features.regions import Regions
from composite.forecast.features.seasons import Seasons, solve_ridge, waves
from composite.forecast.features.table import FEWEST_STEPS, HOURS, default_window, regional
from composite.forecast.station_array import HOUR, Floats, Indices, Layout, Numbers, StationArray
from fnn.core.checks import check_integer, check_number
from fnn.core.saved import saved
from fnn.nn.stacked import StackedMLP
from fnn.training import Schedule, resolve_device, seeded, to_tensor, train

STRIDE_HOURS, MEMORY_HOURS = 6, 24
FEWEST_LAGS, MOST_LAGS = 4, 13
MOST_ROWS = 50_000
DAILY_WEIGHT = 0.5  # so the daily cycle of a coefficient bears four times the penalty of its mean
SPREAD_POWER = 0.7  # below 1, as a few years give only a rough seasonal spread
# The share of the last week's anomaly that lasts. It cannot be fitted: the seasonal mean of the
# training years has already absorbed their slow drifts, while those of later years remain.
LASTING = 0.2
MOST_ANOMALY = 10  # deviations, so that an iterated network cannot run away
BATCH, STEPS_AN_EPOCH = 512, 25
NOISE, DECAY, RATE = 0.5, 0.1, 0.01


@saved("composite.autoregression")
class Autoregression(ReadyComponent):
    """A vector autoregression of the region's seasonal anomalies, iterated to each horizon.

    A short step is far easier to learn than a long one, so iterating wastes less of the data on
    noise than a regression for each horizon does. Given readings from nine months, the
    coefficients follow a daily cycle, since the air mixes by day and settles at night. A station's
    excess over its region is forecast from its own past.

    Parameters
    ----------
    penalty
        The ridge penalty on standardized anomalies.
    variables
        The inputs beside the target; None takes them all.
    """

    horizons_: tuple[int, ...]
    columns_: list[int]
    lookback_: tuple[float, int]  # in hours, and the fewest steps
    spread_power_: float
    lasting_: float
    regions_: Regions
    seasons_: Seasons
    scale_: Numbers
    lags_: Indices
    weights_: Numbers  # (hours of the day or 1, state, horizons)
    persistence_: Numbers
    variance_: Numbers

    def __init__(self, penalty: float = 0.02, variables: Sequence[str] | None = None) -> None:
        self.penalty = penalty
        self.variables = variables

    def window(self, layout: Layout) -> int:
        return default_window(layout)

    def fit(self, data: StationArray, task: Task) -> Self:
        data, layout, origins = data.leveled, data.layout, task.train
        self.horizons_, self.columns_ = task.horizons, sorted({0, *layout.columns(self.variables)})
        self.lookback_ = HOURS, FEWEST_STEPS
        self.spread_power_, self.lasting_ = SPREAD_POWER, LASTING
        self.regions_ = Regions.learn(layout)
        means = self._means(data)
        self.seasons_ = Seasons.learn(data, origins, means[origins])
        anomalies = self._anomalies(data, means)[0]
        self.scale_ = anomalies[origins].std(axis=(0, 1)).clip(1e-3)
        self._learn_dynamics(data, anomalies / self.scale_, task)

        random = np.random.default_rng(task.seed)
        some = np.sort(random.permutation(origins)[: max(MOST_ROWS // layout.n_targets, 500)])
        excess, y = self._excess(data, means), data.future(some, self.horizons_)
        past = self._past_excess(data, excess, some)
        self.persistence_ = np.zeros(past.shape[2:])
        for index, horizon in enumerate(self.horizons_):
            if (seen := ~np.isnan(y[:, index])).any():
                later = excess[some + horizon][seen]
                self.persistence_[index] = solve_ridge(past[:, :, index][seen], later, 1e-4)
        self.variance_ = np.zeros(len(self.horizons_))
        if layout.rooted[0]:  # the mean of a square is the square of the mean, plus the variance
            squares, spread = self._forecast(data, some)
            shortfall = np.nansum(y - squares, axis=(0, 2))
            self.variance_ = shortfall / (spread**2 * ~np.isnan(y)).sum(axis=(0, 2)).clip(1e-9)
        return self

    def predict(self, data: StationArray, origins: Indices) -> Floats:
        values, spread = self._forecast(data, origins)
        return data.layout.restore(values + self.variance_[:, None] * spread**2)

    def _learn_dynamics(self, data: StationArray, anomalies: Numbers, task: Task) -> None:
        """Fit one stride, and repeat it up to each horizon."""
        layout, width = data.layout, anomalies.shape[2]
        common, longest = math.gcd(*self.horizons_), layout.steps(STRIDE_HOURS)
        stride = max(d for d in range(1, longest + 1) if common % d == 0)
        rows, state, clock = self._sample(data, anomalies, task, stride)
        steps = self._solve(state, clock, anomalies[rows + stride].reshape(-1, width))
        size, a_day = state.shape[1], layout.steps(24) // stride if clock.shape[1] > 1 else 1

        def advance(powers: Numbers, strides: int) -> Numbers:
            """``powers`` take a state at each hour ``strides`` ahead. Add one stride."""
            hours = np.arange(len(powers)) + strides * stride * (layout.step / HOUR)
            step = np.tensordot(self._clock(layout, hours), steps.reshape(-1, size, width), 1)
            return np.dstack([powers @ step, powers[..., :-width]])

        (day,) = reduce(advance, range(a_day), np.eye(size)[None])
        growth = max(1, np.abs(np.linalg.eigvals(day)).max()) ** (1 / a_day)  # never explosive
        powers, columns = np.tile(np.eye(size), (24 if a_day > 1 else 1, 1, 1)), []
        for strides in range(self.horizons_[-1] // stride):
            powers = advance(powers, strides) / growth
            columns.append(powers[..., 0].copy())
        self.weights_ = np.dstack([columns[h // stride - 1] for h in self.horizons_])

    def _iterate(self, layout: Layout, state: Numbers, hours: Indices, lasting: Numbers) -> Numbers:
        """The target's coming anomalies, (n, horizons), from a ``state`` at these ``hours``.

        ``lasting`` (n, 1) is the part of its anomaly that does not fade.
        """
        ahead, hours = np.empty((len(state), len(self.horizons_))), hours % len(self.weights_)
        for hour in np.unique(hours):
            ahead[hours == hour] = state[hours == hour] @ self.weights_[hour]
        kept = self.weights_.mean(axis=0)[:: len(self.columns_)].sum(axis=0).clip(0, 1)
        return ahead + (1 - kept) * lasting

    def _sample(
        self, data: StationArray, anomalies: Numbers, task: Task, stride: int
    ) -> tuple[Indices, Numbers, Numbers]:
        """Set ``lags_``. Draw origins, and give each of their regions' state and `_clock`."""
        count = np.clip(data.layout.steps(MEMORY_HOURS) // stride + 1, FEWEST_LAGS, MOST_LAGS)
        self.lags_, regions = stride * np.arange(count), anomalies.shape[1]
        rows = np.random.default_rng(task.seed).permutation(task.train)[: MOST_ROWS // regions]
        hours = data.calendar(rows).hour.to_numpy().repeat(regions)
        return rows, self._state(anomalies, rows), self._clock(data.layout, hours)

    def _clock(self, layout: Layout, hours: NDArray) -> Numbers:
        """A constant and, where it can be learnt, the daily wave at ``hours``: (n, 1 or 3)."""
        daily = waves(hours * np.pi / 12, int(self.seasons_.yearly and layout.steps(24) > 1))
        return np.column_stack([np.ones(len(hours)), DAILY_WEIGHT * daily])

    def _solve(self, state: Numbers, clock: Numbers, y: Numbers) -> Numbers:
        penalty = check_number("penalty", self.penalty, ends="()")
        return solve_ridge(_products(clock, state), y, penalty)

    def _state(self, anomalies: Numbers, origins: Indices) -> Numbers:
        """The lagged anomalies, newest first: (origins × regions, lags × variables)."""
        state = np.dstack([anomalies[origins - lag] for lag in self.lags_])
        return state.reshape(-1, state.shape[2])

    def _means(self, data: StationArray) -> Floats:
        return regional(data, self.regions_, self.columns_)[..., : len(self.columns_)]

    def _anomalies(self, data: StationArray, means: Floats) -> tuple[Numbers, Numbers, Numbers]:
        """``means`` less their usual value, over their usual spread; and those two."""
        usual, spread = self.seasons_.usual(data), self.seasons_.spread(data) ** self.spread_power_
        return (means - usual) / spread, usual, spread

    def _excess(self, data: StationArray, means: Floats) -> Floats:
        return data.inputs[:, : data.layout.n_targets, 0] - means[:, self.regions_.of, 0]

    def _past_excess(self, data: StationArray, excess: Floats, origins: Indices) -> Floats:
        """Summaries of each station's excess: (origins, stations, horizons, summaries)."""
        layout, window = data.layout, default_window(data.layout, *self.lookback_)
        recent = filters.means(window, [1, layout.steps(3), layout.steps(24), window])
        both = np.hstack([recent, filters.same_time(layout, window, self.horizons_)])
        values = filters.apply_all(both, excess, origins)
        shared = np.arange(recent.shape[1])
        return values[..., [[*shared, len(shared) + h] for h in range(len(self.horizons_))]]

    def _forecast(self, data: StationArray, origins: Indices) -> tuple[Numbers, Numbers]:
        """Forecasts that lack the variance, and the spread: (origins, horizons, stations) each."""
        layout, of = data.layout, self.regions_.of
        means = self._means(data)
        anomalies, usual, spread = self._anomalies(data, means)
        window = default_window(layout, *self.lookback_)
        week = filters.apply_all(filters.means(window, [window]), anomalies[..., 0], origins)
        hours = data.calendar(origins).hour.to_numpy().repeat(means.shape[1])
        state, lasting = self._state(anomalies / self.scale_, origins), self.lasting_ * week
        ahead = self._iterate(layout, state, hours, lasting.reshape(-1, 1) / self.scale_[0])
        ahead = ahead.reshape(len(origins), means.shape[1], -1) * self.scale_[0]
        rows = np.add.outer(origins, self.horizons_)
        usual, spread = usual[rows, :, 0], spread[rows, :, 0]
        past = self._past_excess(data, self._excess(data, means), origins)
        scores = (usual + spread * ahead.transpose(0, 2, 1))[..., of]
        scores += np.einsum("oshk,hk->ohs", past, self.persistence_)
        values = scores * layout.scale[0] + layout.center[0]
        return values.clip(0) ** 2 if layout.rooted[0] else values, spread[..., of]


@saved("composite.neural_autoregression")
class NeuralAutoregression(Autoregression):
    """An `Autoregression` whose step of six hours is corrected by a small network.

    The network learns what the linear step misses, for every variable, with noise on its inputs.
    It can learn, say, that a wind removes more of a high level than of a low one. A record holds
    far more independent steps than spells of days, so it overfits less than a direct network.

    Parameters
    ----------
    penalty
        The ridge penalty of the linear step.
    hidden
        The widths of the network's hidden layers.
    steps
        Gradient steps. None is one for every 20 training rows, from 50 to 300.
    variables
        The inputs beside the target; None takes them all.

    Examples
    --------
    >>> from composite import Forecaster, datasets
    >>> readings, _ = datasets.make_city(n_stations=2, n_days=20)
    >>> model = Forecaster("PM2.5", 9, components=[NeuralAutoregression()], cv=2)
    >>> list(model.fit(readings).components_)
    ['neural_ar']
    """

    network_: StackedMLP
    weights_: Numbers  # of one stride: to the target at each of `_stops`, then to all variables

    def __init__(
        self,
        penalty: float = 0.02,
        hidden: Sequence[int] = (64,),
        steps: int | None = None,
        variables: Sequence[str] | None = None,
    ) -> None:
        self.penalty = penalty
        self.hidden = hidden
        self.steps = steps
        self.variables = variables

    def _stops(self) -> list[int]:
        """How far into a stride the horizons lie."""
        return sorted({(horizon - 1) % int(self.lags_[1]) + 1 for horizon in self.horizons_})

    def _learn_dynamics(self, data: StationArray, anomalies: Numbers, task: Task) -> None:
        stride, width = min(data.layout.steps(STRIDE_HOURS), self.horizons_[-1]), len(self.columns_)
        rows, state, clock = self._sample(data, anomalies, task, stride)
        stops = [anomalies[rows + stop, :, 0].ravel() for stop in self._stops()]
        y = np.column_stack([*stops, anomalies[rows + stride].reshape(-1, width)])
        self.weights_ = self._solve(state, clock, y)

        device, usual = resolve_device(task.device), int(np.clip(len(y) // 20, 50, 300))
        steps = usual if self.steps is None else check_integer("steps", self.steps)
        hidden = [check_integer("hidden", size) for size in np.atleast_1d(self.hidden)]
        X = self._inputs(state, clock).to(device)
        misses = to_tensor(y - _products(clock, state) @ self.weights_, device)

        def batches() -> Tensor:
            return torch.randint(len(X), (min(steps, STEPS_AN_EPOCH), BATCH)).to(device)

        def loss(batch: Tensor) -> Tensor:
            x = X[batch]
            return (network(x + NOISE * torch.randn_like(x)) - misses[batch]).square().mean()

        schedule = Schedule(-(-steps // STEPS_AN_EPOCH), RATE, weight_decay=DECAY, anneal=True)
        with seeded(task.seed, device):
            network = StackedMLP(1, [X.shape[1], *hidden, y.shape[1]]).to(device)
            for weight in network.layers[-1].parameters():
                torch.nn.init.zeros_(weight)
            train(network, loss, batches, schedule, capture=True, name=task.name)
        self.network_ = network.cpu().requires_grad_(False)

    def _inputs(self, state: Numbers, clock: Numbers) -> Tensor:
        """The network's: the anomalies, their last change, those two strides ago, and the hour."""
        now, last, before = np.hsplit(state[:, : 3 * len(self.columns_)], 3)
        return to_tensor(np.hstack([now, now - last, before, 2 * clock[:, 1:] / DAILY_WEIGHT]))

    def _iterate(self, layout: Layout, state: Numbers, hours: Indices, lasting: Numbers) -> Numbers:
        stride, width, stops = int(self.lags_[1]), len(self.columns_), self._stops()
        state = state - lasting * (np.arange(state.shape[1]) % width == 0)
        targets: dict[int, Numbers] = {}
        for start in range(0, self.horizons_[-1], stride):
            clock = self._clock(layout, hours + start * (layout.step / HOUR))
            step = _products(clock, state) @ self.weights_
            step += self.network_(self._inputs(state, clock))[0].numpy()
            step = step.clip(-MOST_ANOMALY, MOST_ANOMALY)
            targets |= {start + stop: own for stop, own in zip(stops, step.T, strict=False)}
            state = np.hstack([step[:, -width:], state[:, :-width]])
        return np.column_stack([targets[horizon] for horizon in self.horizons_]) + lasting


def _products(clock: Numbers, state: Numbers) -> Numbers:
    return (clock[:, :, None] * state[:, None]).reshape(len(state), -1)
