"""From a long table of readings to a station array. Input is checked here, once."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from composite.forecast.reading.columns import WORST_EPISODE, InputColumn, NumberColumn, WindColumn
from composite.forecast.reading.daily import ENOUGH, STATISTICS, Daily, trailing
from composite.forecast.reading.placing import (
    DUPLICATES,
    LONGEST_RUN_STEP_HOURS,
    Variables,
    gather_runs,
    place,
)
from composite.forecast.reading.roles import (
    CONSTANT,
    DATES,
    learn_columns,
    warn_of_ignored,
    why_uninformative,
)
from composite.forecast.reading.rows import KeyColumns, KeyedTable
from composite.forecast.reading.screening import Screen
from composite.forecast.reading.stations import locate, to_kilometres, warn_of_spare
from composite.forecast.reading.tidying import FLAGGED
from composite.forecast.reading.time import DAY, Clock, duration, in_hours, in_steps
from composite.forecast.station_array import Floats, Layout, Numbers, StationArray, carry_forward
from fnn.core.checks import check_choice, listing
from fnn.core.saved import saved


@saved("composite.reader")
@dataclass(frozen=True)
class Reader:
    """All that was learnt from the training table, so that later tables are read alike.

    ``inputs`` are the input columns, and ``ignored`` says why each other column is none.
    ``names`` maps each station's key to its name in the readings, in the layout's order.
    ``leads`` says how many steps ahead the training runs reached, for each variable that has them.
    ``lively`` are the columns in which hardly any training run kept to one value.
    """

    keys: KeyColumns
    clock: Clock
    target: NumberColumn
    inputs: tuple[InputColumn, ...]
    ignored: dict[Any, str]
    names: dict[str, Any]
    layout: Layout
    duplicates: str = "raise"
    screen: Screen | None = None
    daily: Daily | None = None
    leads: dict[str, int] = field(default_factory=dict)
    lively: tuple[Any, ...] = ()

    @classmethod
    def learn(
        cls,
        readings: Any,
        target: Any,
        *,
        stations: Any = None,
        variables: Sequence[Any] | None = None,
        known_ahead: Sequence[Any] = (),
        wind: Any = "auto",
        missing_values: Any = None,
        valid: Any = None,
        duplicates: str = "raise",
        screen: bool = True,
        step: Any = None,
        daily: str | None = None,
        issued_at: Any = None,
        reach: pd.Timedelta | None = None,
        **key_options: Any,
    ) -> tuple[Self, StationArray]:
        """A reader, and the training array.

        The array runs from the first row to ``reach`` past the last reading of the target. The
        other options are the Forecaster's.
        """
        check_choice("duplicates", duplicates, DUPLICATES)
        if daily is None and issued_at is not None:
            raise ValueError("issued_at is for daily statistics. Pass daily=, such as 'mean', too.")
        keys = KeyColumns.learn(readings, target, **key_options)
        known_ahead = names_of(known_ahead)
        named = [*names_of(variables), *known_ahead]
        if target in known_ahead:
            raise ValueError(f"The target {target!r} cannot be known ahead.")
        rows = keys.read(readings, target, named)
        others = sorted((c for c in rows.table if c not in (target, *keys.columns)), key=str)
        chosen = [c for c in others if variables is None or c in named]
        (own, *inputs), ignored = learn_columns(
            rows, target, chosen, named, wind, missing_values, valid
        )
        assert isinstance(own, NumberColumn)
        columns = _read([own, *inputs], rows)

        clock, first, last = _learn_period(rows, columns[str(target)], target, keys.time, step)
        day = None if daily is None else Daily.of(daily, issued_at, clock)
        slots, ahead = clock.place(rows.times)[0], _ahead(known_ahead, inputs)
        for name in columns.keys() - ahead:
            columns[name] = np.where(slots > last, np.nan, columns[name])
        if reach is not None:
            last += day.steps([reach.ceil("D")])[0] if day else -(-reach // clock.step)
        rows, columns = _take(rows, columns, (slots >= first) & (slots <= last))

        for column in inputs:
            asked = column.column in named
            faults = {n: why_uninformative(columns[n], rows, asked) for n in column.names}
            columns = {name: numbers for name, numbers in columns.items() if not faults.get(name)}
            if all(faults.values()):
                ignored[column.column] = next(iter(faults.values()), None) or CONSTANT
        inputs = [column for column in inputs if column.column not in ignored]
        used = [column.column for column in inputs]
        for name in known_ahead:
            check_choice("known_ahead, which takes columns whose values vary,", name, used)
        warn_of_ignored(ignored)
        ignored |= {c: "is not in variables" for c in others if c not in (*used, *ignored)}

        if day:
            columns[str(target)] = _with_whole_days(rows, columns[str(target)], clock, target)
        rows, count = _targets_first(rows, list(columns.values()))
        rows, columns = _take(rows, columns, rows.stations >= 0)
        issued = _in_runs(rows, {n: v for n, v in columns.items() if n in ahead}, keys, ignored)
        values, lost = place(rows, columns, _rejected(own, rows), clock, (first, last), duplicates)
        floor = own.floor - own.offset
        rule = Screen.learn(values[:, :count, 0], clock.step, floor) if screen else None
        times = clock.times(np.arange(first, last + 1))
        values, screened, reported, stuck = _finish(values, lost[:, :count], times, rule, day)
        if rule:
            rule = replace(rule, count=int(np.sum(screened & ~lost[:, :count])))
            own = replace(own, high=float(np.nanmax(values[..., int(bool(day))])) + own.offset)
        names, labels = list(rows.names.values()), list(columns)
        spots = None if stations is None else to_kilometres(locate(stations, keys.station, names))
        if stations is not None:
            warn_of_spare(stations, keys.station, names)
        data = StationArray.from_values(
            values,
            times,
            stations=[str(name) for name in names],
            variables=[labels[0], f"{labels[0]} readings", *labels[1:]] if day else labels,
            known_ahead=[name for name in columns if name in ahead and name not in issued],
            coordinates=spots,
            step=clock.step,
        )
        layout = replace(data.layout, issued=tuple(issued), daily=daily)
        runs = gather_runs(rows, [columns[n] for n in issued], clock, first) if issued else None
        reader = cls(
            keys, clock, own, tuple(inputs), ignored, rows.names, layout, duplicates, rule, day
        )
        if runs:
            leads = np.where(np.isnan(runs.values), 0, runs.leads[:, None]).max(axis=0, initial=0)
            reader = replace(reader, leads=dict(zip(issued, leads.tolist(), strict=True)))
            plain = [c for c in inputs if isinstance(c, NumberColumn) and c.names[0] in issued]
            flat = {c.column: _flat_runs(rows, columns[c.names[0]]) for c in plain}
            few = 0.01 * np.sum(rows.issued != rows.times)
            reader = replace(reader, lively=tuple(c for c in flat if flat[c].sum() < few))
        return reader, StationArray(layout, times, values, screened, reported, runs, stuck)

    @property
    def readings_column(self) -> int:
        """The variable that holds the target's own readings, which a daily statistic displaces."""
        return int(self.daily is not None)

    @property
    def label(self) -> str:
        """What is forecast, in words."""
        name = self.layout.variables[0]
        return f"{name}, {STATISTICS[self.daily.statistic]}" if self.daily else name

    @property
    def usual_range(self) -> tuple[float, float]:
        """Three deviations either side of the target's training mean, as a fixed scale for maps."""
        layout, target = self.layout, self.target
        ends = layout.center[0] + np.array([-3, 3]) * layout.scale[0]
        low, high = (ends.clip(0) ** 2 if layout.rooted[0] else ends) + target.offset
        return float(0 if target.low >= 0 and low < high / 4 else low), float(high)

    def steps(self, horizons: list[pd.Timedelta]) -> tuple[int, ...]:
        """The user's ``horizons`` in rows of the station array."""
        return self.daily.steps(horizons) if self.daily else in_steps(horizons, self.clock.step)

    def lengths(self, steps: tuple[int, ...]) -> pd.TimedeltaIndex:
        """The inverse of `steps`."""
        lengths = pd.to_timedelta([horizon * self.clock.step for horizon in steps])
        return (self.daily.issued_at + lengths).floor("D") if self.daily else lengths

    def describe(self) -> pd.DataFrame:
        """A row for each column of the training table: how it is read, or why it is not."""
        keys, layout, hours = self.keys, self.layout, in_hours(self.layout.step)
        rows: dict[Any, dict[str, Any]] = {
            keys.time: {"role": "time", "format": f"{keys.time_format}, every {hours:g} h"},
            **{part: {"role": "time"} for part in keys.time_parts},
            keys.station: {"role": "station", "format": "names"},
            **dict(zip(keys.pivot, ({"role": "parameter"}, {"role": "value"}), strict=False)),
        }
        if keys.run_time is not None:
            rows[keys.run_time] = {"role": "run time"}
        for flag in keys.flags:
            accepts = f"accepts {listing(flag.accepted) or 'blanks'} for {flag.variable!r}"
            rows[flag.column] = {"role": "flag", "format": accepts}
        for column in (self.target, *self.inputs):
            names = tuple(name for name in column.names if name in layout.variables)
            role = "known ahead" if set(names) & {*layout.known_ahead, *layout.issued} else "input"
            rows[column.column] = {"role": role, "variables": names} | column.describe()
        rows[self.target.column]["role"] = "target"
        if self.screen and self.screen.count:
            rows[self.target.column]["format"] += f", {self.screen.count:,} screened"
        rows |= {name: {"role": "ignored", "format": why} for name, why in self.ignored.items()}
        blank = {"role": "", "format": "", "variables": (), "codes": (), "suspected": ()}
        index = pd.Index(list(rows), name="column", tupleize_cols=False)
        return pd.DataFrame([blank | row for row in rows.values()], index)

    def rows(self, readings: Any, warn: bool = True) -> KeyedTable:
        """The rows of the known stations, numbered as in the layout, in the training zone."""
        speeds = [c.speed for c in self.inputs if isinstance(c, WindColumn) and c.speed]
        rows = self.keys.read(
            readings, self.target.column, [c.column for c in (*speeds, *self.inputs)]
        )
        numbers = pd.Index(list(self.names)).get_indexer(list(rows.names))
        if new := [name for key, name in rows.names.items() if key not in self.names]:
            if len(new) == len(rows.names):
                raise ValueError(
                    f"readings holds {listing(new)}, and none of the stations seen in training: "
                    f"{listing(self.names.values())}. Rename them, or fit again."
                )
            if warn:
                warnings.warn(
                    f"No readings of {listing(new)} were seen in training, so they are left out. "
                    "Fit again to include them.",
                    stacklevel=4,
                )
        times, issued = (self.clock.align(own, self.keys.time) for own in (rows.times, rows.issued))
        rows = replace(rows, times=times, issued=issued).renumber(numbers, self.names)
        rows = rows.take(rows.stations >= 0)
        for column in (self.target, *speeds, *self.inputs):
            rows = self._without_faults(rows, column, warn)
            if isinstance(column, NumberColumn) and column.column in self.lively:
                rows = _without_failed_runs(rows, column, warn)
        return rows

    def _without_faults(self, rows: KeyedTable, column: InputColumn, warn: bool) -> KeyedTable:
        """``rows`` without a few stations' cells that cannot be read, or that are off the step."""
        given = rows.table[column.column].notna().to_numpy()
        faults, why = _unreadable(column, rows, given), "cannot be read"
        if column is self.target and (off := given & ~self.clock.place(rows.times)[1]).any():
            newest = pd.Series(rows.times.asi8 * given).groupby(rows.stations).idxmax()
            if not off[newest[given[newest]]].all():  # or else the whole feed has changed its times
                faults, why = faults | off, "cannot be read or lie between two steps"
        if not faults.any():
            return rows
        if warn:
            row = int(faults.argmax())
            warnings.warn(
                f"Column {column.column!r} has {faults.sum():,} values that {why}, such as "
                f"{str(rows.table[column.column].iloc[row])[:40]!r} of "
                f"{[*self.layout.stations, 'all'][rows.stations[row]]!r} at {rows.times[row]}. "
                "They count as missing.",
                stacklevel=5,
            )
        return rows.without(column.column, faults, column is self.target)

    def array(self, rows: KeyedTable, first: int, last: int, warn: bool = False) -> StationArray:
        """The station array of the slots from ``first`` to ``last``."""
        layout, clock = self.layout, self.clock
        before = (self.screen.memory if self.screen else 0) + (
            layout.steps(34) if self.daily else 0
        )
        after = layout.steps(LONGEST_RUN_STEP_HOURS if layout.issued else 2)
        period = first - before, last + after * bool(layout.issued or self.daily)
        slots, _ = clock.place(rows.times)
        rows = rows.take((slots >= period[0]) & (slots <= period[1]))
        read = _read([self.target, *self.inputs], rows, warn)
        columns = {name: read[name] for name in layout.variables if name in read}
        values, lost = place(
            rows, columns, _rejected(self.target, rows), clock, period, self.duplicates
        )
        times, kept = (
            clock.times(np.arange(period[0], period[1] + 1)),
            slice(before, before + last - first + 1),
        )
        parts: Any = _finish(values, lost[:, : layout.n_targets], times, self.screen, self.daily)
        values, screened, reported, stuck = (part[kept] for part in parts)
        runs = None
        if layout.issued:
            rows, columns = _take(rows, columns, clock.place(rows.times)[0] >= first)
            runs = gather_runs(rows, [columns[name] for name in layout.issued], clock, first)
            runs = runs.between(0, len(values) - 1)
        return StationArray(layout, times[kept], values, screened, reported, runs, stuck)

    def span(self, rows: KeyedTable) -> tuple[int, int, int]:
        """The slots of the first row, and of the first and last readings of the target."""
        slots, _ = self.clock.place(rows.times)
        seen = ~np.isnan(self.target.read(rows)[0])
        seen &= rows.stations < self.layout.n_targets
        if not seen.any():
            raise ValueError(f"Column {self.target.column!r} holds no reading to forecast from.")
        self.clock.check_strays(slots[seen], self.keys.time)
        return int(slots.min()), int(slots[seen].min()), self.clock.last_complete(rows.times[seen])


