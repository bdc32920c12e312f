"""A row of numbers for any origin and station, from which one model serves all stations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from composite.forecast.features import filters
from composite.forecast.features.filters import Filter
from composite.forecast.features.regions import Regions, sides
from composite.forecast.features.seasons import Seasons, phases, waves
from composite.forecast.station_array import Floats, Indices, Layout, StationArray
from fnn.core.linalg import Scaler, moments
from fnn.core.saved import saved

ROWS_AT_ONCE = 2**14
HOURS, FEWEST_STEPS = 168, 14  # how far back the target is read
CYCLE_WEIGHTS = (2.0, 0.7, 1.0)  # of the day, the week and the year
AHEAD_WEIGHT = 2.0
# Some features, their row for each row of the table if stations share them, and their weight.
Group = tuple[Floats, Indices | None, float]


def default_window(layout: Layout, hours: float = HOURS, fewest: int = FEWEST_STEPS) -> int:
    """A week of rows or, for a step of a day or more, fourteen."""
    return max(layout.steps(hours), fewest)


@saved("composite.filter_bank")
@dataclass(frozen=True, eq=False)
class FilterBank:
    """Features made by ``filters`` (window, k) from each variable of one ``source``.

    The sources: ``"own"`` is the station's target and ``"excess"`` that less its region's;
    ``"local"`` is the excess of all its variables, and ``"sides"`` what `sides` gives;
    ``"target"`` is the region's target; ``"levels"`` is all its variables, ``"anomalies"`` those
    less their seasonal means, and ``"slopes"`` the anomalies of their slopes across it.
    Standardized features are multiplied by ``weight``: the larger, the less a model shrinks them.
    For a region's source, their products with the daily wave are features too, at the share
    ``daily`` of that weight. That needs training to cover the year, or they would overfit.
    """

    source: str
    filters: Filter
    weight: float = 1.0
    daily: float = 0.0


@saved("composite.feature_table")
@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The ``blocks``, then the variables known ahead, then the calendar; all standardized."""

    blocks: Sequence[FilterBank]
    columns: list[int]
    horizons: tuple[int, ...]
    regions: Regions
    seasons: Seasons
    scaler: Scaler

    @classmethod
    def learn(
        cls,
        data: StationArray,
        blocks: Sequence[FilterBank],
        variables: Sequence[str] | None,
        horizons: tuple[int, ...],
        origins: Indices,
        stations: Indices,
    ) -> tuple["FeatureTable", Floats]:
        """Learn from the training pairs of ``origins`` and ``stations``, and give their rows."""
        columns = sorted({0, *data.layout.columns(variables)})
        regions, rows = Regions.learn(data.layout), np.unique(origins)
        series = regional(data, regions, columns)
        seasons = Seasons.learn(data, rows, series[rows])
        features = cls(blocks, columns, horizons, regions, seasons, Scaler(0.0, 1.0))
        groups, centers, scales = features._groups(data, shared=False)(origins, stations), [], []
        for values, index, weight in groups:
            center, scale = moments(values, None if index is None else np.bincount(index))
            centers.append(center)
            scales.append(np.where(scale > 1e-4, scale / weight, 0))
        scaler = Scaler(np.concatenate(centers, dtype="f"), np.concatenate(scales, dtype="f"))
        return replace(features, scaler=scaler), _standardized(groups, scaler)

    def table(self, data: StationArray) -> Callable[[Indices, Indices], Floats]:
        """A function from origins and stations, (n,) each, to their rows (n, features)."""
        groups = self._groups(data, shared=True)
        return lambda origins, stations: _standardized(groups(origins, stations), self.scaler)

    def map(
        self, model: Callable[[Floats], NDArray], data: StationArray, origins: Indices
    ) -> Floats:
        """What ``model`` makes of every station's row: (origins, horizons, stations)."""
        count, rows = data.layout.n_targets, self.table(data)
        values = np.zeros((len(origins), count, len(self.horizons)), np.float32)
        size = max(1, ROWS_AT_ONCE // count)
        for at in range(0, len(origins), size):
            some = origins[at : at + size]
            X = rows(np.repeat(some, count), np.tile(np.arange(count), len(some)))
            values[at : at + size] = model(X).reshape(len(some), count, -1)
        return values.transpose(0, 2, 1)

    def _groups(self, data: StationArray, shared: bool) -> Callable[..., list[Group]]:
        """A function from origins and stations to their features, unscaled.

        If ``shared``, the long filters of each station are run once for all folds and components.
        """
        layout, count, of = data.layout, len(self.columns), self.regions.of
        series = regional(data, self.regions, self.columns)
        usual = self.seasons.usual(data)
        anomalies = series - usual
        own = data.inputs[:, : layout.n_targets, 0]
        by_station = {"own": own, "excess": own - series[:, of, 0]}
        if {"local", "sides"} & {block.source for block in self.blocks}:
            here = data.inputs[:, : layout.n_targets, self.columns]
            by_station |= {"local": here - series[:, of, :count], "sides": sides(data)}
        by_region: dict[str, NDArray] = {"target": series[..., 0], "levels": series[..., :count]}
        by_region |= {"anomalies": anomalies[..., :count], "slopes": anomalies[..., count:]}
        leads = self._ahead(data, usual)

        def at_stations(block: FilterBank, origins: Indices, stations: Indices) -> Floats:
            arguments = block.filters, by_station[block.source], origins, stations
            if not shared or block.source not in ("own", "excess"):
                return filters.apply(*arguments)
            key = (own.tobytes() for own in (block.filters, origins, stations, of))
            return data.once((block.source, block.filters.shape, *key), filters.apply, *arguments)

        def groups(origins: Indices, stations: Indices) -> list[Group]:
            keys, index = np.unique(origins * len(of) + of[stations], return_inverse=True)
            times, regions = np.divmod(keys, len(of))
            angles = phases(data.calendar(times), self.seasons.yearly)
            found, cycles = list[Group](), [waves(own).astype(np.float32) for own in angles]
            for block in self.blocks:
                if block.source in by_station:
                    found.append((at_stations(block, origins, stations), None, block.weight))
                    continue
                values = filters.apply(block.filters, by_region[block.source], times, regions)
                found.append((values, index, block.weight))
                if block.daily and self.seasons.yearly and layout.steps(24) > 1:
                    weight = block.weight * block.daily
                    found += [(values * wave[:, None], index, weight) for wave in cycles[0].T]
            for horizon, (means, inputs) in leads.items():
                lead = filters.means(horizon, [1, layout.steps(6), layout.steps(24)])
                values = filters.apply(lead, means, times + horizon, regions)
                found.append((values, index, AHEAD_WEIGHT))
                found.append((inputs[origins + horizon, stations], None, AHEAD_WEIGHT))
            return found + [(v, index, w) for v, w in zip(cycles, CYCLE_WEIGHTS, strict=True)]

        return groups

    def _ahead(self, data: StationArray, usual: NDArray) -> dict[int, tuple[NDArray, Floats]]:
        """By horizon, the variables known ahead: as regional anomalies, and at each station."""
        names = [data.layout.variables[column] for column in self.columns]
        known = [name for name in names if name in data.layout.known_ahead + data.layout.issued]
        views, parts = {h: data.ahead(h) for h in self.horizons if known}, {}
        for view in set(views.values()):
            own = [view.layout.variables.index(name) for name in known]
            means = self.regions.means(view)[..., own] - usual[..., list(map(names.index, known))]
            parts[view] = means, view.inputs[..., own]
        return {horizon: parts[view] for horizon, view in views.items()}

    def pull_back(self, gradient: NDArray) -> NDArray[np.float64]:
        """From derivatives by the features (..., features) to those by the inputs.

        The result is (..., variables, window), for a change at all stations together.
        """
        count, window = len(self.columns), max(len(block.filters) for block in self.blocks)
        widths = {"own": 1, "excess": 1, "target": 1, "slopes": 2 * count}
        gradient, at = gradient * self.scaler.gain, 0
        total = np.zeros((*gradient.shape[:-1], count, window))
        for block in self.blocks:
            width, (length, k) = widths.get(block.source, count), block.filters.shape
            part = gradient[..., at : at + width * k].reshape(*gradient.shape[:-1], width, k)
            if block.source not in ("excess", "slopes"):
                total[..., :width, window - length :] += part @ block.filters.T
            at += width * k
        return total


def _standardized(groups: list[Group], scaler: Scaler) -> Floats:
    """The ``groups`` side by side. Rows that stations share are scaled before they are repeated."""
    center, gain, at = np.asarray(scaler.center), scaler.gain, 0
    X = np.empty((len(np.asarray(groups[-1][1])), len(center)), np.float32)
    for _, run in groupby(groups, lambda group: group[1] is None):
        parts, (index, *_), _ = zip(*run, strict=True)
        values = np.hstack(parts, dtype=np.float32)
        columns = slice(at, at := at + values.shape[1])
        values -= center[columns]
        values *= gain[columns]
        X[:, columns] = values if index is None else values[index]
    return X


def regional(data: StationArray, regions: Regions, columns: list[int]) -> Floats:
    """The chosen variables' means over each region, then their slopes: (times, regions, 3 V)."""
    key = "regional", regions.of.tobytes(), regions.tilt.tobytes()
    series = data.once(key, lambda: np.dstack([regions.means(data), regions.slopes(data)]))
    return series.take(np.add.outer(np.arange(3) * len(data.layout.variables), columns).ravel(), 2)


def plain_blocks(layout: Layout, horizons: Sequence[int]) -> list[FilterBank]:
    """Recent means and changes: the features of the components that do not choose their own."""
    window, steps = default_window(layout), layout.steps
    day = max(steps(24), 3)
    lags = [1 if steps(1) > 1 else steps(2), steps(2), steps(6), steps(12), day]
    repeats = np.unique(filters.same_time(layout, window, horizons), axis=1)
    return [
        FilterBank("own", filters.means(day, [1, steps(6), day])),
        FilterBank("excess", filters.means(window, [steps(3), day, window])),
        FilterBank("excess", repeats),
        FilterBank("target", filters.means(window, [1, steps(6), day, 3 * day, window])),
        FilterBank("target", repeats),
        FilterBank("levels", filters.means(1, [1])),
        FilterBank("anomalies", filters.means(day, [1, day])),
        FilterBank("anomalies", filters.changes(day + 1, lags), 1.3),
        FilterBank("slopes", filters.means(steps(3), [steps(3)]), 0.5),
    ]
