"""What a Forecaster has learnt, and the forecasts that it makes from that."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from composite.forecast.adaptation import Drift, ErrorContext, Extrapolation, Volatility
from composite.forecast.blend import Blend, without_table
from composite.forecast.components.base import JointComponent, check_forecasts
from composite.forecast.components.baselines import latest
from composite.forecast.distribution import ErrorDistribution, Predictive, Request
from composite.forecast.places import Interpolator, Places
from composite.forecast.reading import Reader
from composite.forecast.reading.rows import KeyedTable
from composite.forecast.reading.status import status
from composite.forecast.reading.time import Ticks, in_hours
from composite.forecast.station_array import Floats, Indices, Numbers, StationArray, check_memory
from composite.graph import FoldModels, Inputs
from fnn.core.checks import listing
from fnn.core.devices import torch_defaults
from fnn.core.saved import saved
from fnn.training import TimeBlocks

FORECASTS_AT_ONCE = 1_000_000


@dataclass(frozen=True, eq=False)
class Origins:
    """The times to forecast from, as ``rows`` of ``data`` and as ``slots`` of the clock.

    With ``held_out``, an origin of the training period is forecast by the copies that never saw it.
    ``readings`` is the user's table, which a frozen Forecaster reads in its own way.
    """

    readings: Any
    data: StationArray
    rows: Indices
    slots: Ticks
    held_out: bool = False
    late: bool = False  # whether the table goes on well past the last reading of the target

    def take(self, index: slice | NDArray) -> Self:
        """Some of the origins."""
        return replace(self, rows=self.rows[index], slots=self.slots[index])


@saved("composite.floor")
@dataclass(frozen=True)
class Floor:
    """The ``least`` forecast, which gives way while the window holds a reading ``below`` this."""

    least: float
    below: float

    @classmethod
    def learn(cls, reader: Reader, target: NDArray) -> Self:
        """Zero for a ``target`` that was not negative in training.

        Instruments for a skewed target, such as a concentration, read a little below zero, so
        there a reading must be negative by a fifth of the typical level to count as evidence,
        and one in a thousand may be.
        """
        layout = reader.layout
        below = -0.2 * float(layout.center[0]) ** 2 if layout.rooted[0] else 0.0
        allowed = 0.001 * np.isfinite(target).sum() * layout.rooted[0]
        signed = reader.target.offset or (target < below).sum() > allowed
        return cls(-np.inf if signed else 0.0, below)

    def at(self, origins: Origins, window: int) -> Numbers:
        """The least forecast from each origin, (origins, 1, 1)."""
        counts = np.append(0, np.cumsum((origins.data.target < self.below).any(axis=1)))
        lifted = counts[origins.rows + 1] > counts[origins.rows + 1 - window]
        return np.where(lifted, -np.inf, self.least)[:, None, None]


@saved("composite.frozen_forecaster")
@dataclass(frozen=True, eq=False)
class FrozenForecaster:
    """Another Forecaster's model as a component. It reads the table as it learnt to."""

    model: "ForecastModel"

    def check(self, name: str, reader: Reader, horizons: tuple[int, ...]) -> None:
        """Refuse a forecaster of something else."""
        own, theirs, clock = reader.layout, self.model.reader.layout, self.model.reader.clock
        keys = list(self.model.reader.names)[: theirs.n_targets]
        unknown = [n for key, n in list(reader.names.items())[: own.n_targets] if key not in keys]
        anchor = clock.align(reader.clock.times(np.array([0])), reader.keys.time)
        if theirs.variables[0] != own.variables[0]:
            fault = f"forecasts {theirs.variables[0]!r}, not {own.variables[0]!r}"
        elif self.model.reader.daily != reader.daily:
            fault = "has another daily= or issued_at="
        elif theirs.step != own.step or not clock.slots(anchor)[1].all():
            fault = f"was trained on readings at other times, every {theirs.step}"
        elif absent := [in_hours(h * own.step) for h in horizons if h not in self.model.horizons]:
            fault = f"lacks the horizons {listing(absent)}"
        elif unknown:
            fault = f"does not forecast the stations {listing(unknown)}"
        else:
            return
        raise ValueError(f"The frozen component {name!r} {fault}. Fit it again to match.")

    def predict(self, origins: Origins, reader: Reader, horizons: tuple[int, ...]) -> Floats:
        """Its forecasts from ``origins``, on the axes of ``reader`` and ``horizons``."""
        model, own, readings = self.model, self.model.reader, origins.readings
        slots, _ = own.clock.slots(own.clock.align(origins.data.times[origins.rows], own.keys.time))
        inner = model.origins(readings, own.rows(readings, warn=False), slots, origins.held_out)
        values = model.forecast(inner, model.used)[0].mean - reader.target.offset
        keys = list(own.names)
        stations = [keys.index(key) for key in list(reader.names)[: reader.layout.n_targets]]
        chosen = [model.horizons.index(horizon) for horizon in horizons]
        return values[:, chosen][..., stations].astype(np.float32)