def _finish(
    values: Floats,
    lost: NDArray,
    times: pd.DatetimeIndex,
    screen: Screen | None,
    daily: Daily | None,
) -> tuple[Floats, NDArray[np.bool_], Floats, NDArray[np.bool_]]:
    """A station array's ``values``, ``screened``, ``reported`` and ``stuck``."""
    target = values[:, : lost.shape[1], 0]
    codes, faults = screen.faults(target) if screen else (lost, lost)
    reported = np.where(codes, np.nan, target)
    repeats = faults & screen.unchanged(target) if screen else np.zeros_like(lost)
    target[codes | faults] = np.nan
    marks = np.where(repeats, 1, np.where(np.isnan(target), np.nan, 0))
    stuck = carry_forward(marks, len(marks)) == 1
    if daily:
        values = np.dstack([trailing(values[..., 0], daily.statistic, daily.step), values])
        reported = daily.observed(reported, times)
    return values, lost | codes | faults, reported, stuck


def _rejected(target: NumberColumn, rows: KeyedTable) -> NDArray[np.bool_]:
    """Which rows have a reading of the target that is flagged, invalid or unsupported."""
    flagged = rows.table[FLAGGED].eq(True).to_numpy() if FLAGGED in rows.table else False
    return flagged | (
        np.isnan(target.read(rows)[0]) & ~np.isnan(target.parse(rows.table[target.column]))
    )


