"""Components that fit one model, for all stations and horizons, to rows of features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags

from composite.forecast.components.base import ReadyComponent, Task
from composite.forecast.components.link import TargetLink
from composite.forecast.features.table import FeatureTable, FilterBank, default_window, plain_blocks
from composite.forecast.station_array import Floats, Indices, Layout, Numbers, StationArray
from fnn.core.checks import check_integer
from fnn.core.linalg import ridge_path
from fnn.core.saved import saved
from fnn.training import TimeBlocks

PENALTIES = np.geomspace(1e-4, 30, 12)
SAMPLE_ROWS = 6000  # enough for a rough score
DAILY_WEIGHT = 0.7  # of the daily cycle of a ridge coefficient, beside its mean
LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")


class TabularComponent(ReadyComponent):
    """Learns from at most ``samples`` pairs of origin and station, as neighbours say the same.

    A subclass gives ``_learn`` and ``_forecast``, and may choose its own ``_blocks``.
    """

    variables: Sequence[str] | None
    samples: int
    link_: TargetLink
    features_: FeatureTable

    def window(self, layout: Layout) -> int:
        return default_window(layout)

    def _blocks(self, layout: Layout, horizons: Sequence[int]) -> list[FilterBank]:
        return plain_blocks(layout, horizons)

    def _link(self, layout: Layout, values: Floats) -> TargetLink:
        return TargetLink.learn(values, positive=layout.rooted[0])

    def _learn(self, X: Floats, y: Floats, task: Task) -> None:
        """Train on rows in time order: ``X`` (n, features), and ``y`` (n, horizons) with gaps."""
        raise NotImplementedError

    def _forecast(self, X: Floats) -> NDArray:
        """Forecasts on the scale of ``y``, (n, horizons)."""
        raise NotImplementedError

    def fit(self, data: StationArray, task: Task) -> Self:
        data = data.leveled
        self.link_ = self._link(data.layout, data.future(task.train, task.horizons))
        X, y = self._sample(data, task.train, task.horizons, np.random.default_rng(task.seed))
        self._learn(X, self.link_.encode(y), task)
        return self

    def _sample(
        self,
        data: StationArray,
        origins: Indices,
        horizons: tuple[int, ...],
        random: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """Draw the training rows and their targets, and learn ``features_`` from them."""
        limit = check_integer("samples", self.samples, 10)
        rows, stations = draw_cells(data, origins, horizons, limit, random)
        self.features_, X = FeatureTable.learn(
            data, self._blocks(data.layout, horizons), self.variables, horizons, rows, stations
        )
        return X, data.target[np.add.outer(rows, horizons), stations[:, None]]

    def predict(self, data: StationArray, origins: Indices) -> Floats:
        values = self.features_.map(self._forecast, data, origins)
        return data.layout.restore(self.link_.decode(values))


def draw_cells(
    data: StationArray,
    origins: Indices,
    horizons: tuple[int, ...],
    limit: int,
    random: np.random.Generator,
) -> tuple[Indices, Indices]:
    """The origins and stations of at most ``limit`` pairs that have a target, in time order."""
    cells = np.flatnonzero(~np.isnan(data.future(origins, horizons)).all(axis=1))
    cells = np.sort(random.choice(cells, min(limit, len(cells)), replace=False))
    rows, stations = np.divmod(cells, data.layout.n_targets)
    return origins[rows], stations


@saved("composite.forecast_regressor")
class Regressor(TabularComponent):
    """Any scikit-learn regressor, fitted once a horizon on the features that the trees use.

    The Forecaster wraps a bare regressor in this by itself.

    Parameters
    ----------
    estimator
        It is cloned, and seeded if its ``random_state`` is None.
    variables
        The inputs beside the target; None takes them all.
    samples
        The most pairs of origin and station to learn from.

    Examples
    --------
    >>> from sklearn.svm import SVR
    >>> from composite import Forecaster, datasets
    >>> readings, _ = datasets.make_city(n_stations=2, n_days=20)
    >>> model = Forecaster("PM2.5", 6, components={"svm": Regressor(SVR(), samples=200)})
    >>> model.fit(readings).predict(readings).station.tolist()
    ['simulated-01', 'simulated-02']
    """

    models_: list[Any]

    def __init__(
        self, estimator: Any, variables: Sequence[str] | None = None, samples: int = 30_000
    ) -> None:
        self.estimator = estimator
        self.variables = variables
        self.samples = samples

    def _link(self, layout: Layout, values: Floats) -> TargetLink:
        """A model with a log link cannot learn a centred target."""
        parts = [self.estimator, *self.estimator.get_params().values()]
        tags = [get_tags(part) for part in parts if isinstance(part, BaseEstimator)]
        logarithmic = any(tag.target_tags.positive_only for tag in tags) or any(
            isinstance(part, str) and part.endswith(LOG_LINK_LOSSES) for part in parts
        )
        return TargetLink.learn(values, positive=logarithmic or layout.rooted[0])

    def _learn(self, X: Floats, y: Floats, task: Task) -> None:
        params = self.estimator.get_params()
        seeds = {
            k: task.seed for k, v in params.items() if k.endswith("random_state") and v is None
        }
        self.models_ = [
            clone(self.estimator).set_params(**seeds).fit(X[~np.isnan(own)], own[~np.isnan(own)])
            for own in y.T
        ]

    def _forecast(self, X: Floats) -> NDArray:
        return np.column_stack([model.predict(X) for model in self.models_])


def tuned_ridge(X: Floats, y: Floats) -> tuple[Numbers, Numbers]:
    """Ridge weights for each column of ``y``, the intercept last; the variance's unexplained share.

    The rows are in time order, and each penalty is the best on four held-out blocks of them.
    """
    rows, shares = np.column_stack([X, np.ones(len(X))]), [*np.ones(X.shape[1]), 1e-9]
    blocks = [slice(test[0], test[-1] + 1) for _, test in TimeBlocks(4).split(rows)]
    whole, values = [rows[b].T @ rows[b] for b in blocks], np.nan_to_num(y).astype(float)
    crosses = np.array([rows[b].T @ values[b] for b in blocks])

    def solve(gram: NDArray, cross: NDArray, penalty: float) -> NDArray:
        return ridge_path(gram, cross, [max(gram[-1, -1], 1) * penalty], shares)[0]

    def loss(grams: NDArray, cross: NDArray, penalty: float) -> float:
        """The held-out squared error, less that of forecasting zero."""
        rests = zip(grams.sum(axis=0) - grams, cross.sum(axis=0) - cross, strict=True)
        trials = np.array([solve(*rest, penalty) for rest in rests])
        return np.sum(((trials[:, None] @ grams)[:, 0] - 2 * cross) * trials)

    weights, left, near = [], [], range(len(PENALTIES))
    for own, cross, gaps in zip(values.T, crosses.transpose(2, 0, 1), np.isnan(y.T), strict=True):
        unseen = (rows[b][gaps[b]] for b in blocks)
        grams = np.array(whole) - [part.T @ part for part in unseen]
        errors: dict[int, float] = {}
        # Each column's search walks downhill from the best penalty of the one before.
        while untried := set(near) - errors.keys():
            errors |= {k: own @ own + loss(grams, cross, PENALTIES[k]) for k in sorted(untried)}
            best = min(errors, key=errors.__getitem__)
            near = range(max(best - 1, 0), min(best + 2, len(PENALTIES)))
        total = grams.sum(axis=0)
        weights.append(solve(total, cross.sum(axis=0), PENALTIES[best]))
        left.append(errors[best] / max(own @ own - own.sum() ** 2 / max(total[-1, -1], 1), 1e-12))
    return np.column_stack(weights), np.clip(left, 0, 1)


def unexplained(X: Floats, y: Floats) -> float:
    """The least share of the variance that ridge regression leaves, over the first horizons."""
    every = 1 + len(X) // SAMPLE_ROWS
    return float(tuned_ridge(X[::every], y[::every, :3])[1].min())


@saved("composite.forecast_ridge")
class Ridge(TabularComponent):
    """A linear model of recent means and changes, with a penalty chosen for each horizon.

    Given readings from nine months, the coefficients of the region's past follow a daily cycle.

    Parameters
    ----------
    variables
        The inputs beside the target; None takes them all.
    samples
        The most pairs of origin and station to learn from.
    """

    weights_: NDArray[np.float64]

    def __init__(self, variables: Sequence[str] | None = None, samples: int = 30_000) -> None:
        self.variables = variables
        self.samples = samples

    def _blocks(self, layout: Layout, horizons: Sequence[int]) -> list[FilterBank]:
        blocks, cycling = plain_blocks(layout, horizons), ("target", "anomalies")
        return [replace(b, daily=DAILY_WEIGHT * (b.source in cycling)) for b in blocks]

    def _learn(self, X: Floats, y: Floats, task: Task) -> None:
        self.weights_ = tuned_ridge(X, y)[0]

    def _forecast(self, X: Floats) -> NDArray:
        return self.link_.clip(X @ self.weights_[:-1].astype(X.dtype) + self.weights_[-1])
