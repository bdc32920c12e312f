"""Readings as one regular array of times, stations and variables, and its gap-free form."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fnn.core.checks import check_choice
from fnn.core.linalg import moments
from fnn.core.saved import saved

Floats = NDArray[np.float32]
Numbers = NDArray[np.float64]
Indices = NDArray[np.intp]
Made = TypeVar("Made")
HOUR = pd.Timedelta(hours=1)
MOST_RATIO = 2  # between a station's level and the typical one, before it gets a gain


@saved("composite.layout")
@dataclass(frozen=True, eq=False)
class Layout:
    """What the axes of a station array stand for. It is learnt from the training readings.

    Attributes
    ----------
    step
        The time between rows.
    stations
        Names. The first ``n_targets`` report the target; the rest, such as a second network of
        weather sites, only give inputs.
    variables
        Names, the target first. Wind appears as two variables, east and north, and a category
        as a 0 or 1 for each level, such as ``weather=rain``.
    known_ahead
        The variables that may be read after an origin, up to the longest horizon.
    coordinates
        Kilometres east and north of the network's centre, (stations, 2), or None if not given.
    measured
        Whether a station reported a variable in training, (stations, variables).
    rooted, center, scale
        An input is ``(value - center) / scale``, after a square root if ``rooted``: (variables,).
    carry
        For how many steps a reading stands in for missing ones after it, (variables,).
    outage_hours
        For how long the last values stand in when the whole network falls silent.
    most_deviations
        Where inputs are clipped, so that one wild reading cannot run away.
    issued
        The variables that come in forecast runs. Their future is in ``StationArray.ahead`` alone.
    daily
        The statistic of the last 24 hours that the target is, if any. The second variable then
        holds the readings themselves.
    gains
        For each target station, its level over the typical station's if that is above 2 or below
        1/2, and otherwise 1. Models that pool the stations divide the target by it.

    Examples
    --------
    >>> times = pd.date_range("2024-01-01", periods=48, freq="30min")
    >>> StationArray.from_values(np.ones((48, 2, 1)), times).layout.steps(hours=6)
    12
    """

    step: pd.Timedelta
    stations: tuple[str, ...]
    n_targets: int
    variables: tuple[str, ...]
    known_ahead: tuple[str, ...]
    coordinates: NDArray[np.float64] | None
    measured: NDArray[np.bool_]
    rooted: NDArray[np.bool_]
    center: NDArray[np.float64]
    scale: NDArray[np.float64]
    carry: Indices
    outage_hours: float = 24
    most_deviations: float = 8
    issued: tuple[str, ...] = ()
    daily: str | None = None
    gains: Numbers | float = 1.0

    def steps(self, hours: float) -> int:
        """The number of steps nearest to ``hours``, and at least one."""
        return max(1, round(hours * (HOUR / self.step)))

    @property
    def outage(self) -> int:
        """``outage_hours`` in steps."""
        return self.steps(self.outage_hours)

    def columns(self, variables: Sequence[str] | None = None) -> list[int]:
        """The positions of ``variables`` on the last axis; None stands for all of them.

        A wind direction's own name stands for its two parts, and a category's for its levels.
        """
        given = [variables] if isinstance(variables, str) else variables
        names: list[str] = []
        for name in map(str, self.variables if given is None else given):
            parts = [part for part in wind_parts(name) if part in self.variables]
            parts += [part for part in self.variables if part.startswith(f"{name}=")]
            names += parts or [check_choice("Each of variables", name, self.variables)]
        return [self.variables.index(name) for name in names]

    def standardize(self, values: NDArray, column: int) -> Floats:
        """One variable's ``values``, on the scale of the inputs."""
        if self.rooted[column]:
            values = np.sqrt(np.maximum(values, 0))
        scores = (values - self.center[column]) / self.scale[column]
        return scores.clip(-self.most_deviations, self.most_deviations).astype(np.float32)

    def restore(self, leveled: NDArray) -> Floats:
        """Values (..., target stations) of the ``leveled`` target, in each station's own units."""
        return (leveled * self.gains).astype(np.float32)

    def closeness(self) -> Floats:
        """Weights that fall with the square of the distance, (stations, stations)."""
        if self.coordinates is None:
            return np.ones((len(self.stations),) * 2, np.float32)
        squares = np.square(self.coordinates[:, None] - self.coordinates).sum(axis=-1)
        return (1 / (1 + squares)).astype(np.float32)