def _flat_runs(rows: KeyedTable, numbers: Numbers) -> NDArray[np.bool_]:
    """Which rows belong to a run that gives one value for half a day or more."""
    given = (rows.issued != rows.times) & ~np.isnan(numbers)
    runs = pd.DataFrame({"x": numbers, "time": rows.times})[given].groupby(rows.issued.asi8[given])
    spans, flat = runs.transform("max") - runs.transform("min"), np.zeros(len(given), bool)
    flat[given] = (spans["x"] == 0) & (spans["time"] >= DAY / 2)
    return flat


def _without_failed_runs(rows: KeyedTable, column: NumberColumn, warn: bool) -> KeyedTable:
    """``rows`` without the runs that keep to one value, or go far beyond any episode."""
    numbers, in_runs = column.read(rows)[0] + column.offset, rows.issued != rows.times
    wild = in_runs & (np.abs(numbers - column.low) > WORST_EPISODE * (column.high - column.low))
    failed = _flat_runs(rows, numbers) | (in_runs & rows.issued.isin(rows.issued[wild]))
    if not failed.any():
        return rows
    if warn:
        warnings.warn(
            f"The run of {column.column!r} issued at {rows.issued[failed].max()} keeps to one "
            "value, or is far outside the training range. Such runs are left out, and earlier "
            "ones stand in.",
            stacklevel=5,
        )
    return rows.without(column.column, failed, False)


