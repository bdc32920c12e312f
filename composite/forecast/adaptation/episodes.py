"""Forecasts from levels that training hardly saw, where learnt curves flatten out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from composite.forecast.components.baselines import latest
from composite.forecast.features import filters
from composite.forecast.features.filters import Filter
from composite.forecast.features.seasons import solve_ridge
from composite.forecast.station_array import Floats, Indices, Numbers, StationArray, carry_forward
from fnn.core.saved import saved

FAR_BETTER = 4  # times, in squared error


@saved("composite.extrapolation")
@dataclass(frozen=True, eq=False)
class Extrapolation:
    """A linear forecast that takes over from the composite at the edge of the training range.

    It weighs recent readings of the station and of the network's median, by weights that sum to
    one. Readings ten times as high therefore give a forecast ten times as high.

    Attributes
    ----------
    own, shared
        Filters (window, horizons) for the station's readings and for the median.
    edges
        By horizon, four rising levels. The composite alone answers between the inner two, and the
        linear forecast alone beyond the outer two.
    """

    own: Filter
    shared: Filter
    edges: Numbers

    @classmethod
    def learn(
        cls,
        data: StationArray,
        origins: Indices,
        horizons: tuple[int, ...],
        window: int,
        forecast: Numbers,
    ) -> "Extrapolation":
        """From the composite's held-out ``forecast``, (origins, horizons, stations).

        The hand-over begins at the 99.9th percentile, and ends as far again from the median.
        """
        layout, observed = data.layout, data.future(origins, horizons)
        window = min(window, max(layout.steps(168), 7))
        own, shared = _fit_filters(data, origins, horizons, window)
        low, middle, high, top = np.nanquantile(observed, [0.001, 0.5, 0.99, 0.999]).astype(float)
        least = max(0.1 * (top - low), 1e-6 * abs(middle), 1e-30)
        down, up = max(middle - low, least), max(top - middle, least)

        # A composite that is far better at the top, as with another model's forecast, goes further.
        peaks, far = _filled(data)[0][origins] >= high, np.full(len(horizons), up)
        if (rows := peaks.any(axis=1)).any():
            rivals = np.array([_linear(own, shared, data, origins[rows]), forecast[rows]])
            errors = np.nansum((rivals - observed[rows]) ** 2 * peaks[rows, None], (1, 3))
            far *= np.maximum(errors[0] / np.maximum(errors[1], 1e-12 * up**2) / FAR_BETTER, 1)
        edges = low - down / 2, low - down / 10, top + (far - up) / 2, top + far
        return cls(own, shared, np.column_stack(np.broadcast_arrays(*edges)))

    def __call__(self, data: StationArray, origins: Indices, forecast: Numbers) -> Numbers:
        """``forecast`` (origins, horizons, stations), handed over as far as the level demands.

        Both the latest reading and the linear forecast must lie at the edge. A peak that will have
        passed by then is left to the composite, which knows better how peaks end.
        """
        share = np.maximum(*(self._share(own[origins, None]) for own in _filled(data)))
        forecast = forecast.copy()
        if (rows := share.any(axis=(1, 2))).any():
            linear = _linear(self.own, self.shared, data, origins[rows])
            share = np.minimum(share[rows], self._share(linear))
            forecast[rows] += share * (linear - forecast[rows])
        return forecast

    def _share(self, levels: Floats) -> Numbers:
        """The linear forecast's, at ``levels`` (origins, horizons or 1, stations)."""
        lowest, low, high, highest = self.edges.T[..., None]
        below, above = (low - levels) / (low - lowest), (levels - high) / (highest - high)
        return np.maximum(below, above).clip(0, 1)

    def apart(self, output: Floats) -> NDArray[np.bool_]:
        """Where a component's ``output`` is further from its median than training's whole range."""
        gaps = np.abs(output - np.median(output, axis=2, keepdims=True))
        return gaps > np.ptp(self.edges, axis=1, keepdims=True)


def _linear(own: Filter, shared: Filter, data: StationArray, origins: Indices) -> Floats:
    """The forecast that these filters make, (origins, horizons, stations)."""
    series, median = _filled(data)
    values = filters.apply_all(own, series, origins) + filters.apply_all(shared, median, origins)
    return values.swapaxes(1, 2)


def _filled(data: StationArray) -> tuple[Floats, Floats]:
    """The readings without gaps or clipping, (times, stations), and their median, (times, 1).

    A daily statistic would hold a passing peak for a day, so these are the readings behind it.
    """
    layout, column = data.layout, int(data.layout.daily is not None)
    own = carry_forward(data.values[:, : layout.n_targets, column], layout.carry[column])
    median = filters.network_median(data.forget_stuck(own))[:, None]
    series = np.where(np.isnan(own), median, own)
    series = np.where(np.isnan(series), latest(data, np.arange(len(own))), series)
    return series, filters.network_median(series)[:, None]


def _fit_filters(
    data: StationArray, origins: Indices, horizons: tuple[int, ...], window: int
) -> tuple[Filter, Filter]:
    """Regress the coming change on how recent means differ from the latest reading."""
    (series, median), steps = _filled(data), data.layout.steps
    now, recent = filters.means(window, [1]), filters.means(window, [1, 2])
    means = filters.means(window, [2, max(steps(6), 3), steps(24), window])
    own, shared = [], []
    for horizon in horizons:
        cycle = filters.same_time(data.layout, window, [horizon, 0])
        cycle = (cycle[:, :1] - cycle[:, 1:]) * cycle.any(axis=0).all()
        first = np.hstack([means - now, cycle, -now * np.ones(recent.shape[1])])
        second = np.hstack([0 * means, 0 * cycle, recent])
        X = filters.apply_all(first, series, origins) + filters.apply_all(second, median, origins)
        y = data.target[origins + horizon] - series[origins]
        X, y = X[~np.isnan(y)].astype(float), y[~np.isnan(y)]
        weights = solve_ridge(X, y, 1e-4 * (X.var() or 1))
        own.append(now[:, 0] + first @ weights)
        shared.append(second @ weights)
    return np.column_stack(own), np.column_stack(shared)