@saved("composite.forecast_model")
@dataclass(frozen=True, eq=False)
class ForecastModel:
    """Trained components, and a composition with its errors for each horizon.

    Attributes
    ----------
    horizons, window
        How far a forecast looks ahead and back, in steps.
    blocks
        The slot at which each fold's held-out block starts, then that of the last training reading.
    scored, cv, seed
        The origins that the compositions learn from, how those are split, and the fit's seed.
    members, joint
        The components that were trained beforehand, and those that train with their nodes.
    trials
        The gain of each component that had to prove itself, whether or not it was kept.
    drift, extrapolation, context, volatility
        What corrects the composite's forecast, and sizes its errors. Files of format 1 have none.
    blend
        The zero-shot components. If there are no others, there are no compositions either.
    """

    reader: Reader
    horizons: tuple[int, ...]
    window: int
    floor: Floor
    blocks: Ticks
    scored: Ticks
    cv: TimeBlocks
    seed: int
    members: dict[str, FoldModels | FrozenForecaster]
    joint: dict[str, JointComponent]
    trials: dict[str, float]
    compositions: tuple[Any, ...] = ()
    errors: tuple[ErrorDistribution, ...] = ()
    interpolator: Interpolator | None = None  # for places without a monitor
    drift: Drift | None = None
    extrapolation: Extrapolation | None = None
    context: ErrorContext | None = None
    volatility: Volatility | None = None
    blend: Blend | None = None

    @property
    def used(self) -> list[str]:
        """The components that some horizon's composition needs."""
        return [name for name in self.members if any(name in c.used_ for c in self.compositions)]

    @property
    def lookback(self) -> int:
        """How many steps before an origin can reach a component, through the filling of gaps."""
        return int(self.window + self.reader.layout.carry.max() + self.reader.layout.outage)

    @property
    def frozen(self) -> list["ForecastModel"]:
        """The models of the frozen Forecasters among the components."""
        return [m.model for m in self.members.values() if isinstance(m, FrozenForecaster)]

    @property
    def trained_until(self) -> pd.Timestamp:
        """The time of the last reading that this or any frozen component has learnt from."""
        return max(
            [self.reader.clock.time(self.blocks[-1]), *(m.trained_until for m in self.frozen)]
        )

    def training_rows(self, readings: Any, purpose: str) -> KeyedTable:
        """The rows of ``readings``, which must cover the training period."""
        rows = self.reader.rows(readings, warn=False)
        oldest, _, newest = self.reader.span(rows)
        period = np.array([self.blocks[0] - self.window + 1, self.blocks[-1]])
        if oldest > period[0] or newest < period[1]:
            first, last = self.reader.clock.times(period)
            raise ValueError(f"{purpose} needs the training readings, from {first} to {last}.")
        return rows

    def origins(
        self, readings: Any, rows: KeyedTable, slots: Ticks, held_out: bool, warn: bool = False
    ) -> Origins:
        """The origins at ``slots``, with the stretch of ``rows`` that they can depend on."""
        first = int(slots[0]) - self.lookback
        readers = self.drift, self.volatility, self.blend
        if memory := max(own.memory if own else 0 for own in readers):
            first = min(first, max(int(slots[0]) - memory, self.reader.span(rows)[0]))
        data = self.reader.array(rows, first, int(slots[-1]) + self.horizons[-1], warn)
        return Origins(readings, data, slots - first, slots, held_out)

    @torch_defaults()
    def outputs(self, origins: Origins, names: Collection[str]) -> dict[str, Floats]:
        """The named components' forecasts, (origins, horizons, stations) each."""
        slots, axes = origins.slots, (len(self.horizons), self.reader.layout.n_targets)
        folds = np.searchsorted(self.blocks, slots, side="right").clip(1) - 1
        unseen = (slots >= self.blocks[-1]) | (slots < self.blocks[0] - self.window)
        folds[unseen | (not origins.held_out)] = -1
        # Components read far less of the past than the corrections do.
        first, outputs = max(origins.rows[0] - self.lookback, 0), {}
        data = origins.data.between(first, origins.rows[-1] + self.horizons[-1])
        for name in names:
            member = self.members[name]
            if isinstance(member, FrozenForecaster):
                outputs[name] = member.predict(origins, self.reader, self.horizons)
                continue
            outputs[name] = np.empty((len(slots), *axes), np.float32)
            for fold in np.unique(folds).tolist():
                rows = origins.rows[folds == fold] - first
                run = methodcaller("predict", data, rows)
                values = member.predict(run, None if fold < 0 else fold)
                outputs[name][folds == fold] = check_forecasts(name, values, (len(rows), *axes))
        return outputs

    def combine(self, origins: Origins, outputs: dict[str, Floats]) -> Numbers:
        """What the compositions give for leveled ``outputs``, (origins, horizons, stations)."""
        values = []
        for index, model in enumerate(self.compositions):
            inputs = {name: outputs[name][:, index] for name in model.used_ if name in outputs}
            for name in self.joint.keys() & model.used_:
                inputs[name] = self.joint[name].rows(
                    origins.data, origins.rows, self.horizons[index]
                )
            inputs = inputs or {
                "rows": origins.data.target[origins.rows]
            }  # to count, for a constant
            values.append(model.predict(Inputs(**inputs)).reshape(len(origins.rows), -1))
        return np.stack(values, axis=1).astype(float)

    def compose(self, origins: Origins, outputs: dict[str, Floats]) -> Numbers:
        """The point forecasts, in the units of the station array: (origins, horizons, stations)."""
        if not self.compositions:
            mean = np.mean(list(outputs.values()), axis=0, dtype=float)
            return np.maximum(mean, self.floor.at(origins, self.window))
        outputs = {name: outputs[name] / np.float32(self.reader.layout.gains) for name in self.used}
        forecast = self.combine(origins, outputs)
        # A composition may mix the stations, so the others are forecast without a wild one.
        apart = map(self.extrapolation.apart, outputs.values()) if self.extrapolation else ()
        if (wild := np.any(list(apart), axis=0)).any():
            tame = {
                n: np.where(wild, np.median(v, 2, keepdims=True), v) for n, v in outputs.items()
            }
            forecast = np.where(wild, forecast, self.combine(origins, tame))
        for adapt in (self.drift, self.extrapolation):
            if adapt:
                forecast = adapt(origins.data.leveled, origins.rows, forecast)
        return np.maximum(forecast * self.reader.layout.gains, self.floor.at(origins, self.window))

    def distribution(self, origins: Origins, outputs: dict[str, Floats]) -> Predictive:
        """What may be observed, in the user's units, before any ``blend``."""
        gains, floor = self.reader.layout.gains, self.floor.at(origins, self.window)
        forecast, data = self.compose(origins, outputs) / gains, origins.data.leveled
        context = self.context(data, origins.rows, forecast) if self.context else None
        spread = self.volatility(data, origins.rows) if self.volatility else 1.0
        offset = self.reader.target.offset
        return Predictive(self.errors, forecast, context, floor, gains, offset, spread)

    def forecast(
        self, origins: Origins, names: Collection[str]
    ) -> tuple[Predictive, dict[str, Floats]]:
        """What may be observed, and the outputs of the named and of all zero-shot components."""
        outputs = self.outputs(origins, names)
        if not self.blend:
            return self.distribution(origins, outputs), outputs
        quantiles = self.blend.quantiles(origins.data, origins.rows)
        outputs |= self.blend.means(quantiles)
        return self.blend(self.distribution(origins, outputs), outputs, quantiles), outputs

    def table(
        self,
        origins: Origins,
        request: Request,
        *,
        components: bool = False,
        scored: bool = False,
        at: Places | None = None,
    ) -> pd.DataFrame:
        """The forecasts as users get them; if ``scored``, with all that a backtest compares."""
        count = len(origins.rows) * len(self.horizons)
        count *= max(self.reader.layout.n_targets, len(at.names) if at else 0)
        width = 10 + len(request.quantiles + request.above)
        width += (components or scored) * (len(self.members) + 2)
        fix = "Ask for fewer origins, places or columns at a time."
        check_memory(16 * count * width, f"{count:,} forecasts", fix)
        size = -(-len(origins.rows) // -(-count // FORECASTS_AT_ONCE))
        chunks = (origins.take(slice(k, k + size)) for k in range(0, len(origins.rows), size))
        parts = [self._table(chunk, request, components, scored, at) for chunk in chunks]
        return pd.concat(parts, ignore_index=True)

    def _table(
        self, origins: Origins, request: Request, components: bool, scored: bool, at: Places | None
    ) -> pd.DataFrame:
        names = self.members if components or scored else self.used
        (predictive, outputs), data, others = self.forecast(origins, names), origins.data, {}
        if scored:
            others["observed"] = data.observed[np.add.outer(origins.rows, self.horizons)]
        if components or scored:
            others |= {name: np.maximum(v, predictive.floor) for name, v in outputs.items()}
        if scored:
            now = latest(data, origins.rows)[:, None]
            others["persistence"] = np.broadcast_to(now, predictive.mean.shape)
        others = {name: v.astype(float) + predictive.offset for name, v in others.items()}
        words = status(self.reader, data, origins.rows, self.horizons, origins.late)
        if at and self.interpolator:
            predictive, words = (
                self.interpolator.predict(without_table(predictive), at),
                self.interpolator.status(words, at),
            )
            others = {name: v @ self.interpolator.weights(at).T for name, v in others.items()}
        columns = request.columns(predictive, others.get("observed")) | others
        table = self._long(origins, columns, at.names if at else list(self.reader.names.values()))
        table.insert(table.columns.get_loc("upper") + 1, "status", words.ravel())
        table.attrs["level"] = request.level
        return table

    def _long(
        self, origins: Origins, columns: dict[str, NDArray], names: list[Any]
    ) -> pd.DataFrame:
        """A row for each origin, horizon and station, which are the axes of ``columns``."""
        reader, times = self.reader, origins.data.times
        origin, horizon, station = np.indices(columns["forecast"].shape).reshape(3, -1)
        steps, rows = np.array(self.horizons), origins.rows[origin]
        lengths, due = reader.lengths(self.horizons), times[rows + steps[horizon]]
        index = {
            "origin": times[rows],
            "horizon": np.array([in_hours(length) for length in lengths])[horizon],
            "time": reader.daily.midnights(times[rows], lengths[horizon]) if reader.daily else due,
            "station": pd.Index(names)[station],
        }
        values = {name: v.ravel() for name, v in columns.items()}
        table = pd.DataFrame(index | values)
        table.attrs |= {"target": reader.label, "range": reader.usual_range}
        return table