def _unreadable(column: InputColumn, rows: KeyedTable, given: NDArray) -> NDArray[np.bool_]:
    """The cells that ``column`` refuses. If most stations have some, its error stands."""

    def fails(part: KeyedTable) -> bool:
        try:
            column.read(part)
        except ValueError:
            return True
        return False

    def refused(part: KeyedTable) -> list[Any]:
        if not fails(part):
            return []
        if len(part.table) == 1:
            return part.table[column.column].tolist()
        half = np.arange(len(part.table)) < len(part.table) // 2
        return refused(part.take(half)) + refused(part.take(~half))

    if not fails(rows):
        return np.zeros(len(given), bool)
    stations, cells = np.unique(rows.stations[given]), rows.table[column.column]
    faulty = [station for station in stations if fails(rows.take(rows.stations == station))]
    if len(faulty) > len(stations) / 2:
        column.read(rows)
    return cells.isin(
        refused(rows.take(np.isin(rows.stations, faulty) & ~cells.duplicated().to_numpy()))
    ).to_numpy()


def _read(columns: Sequence[InputColumn], rows: KeyedTable, warn: bool = False) -> Variables:
    """Each variable's numbers by name."""
    return {
        name: numbers
        for column in columns
        for name, numbers in zip(column.names, column.read(rows, warn), strict=True)
    }