@saved("composite.runs")
@dataclass(frozen=True, eq=False)
class Runs:
    """Forecasts of the variables in ``layout.issued``, in the order in which they were issued.

    Each row of ``values`` is for one of the station array's ``rows`` and ``stations``, and was
    issued ``leads`` steps before its time. One past the last station stands for all of them.
    """

    rows: Indices
    stations: Indices
    leads: Indices
    values: Floats

    def between(self, first: int, last: int) -> "Runs":
        """Those for the rows from ``first`` to ``last``, which are then counted from ``first``."""
        kept = (self.rows >= first) & (self.rows <= last)
        rows = self.rows[kept] - first
        return Runs(rows, self.stations[kept], self.leads[kept], self.values[kept])

    def latest(self, lead: int, n_times: int, n_stations: int) -> Floats:
        """The last forecasts issued ``lead`` steps ahead or more: (times, stations, variables)."""
        values = np.full((n_times, n_stations + 1, self.values.shape[1]), np.nan, np.float32)
        for column, numbers in enumerate(self.values.T):
            known = (self.leads >= lead) & ~np.isnan(numbers)
            values[self.rows[known], self.stations[known], column] = numbers[known]
        return np.where(np.isnan(values), values[:, -1:], values)[:, :-1]


@saved("composite.station_array")
@dataclass(frozen=True, eq=False)
class StationArray:
    """Readings at regular ``times``: ``values`` is (times, stations, variables), NaN if missing.

    An *origin* is a row index. The array reaches past the last origin by the longest horizon,
    so ``origins + horizon`` is always a row. A forecast may read rows up to its origin, and
    later rows only of ``layout.known_ahead``, of ``times`` and of what `ahead` gives.

    Where ``screened`` (times, target stations) is true, a reading of the target was distrusted
    and is missing from ``values``. ``reported`` is the target with spikes and stuck values left in.
    Where ``stuck`` is true, the station's last reading has since proved to be a stuck value.

    Examples
    --------
    >>> hours = pd.date_range("2020-01-01", periods=4, freq="h")
    >>> data = StationArray.from_values(np.array([1, np.nan, 3, 5]).reshape(4, 1, 1), hours)
    >>> data.future(np.array([0, 1]), [1, 2])[..., 0]
    array([[nan,  3.],
           [ 3.,  5.]], dtype=float32)
    """

    layout: Layout
    times: pd.DatetimeIndex
    values: Floats
    screened: NDArray[np.bool_] | None = None
    reported: Floats | None = None
    runs: Runs | None = None
    stuck: NDArray[np.bool_] | None = None

    @classmethod
    def from_values(
        cls,
        values: NDArray,
        times: pd.DatetimeIndex,
        *,
        stations: Sequence[str] | None = None,
        variables: Sequence[str] | None = None,
        known_ahead: Sequence[str] = (),
        coordinates: NDArray[np.float64] | None = None,
        step: pd.Timedelta | None = None,
    ) -> "StationArray":
        """Learn a layout from training ``values``, whose target stations come first."""
        values = np.asarray(values, np.float32)
        step = step or times[1] - times[0]
        measured = ~np.isnan(values).all(axis=0)
        count, series = int(measured[:, 0].sum()), list(np.moveaxis(values, 2, 0))
        gains = _gains(series[0][:, :count])
        series[0] = series[0][:, :count] / gains
        rooted, center, scale, cadence = zip(*map(_describe, series), strict=True)
        layout = Layout(
            step=step,
            stations=tuple(stations or map(str, range(values.shape[1]))),
            n_targets=count,
            variables=tuple(variables or map(str, range(values.shape[2]))),
            known_ahead=tuple(known_ahead),
            coordinates=coordinates,
            measured=measured,
            rooted=np.array(rooted),
            center=np.array(center),
            scale=np.array(scale),
            carry=np.maximum(2 * np.array(cadence) - 1, 3 * HOUR // step),
            gains=gains,
        )
        return cls(layout, times, values)

    @property
    def target(self) -> Floats:
        """The target as observed, never filled: (times, target stations)."""
        return self.values[:, : self.layout.n_targets, 0]

    @property
    def observed(self) -> Floats:
        """What forecasts are scored against: the target, with nothing screened."""
        return self.target if self.reported is None else self.reported

    @property
    def leveled(self) -> "StationArray":
        """This array with the target divided by ``layout.gains``. The ``inputs`` are the same."""
        return self if np.all(self.layout.gains == 1) else self._leveled

    @cached_property
    def _leveled(self) -> "StationArray":
        layout, values = self.layout, self.values.copy()
        values[:, : layout.n_targets, : 1 + bool(layout.daily)] /= np.c_[layout.gains]
        return replace(self, layout=replace(layout, gains=1.0), values=values, reported=None)

    def between(self, first: int, last: int) -> "StationArray":
        """The rows from ``first`` to ``last``."""
        names = "times", "values", "screened", "reported", "stuck"
        parts = {n: own[first : last + 1] for n in names if (own := getattr(self, n)) is not None}
        return replace(self, **parts, runs=self.runs and self.runs.between(first, last))

    def ahead(self, horizon: int) -> "StationArray":
        """The target and the variables known ahead, each row as known ``horizon`` steps before.

        A forecast may read those variables here up to ``origin + horizon``.
        """
        return self.once(("ahead", 0 if self.runs is None else horizon), self._ahead, horizon)

    def _ahead(self, horizon: int) -> "StationArray":
        layout = self.layout
        names = (layout.variables[0], *layout.known_ahead, *layout.issued)
        columns = [layout.variables.index(name) for name in names]
        values = self.values[..., columns]
        if self.runs is not None:
            values[..., -len(layout.issued) :] = self.runs.latest(horizon, *values.shape[:2])
        each = ("measured", "rooted", "center", "scale", "carry")
        parts = {name: getattr(layout, name)[..., columns] for name in each}
        parts |= {"variables": names, "known_ahead": names[1:], "issued": (), "daily": None}
        return StationArray(replace(layout, **parts), self.times, values)

    def once(self, key: Hashable, make: Callable[..., Made], *arguments: Any) -> Made:
        """``make(*arguments)``, kept under ``key`` for every component and fold that asks again."""
        if key not in self._made:
            self._made[key] = make(*arguments)
        return self._made[key]

    @cached_property
    def _made(self) -> dict[Hashable, Any]:
        return {}

    def future(self, origins: Indices, horizons: Sequence[int]) -> Floats:
        """What forecasts aim at, NaN where unobserved: (origins, horizons, target stations)."""
        return self.target[np.add.outer(origins, horizons)]

    @cached_property
    def inputs(self) -> Floats:
        """``values`` standardized and without gaps. A row depends on no later row.

        A gap takes the station's own recent reading; failing that, the readings of the other
        stations, nearer ones counting more; then the last such value; then the training mean.
        """
        if self.leveled is not self:
            return self.leveled.inputs
        layout, closeness = self.layout, self.layout.closeness()
        inputs = np.empty_like(self.values)
        for column, carry in enumerate(layout.carry):
            scores = layout.standardize(self.values[..., column], column)
            scores = carry_forward(np.where(layout.measured[:, column], scores, np.nan), carry)
            if column <= bool(layout.daily):
                self.forget_stuck(scores[:, : layout.n_targets])
            missing = np.isnan(scores)
            rows = np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))
            around = np.nan_to_num(scores[rows]) @ closeness / (~missing[rows] @ closeness)
            scores[rows] = np.where(missing[rows], around, scores[rows])
            inputs[..., column] = np.nan_to_num(carry_forward(scores, layout.outage))
        return inputs

    def forget_stuck(self, carried: Floats) -> Floats:
        """Blank, in place, those of the ``carried`` readings of the target that were stuck."""
        if self.stuck is not None:
            carried[self.stuck] = np.nan
        return carried

    def history(self, origins: Indices, length: int) -> Floats:
        """The target up to each origin, oldest first: (origins, length, target stations).

        Gaps are NaN. A component that calls this must have a ``window`` of at least ``length``.
        """
        return self.future(origins, range(1 - length, 1))

    def calendar(self, rows: Indices) -> pd.DatetimeIndex:
        """The local clock times of ``rows`` (n,)."""
        return self.times[rows].tz_localize(None)


