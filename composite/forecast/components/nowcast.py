"""A network for the first hours, which forecasts how each station's latest reading will change."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from composite.forecast.components.base import ReadyComponent, Task
from composite.forecast.components.baselines import latest
from composite.forecast.components.tabular import draw_cells
from composite.forecast.features import filters
from composite.forecast.features.table import FeatureTable, FilterBank, default_window
from composite.forecast.station_array import Floats, Indices, Layout, StationArray
from fnn.core.checks import check_integer
from fnn.core.linalg import moments
from fnn.core.saved import saved
from fnn.nn.stacked import StackedMLP
from fnn.training import Schedule, resolve_device, seeded, to_tensor, train

BATCH, STEPS_AN_EPOCH = 256, 50
REACH_HOURS = 12  # later horizons count for little in training
NOISE, DECAY, RATE = 0.25, 0.3, 5e-3


@saved("composite.nowcast")
class Nowcast(ReadyComponent):
    """Dense networks that forecast the change from each station's latest reading.

    They read the last hours of every variable at the station and in its region, and how the
    target differs at the neighbours on each side. With the wind, that tells what air is coming.
    For a skewed target, the change is measured in square roots of the level.

    Parameters
    ----------
    members, hidden
        The networks for each fold, and the widths of their hidden layers.
    steps
        Gradient steps. None is one for every 100 training rows, from 200 to 1,200.
    variables
        The inputs beside the target; None takes them all.
    samples
        The most pairs of origin and station to learn from.

    Examples
    --------
    >>> from composite import Forecaster, datasets
    >>> readings, stations = datasets.make_city(n_stations=4, n_days=20)
    >>> model = Forecaster("PM2.5", 1, stations, components=[Nowcast(steps=50)], cv=2)
    >>> list(model.fit(readings).components_)
    ['nowcast']
    """

    features_: FeatureTable
    network_: StackedMLP
    spread_: NDArray[np.float64]  # of the change at each horizon

    def __init__(
        self,
        members: int = 2,
        hidden: Sequence[int] = (64, 32),
        steps: int | None = None,
        variables: Sequence[str] | None = None,
        samples: int = 120_000,
    ) -> None:
        self.members = members
        self.hidden = hidden
        self.steps = steps
        self.variables = variables
        self.samples = samples

    def window(self, layout: Layout) -> int:
        return default_window(layout)

    def fit(self, data: StationArray, task: Task) -> Self:
        data, layout, horizons = data.leveled, data.layout, task.horizons
        random, limit = np.random.default_rng(task.seed), check_integer("samples", self.samples, 10)
        rows, stations = draw_cells(data, task.train, horizons, limit, random)
        blocks = _blocks(layout, horizons)
        self.features_, X = FeatureTable.learn(
            data, blocks, self.variables, horizons, rows, stations
        )
        now, unit = (part[rows, stations, None] for part in _start(data, np.arange(rows[-1] + 1)))
        changes = (data.target[np.add.outer(rows, horizons), stations[:, None]] - now) / unit
        self.spread_ = np.nan_to_num(moments(changes)[1])
        y = changes / np.where(self.spread_ > 0, self.spread_, 1)
        weights = np.minimum(layout.steps(REACH_HOURS) / np.array(horizons), 1) ** 2
        weights /= np.sqrt(horizons)
        self.network_ = self._train(X, y, weights / weights.sum(), task)
        return self

    def _train(self, X: Floats, y: NDArray, weights: NDArray, task: Task) -> StackedMLP:
        members, device = check_integer("members", self.members), resolve_device(task.device)
        usual = int(np.clip(len(X) // 100, 200, 1200))
        steps = usual if self.steps is None else check_integer("steps", self.steps)
        hidden = [check_integer("hidden", width) for width in np.atleast_1d(self.hidden)]
        inputs, targets = to_tensor(X, device), to_tensor(np.nan_to_num(y), device)
        counts = to_tensor(weights * ~np.isnan(y), device)

        def batches() -> Tensor:
            return torch.randint(len(X), (min(steps, STEPS_AN_EPOCH), members, BATCH)).to(device)

        def loss(rows: Tensor) -> Tensor:
            x, wanted, count = (F.embedding(rows, own) for own in (inputs, targets, counts))
            misses = network(x + NOISE * torch.randn_like(x[0])) - wanted
            return (misses.square() * count).sum(dim=2).mean(dim=1)

        schedule = Schedule(-(-steps // STEPS_AN_EPOCH), RATE, weight_decay=DECAY, anneal=True)
        with seeded(task.seed, device):
            network = StackedMLP(members, [X.shape[1], *hidden, y.shape[1]]).to(device)
            train(network, loss, batches, schedule, members=members, capture=True, name=task.name)
        return network.cpu().requires_grad_(False)

    def predict(self, data: StationArray, origins: Indices) -> Floats:
        def changes(X: Floats) -> NDArray:
            return self.network_(to_tensor(X)).mean(dim=0).numpy() * self.spread_

        now, unit = (part[:, None] for part in _start(data.leveled, origins))
        return data.layout.restore(now + unit * self.features_.map(changes, data, origins))


def _start(data: StationArray, origins: Indices) -> tuple[Floats, Floats]:
    """The latest readings, and the unit in which their changes count: (origins, stations) each."""
    layout, now = data.layout, latest(data, origins)
    scores = data.inputs[origins, : layout.n_targets, 0] * layout.scale[0] + layout.center[0]
    # A gap is filled as in the inputs, which the networks read.
    now = np.where(np.isnan(data.target[origins]), scores ** (1 + layout.rooted[0]), now)
    if not layout.rooted[0]:
        return now, np.ones_like(now)
    return now, np.sqrt(now.clip(0) + layout.center[0] ** 2 / 4)


def _blocks(layout: Layout, horizons: Sequence[int]) -> list[FilterBank]:
    window, steps = default_window(layout), layout.steps
    day = max(steps(24), 7)
    lags = [1, 2, 3, steps(1), steps(3), steps(6)]
    repeats = np.unique(filters.same_time(layout, window, [0, *horizons]), axis=1)
    last = filters.changes(3, [1, 2])
    return [
        FilterBank("own", np.hstack([filters.means(day, [1, day]), filters.changes(day, lags)])),
        FilterBank("excess", np.hstack([filters.means(window, [1, day, window]), repeats])),
        FilterBank("target", np.hstack([filters.means(window, [window]), repeats]), 0.5),
        FilterBank("levels", filters.means(1, [1]), 0.7),
        FilterBank("anomalies", filters.changes(day, [1, 3, steps(12)]), 0.7),
        FilterBank("local", np.hstack([filters.means(3, [1]), last[:, :1]]), 0.7),
        FilterBank("sides", np.hstack([filters.means(3, [1]), last[:, :1]])),
        FilterBank("slopes", filters.means(1, [1]), 0.3),
    ]