def _take(rows: KeyedTable, columns: Variables, keep: NDArray) -> tuple[KeyedTable, Variables]:
    return rows.take(keep), {name: numbers[keep] for name, numbers in columns.items()}


def _learn_period(
    rows: KeyedTable, values: Numbers, target: Any, time: Any, step: Any
) -> tuple[Clock, int, int]:
    """The clock of the target's ``values``, the first slot worth keeping, and their last."""
    seen = ~np.isnan(values)
    if not seen.any():
        raise ValueError(f"Column {target!r} holds no readings to learn from.")
    clock = Clock.learn(rows.times[seen], rows.stations[seen], time)
    if step is not None:
        clock = clock.averaging(duration("step", step), rows.times[seen], rows.stations[seen])
    slots, _ = clock.place(rows.times)
    clock.check_strays(slots, time)
    clock.check_strays(slots[seen], time)
    first = max(slots.min(), slots[seen].min() - pd.Timedelta(days=31) // clock.step)
    return clock, int(first), clock.last_complete(rows.times[seen])


def _with_whole_days(rows: KeyedTable, values: Numbers, clock: Clock, target: Any) -> Numbers:
    """The target's ``values``, without the stations at which no day has enough of them."""
    seen = ~np.isnan(values)
    slots = pd.Series(clock.place(rows.times[seen])[0])
    counts = slots.groupby([rows.stations[seen], slots // (DAY // clock.step)]).nunique()
    whole = counts.index[counts >= ENOUGH * (DAY // clock.step)].get_level_values(0)
    if whole.empty:
        raise ValueError(f"No station has {ENOUGH:.0%} of a day's readings of {target!r}.")
    return np.where(np.isin(rows.stations, whole), values, np.nan)


def names_of(columns: Any) -> list[Any]:
    """An option that names one column, several or none, as a list."""
    return [columns] if isinstance(columns, str) else [] if columns is None else list(columns)


def _ahead(known_ahead: Sequence[Any], inputs: Sequence[InputColumn]) -> set[str]:
    """The variables that the ``known_ahead`` columns become."""
    columns = [column for column in inputs if column.column in known_ahead]
    for wind in columns:
        if isinstance(wind, WindColumn) and wind.speed and wind.speed not in columns:
            raise ValueError(
                f"The wind direction {wind.column!r} is known ahead, but not its speed "
                f"{wind.speed.column!r}. Declare both, or pair the columns with wind={{...}}."
            )
    return {name for column in columns for name in column.names}


def _in_runs(
    rows: KeyedTable, ahead: Variables, keys: KeyColumns, ignored: dict[Any, str]
) -> list[str]:
    """Which of the variables known ``ahead`` come in forecast runs."""
    given = {name: ~np.isnan(numbers) for name, numbers in ahead.items()}
    issued = [name for name, seen in given.items() if (rows.issued != rows.times)[seen].any()]
    if keys.run_time is not None and not issued:
        raise ValueError(
            f"run_time={keys.run_time!r} gives the times at which forecasts were issued. Name "
            "the columns that those rows forecast in known_ahead=."
        )
    dates = [c for c, why in ignored.items() if why == DATES or rows.table[c].dtype.kind == "M"]
    for name, column in ((n, c) for n in given.keys() - issued for c in dates):
        groups = rows.table[column][given[name]].groupby(
            [rows.stations[given[name]], rows.times[given[name]]]
        )
        if (groups.nunique() > 1).mean() > 0.5:
            raise ValueError(
                f"{name!r} is forecast several times over, with different {column!r}, so an origin "
                f"might see a later run. Pass run_time={column!r}, or drop that column."
            )
    return issued


def _targets_first(rows: KeyedTable, columns: Sequence[Numbers]) -> tuple[KeyedTable, int]:
    """Renumber the stations: those with the target, which are counted, then those with inputs."""
    known = np.arange(len(rows.names))
    has_target, *has_input = (np.isin(known, rows.stations[~np.isnan(c)]) for c in columns)
    order = np.append(known[has_target], known[np.any(has_input, axis=0) & ~has_target])
    numbers, pairs = pd.Index(order).get_indexer(known), list(rows.names.items())
    return rows.renumber(numbers, dict(pairs[i] for i in order)), int(has_target.sum())