def check_memory(size: float, what: str, fix: str) -> None:
    """Refuse ``what`` if it needs more bytes than the machine or its container has."""
    limits = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if size > min(limits):
        raise ValueError(
            f"{what} would take about {size / 1e9:,.1f} GB of memory, which is over the limit of "
            f"{min(limits) / 1e9:,.1f} GB here. {fix}"
        )


def wind_parts(direction: object) -> tuple[str, str]:
    """The two variables that a column of wind directions becomes."""
    return f"{direction} east", f"{direction} north"


def carry_forward(values: Floats, limit: int) -> Floats:
    """``values`` (times, series) with each gap's first ``limit`` rows set to the value before."""
    rows = np.arange(len(values), dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(np.isnan(values), 0, rows), axis=0)
    return np.where(rows - last <= limit, np.take_along_axis(values, last, axis=0), np.nan)


def _gains(target: Floats) -> Numbers:
    """``Layout.gains``, by comparing each station with the median one at the same times."""
    sizes = np.abs(target)
    counts = (~np.isnan(sizes)).sum(axis=1, keepdims=True)
    typical = np.take_along_axis(np.sort(sizes, axis=1), (counts - 1) // 2, axis=1)
    shared = ~np.isnan(sizes) & (counts > 1)
    own, others = (np.where(shared, v, 0).sum(axis=0, dtype=float) for v in (sizes, typical))
    ratios = np.divide(own, others, out=np.ones_like(own), where=own * others > 0)
    return np.where(np.maximum(ratios, 1 / ratios) > MOST_RATIO, ratios, 1.0)


def _describe(values: Floats) -> tuple[bool, float, float, int]:
    """Whether a variable (times, stations) gets a root; its mean, deviation and usual spacing."""
    missing = np.isnan(values)
    seen = values[~missing].astype(np.float64)
    deviations = seen - seen.mean()
    skewed = np.mean(deviations**3) > np.mean(deviations**2) ** 1.5
    rooted = bool(skewed and np.mean(seen < 0) < 0.05)  # instruments read a little below zero
    if rooted:
        seen = np.sqrt(seen.clip(0))
    spacing = np.diff(np.flatnonzero(~missing[:, missing.sum(axis=0).argmin()]))
    mean, deviation = map(float, moments(seen))
    return rooted, mean, deviation or 1.0, int(np.median(spacing)) if len(spacing) else 1
