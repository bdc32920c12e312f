"""The estimator that users hold."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from composite.forecast.backtest import Backtest
from composite.forecast.components.functional import FunctionalNetwork
from composite.forecast.distribution import Request
from composite.forecast.model import ForecastModel
from composite.forecast.origins import select_origins, thinned
from composite.forecast.places import Places
from composite.forecast.reading import Reader
from composite.forecast.reading.reader import names_of
from composite.forecast.reading.stations import locate
from composite.forecast.reading.time import duration, in_hours, parse_horizons
from composite.forecast.registry import (
    forecast_columns,
    frozen_model,
    on_trial,
    resolve_components,
    resolve_composition,
    tunable,
    with_option,
)
from composite.forecast.training import fit_model, recompose
from composite.graph import FoldModels
from fnn.core.checks import atomic_fit
from fnn.core.devices import Seed
from fnn.core.params import NestedParameters
from fnn.core.saved import saved
from fnn.core.tables import as_pandas
from fnn.storage import Saveable
from fnn.training import Runner

Readings: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame]
READER_OPTIONS = (
    *("stations", "variables", "wind", "missing_values", "valid", "flags", "duplicates", "screen"),
    *(
        "time",
        "station",
        "run_time",
        "pivot",
        "timezone",
        "time_format",
        "step",
        "daily",
        "issued_at",
    ),
)


@saved("composite.forecaster")
class Forecaster(Saveable, NestedParameters):
    """Forecasts of one variable at every station of a network, from a long table of readings.

    Several models, the components, are trained for all horizons at once. Each forecasts blocks of
    time that it was not trained on. From those forecasts the Forecaster learns, for each horizon,
    how to combine the components and how wide its intervals must be.

    Parameters
    ----------
    target
        The column to forecast.
    horizons
        Numbers of hours, or lengths of time such as ``"2D"``; multiples of the readings' step.
    stations
        A row a station: its name, ``lon`` and ``lat``. Without it there is no ConvLSTM.
    components
        A list or dict of ready components or their names, scikit-learn regressors, and fitted
        Forecasters, which stay frozen. None is ``composite.forecast.default_components()``, and
        so is the name ``"default"`` in a list.
    composition
        ``"dbcn"``, ``"bbcn"``, ``"exhaustive"``, ``"flat"``, or one of those composites with
        options of your own, such as ``DBCN(delta=0.1)``. ``"hedged"`` is ``DBCN(hedge=0.5)``
        without weights between stations.
    daily, issued_at
        Forecast each day's ``"mean"``, ``"max"`` or ``"max_8h"`` (its highest 8-hour mean), once a
        day at a time such as ``"08:00"``. The horizon ``"1D"`` is then tomorrow.
    variables
        The input columns. None takes all that hold numbers, wind directions or a few categories.
    known_ahead
        Columns whose future is known at the origin, such as weather forecasts.
    run_time
        The column that says when such a forecast was issued. An origin sees only earlier runs.
    wind
        A dict of direction column: speed column (or None). ``"auto"`` finds compass points, and
        degrees that have a name such as ``wd`` or that are seen to turn through north.
    missing_values
        The numbers or words that stand for a missing reading, or a dict of them by column. Given
        numbers, or an empty list, the Forecaster takes no other number for a code. Otherwise it
        judges suspect values, such as 999, by their neighbours in time and space.
    valid
        The target's lowest and highest reading, as in ``(-5, 1500)``, or a dict of such pairs by
        column. Other numbers are missing.
    flags
        A dict of column of quality flags: accepted values. None finds those that say ``Valid``.
    duplicates
        For two readings of a time and station: ``"raise"``, ``"first"``, ``"last"`` or ``"mean"``.
    screen
        Set aside the target's spikes and stuck values, where other stations contradict them.
    time, station
        The columns that say when and where. ``time`` may be a list, such as ``["Date", "Hour"]``.
        One station needs no station column, nor does a table of inputs for the whole city.
    pivot
        For a table with a row for each parameter, its columns of parameters and of values. They
        are found if the target is among the parameters.
    step
        Average the readings to this step, such as ``"1h"``.
    timezone, time_format
        The zone of the local clock, such as ``"Europe/London"``, and a format for ambiguous text.
    cv
        The number of blocks of time.
    device, n_jobs, checkpoint, verbose, random_state
        As in ``DBCN``. With a ``checkpoint`` folder and no ``random_state``, the seed is fixed.

    Attributes
    ----------
    inputs_ : DataFrame
        How each column of the training table is read: its role, format, variables and codes.
    leaderboard_ : DataFrame
        By horizon, the errors of each component and of the composite on the held-out blocks. The
        composite was chosen on those, so use ``backtest`` for a fair score. With a ``Pretrained``
        component, all are scored at the few origins where it was run, and ``share`` is its weight.
    compositions_ : dict
        Each horizon's composite, for ``steps_`` and ``composite.plot.graph``.
    components_ : dict
        Each trained component's fitted copies, one for each fold. Persistence needs only one.
    trials_ : dict
        For a slow default component, the share of the squared error that it removed on the first
        fold. Below 0.03 it is left out; naming it in ``components`` keeps it.
    stations_ : DataFrame
        ``station``, ``forecast`` (whether it reports the target), and ``lon`` and ``lat``.
    variables_ : list of str
    window_ : Timedelta
        How much history ``predict`` needs.
    trained_until_ : Timestamp

    Examples
    --------
    >>> from composite.datasets import make_city
    >>> readings, stations = make_city(n_stations=4, n_days=30)
    >>> model = Forecaster("PM2.5", (6, 12), stations, components=["ridge", "persistence"])
    >>> list(model.fit(readings).predict(readings))
    ['origin', 'horizon', 'time', 'station', 'forecast', 'lower', 'upper', 'status']
    """

    model_: ForecastModel
    horizons_: list[float]
    variables_: list[str]
    stations_: pd.DataFrame
    window_: pd.Timedelta
    trained_until_: pd.Timestamp

    def __init__(
        self,
        target: Any = None,
        horizons: Any = (24, 48, 72),
        stations: pd.DataFrame | None = None,
        *,
        components: Sequence[Any] | Mapping[str, Any] | None = None,
        composition: Any = "hedged",
        daily: str | None = None,
        issued_at: Any = None,
        variables: Sequence[Any] | None = None,
        known_ahead: Sequence[Any] = (),
        run_time: Any = None,
        wind: str | Mapping[Any, Any] = "auto",
        missing_values: Sequence[float | str] | Mapping[Any, Any] | None = None,
        valid: tuple[float, float] | Mapping[Any, Any] | None = None,
        flags: Mapping[Any, Any] | None = None,
        duplicates: str = "raise",
        screen: bool = True,
        time: Any = "time",
        station: Any = "station",
        pivot: tuple[Any, Any] | None = None,
        step: float | str | None = None,
        timezone: str | None = None,
        time_format: str | None = None,
        cv: int = 5,
        device: str = "auto",
        n_jobs: int | None = None,
        checkpoint: Any = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.target = target
        self.horizons = horizons
        self.stations = stations
        self.components = components
        self.composition = composition
        self.daily = daily
        self.issued_at = issued_at
        self.variables = variables
        self.known_ahead = known_ahead
        self.run_time = run_time
        self.wind = wind
        self.missing_values = missing_values
        self.valid = valid
        self.flags = flags
        self.duplicates = duplicates
        self.screen = screen
        self.time = time
        self.station = station
        self.pivot = pivot
        self.step = step
        self.timezone = timezone
        self.time_format = time_format
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, readings: Readings) -> Self:
        """Learn from a table with a row a time and station, or from a list of such tables."""
        if self.target is None or pd.api.types.is_list_like(self.target):
            raise ValueError(
                f"target must name one column to forecast, such as 'PM2.5'; got {self.target!r}."
            )
        lengths, composition = parse_horizons(self.horizons), resolve_composition(self.composition)
        runner = Runner.of(self)
        options = {name: getattr(self, name) for name in READER_OPTIONS}
        options["known_ahead"] = [*names_of(self.known_ahead), *forecast_columns(self.components)]
        reader, data = Reader.learn(readings, self.target, reach=lengths[-1], **options)
        layout, horizons = data.layout, reader.steps(lengths)
        members = resolve_components(self.components, data, horizons[0])
        trials = on_trial(self.components)
        self.model_ = fit_model(
            readings, reader, data, horizons, members, trials, composition, self.cv, runner
        )

        self.horizons_ = [in_hours(length) for length in lengths]
        self.variables_, self.window_ = list(layout.variables), self.model_.window * layout.step
        self.trained_until_ = self.model_.trained_until
        self.stations_ = pd.DataFrame({"station": list(reader.names.values())})
        self.stations_["forecast"] = np.arange(len(layout.stations)) < layout.n_targets
        if self.stations is not None:
            self.stations_[["lon", "lat"]] = locate(
                self.stations, self.station, list(reader.names.values())
            )
        return self

    def recompose(self, readings: Readings, composition: Any) -> Self:
        """A fitted copy under another ``composition``, from the training ``readings``.

        No component is trained again, and this model stays as it is.
        """
        check_is_fitted(self, "model_")
        runner = Runner(self.model_.seed, self.device, self.n_jobs, self.checkpoint, self.verbose)
        other = copy.copy(self).set_params(composition=composition)
        other.model_ = recompose(self.model_, readings, resolve_composition(composition), runner)
        return other

    def predict(
        self,
        readings: Readings,
        start: Any = None,
        end: Any = None,
        *,
        level: float = 0.9,
        quantiles: float | Sequence[float] = (),
        above: float | Sequence[float] = (),
        at: pd.DataFrame | None = None,
        components: bool = False,
    ) -> pd.DataFrame:
        """Forecast from the last reading of the target, or from every origin since ``start``.

        Each origin sees only its own past, and the variables known ahead.

        Parameters
        ----------
        readings
            They must reach back ``window_`` from the first origin. Up to 180 days are used, to
            follow a change in the level since training.
        start, end
            Origins run from ``start`` up to, but not including, ``end``.
        level
            The share of observations that ``lower`` and ``upper`` should enclose.
        quantiles
            Probabilities, each of which adds a column such as ``q0.1``.
        above
            Limits, each of which adds a column such as ``above_150``: the chance of exceeding it.
        at
            Places to forecast instead of the stations: rows with a name, ``lon`` and ``lat``.
        components
            Add a column for each component's own forecast.

        Returns
        -------
        DataFrame
            ``origin``, ``horizon`` in hours, ``time``, ``station``, ``forecast``, ``lower``,
            ``upper`` and ``status``, which is ``"ok"`` or says what was wrong with the readings.
        """
        check_is_fitted(self, "model_")
        request = Request.of(level, quantiles, above)
        if at is not None and self.model_.interpolator is None:
            raise ValueError(
                "at= needs a model that was fitted with stations=, of which three or more report "
                "the target from different sites. One from a file of format 1 must be fitted again."
            )
        places = (
            None if at is None else Places.read(at, self.model_.reader.keys.station, self.stations_)
        )
        origins = select_origins(self.model_, readings, start, end)
        return self.model_.table(origins, request, components=components, at=places)

    def backtest(
        self,
        readings: Readings,
        start: Any = None,
        end: Any = None,
        *,
        every: float | str | None = None,
        refit: float | str | None = None,
        level: float = 0.9,
        quantiles: float | Sequence[float] = (),
        above: float | Sequence[float] = (),
    ) -> Backtest:
        """Forecast from every origin from ``start`` up to ``end``, and score the forecasts.

        ``start`` defaults to the end of training, and may not lie before it. With ``refit``, such
        as ``"90D"``, a copy is fitted again that often on all readings so far, so these must
        include the training period. This model stays as it is. ``every``, such as ``"37h"``, keeps
        only origins that far apart, which saves time with a slow component. The other options are
        those of ``predict``; name in ``above`` the limits whose warnings are to be scored.
        """
        check_is_fitted(self, "model_")
        request, clock = Request.of(level, quantiles, above), self.model_.reader.clock
        steps = None if refit is None else -(-duration("refit", refit) // clock.step)
        start = self.trained_until_ if start is None else start
        if clock.slot(start, "start") < clock.slot(self.trained_until_, "start"):
            raise ValueError(
                f"start={start} lies inside the training period, which ends at "
                f"{self.trained_until_}, so the scores would flatter. Start at or after that time."
            )
        if steps:
            self.model_.training_rows(readings, "refit")
        origins = select_origins(self.model_, readings, start, end, scored=True)
        origins = origins if every is None else thinned(self.model_, origins, every)
        periods = (origins.slots - origins.slots[0]) // (steps or np.inf)
        tables = [self.model_.table(origins.take(periods == 0), request, scored=True)]
        for period in np.unique(periods)[1:]:
            first, last = clock.times(origins.slots[periods == period][[0, -1]] + [0, 1])
            fitted = clone(self).fit(self.model_.reader.keys.until(readings, first)).model_
            later = select_origins(fitted, readings, first, last)
            later = later if every is None else thinned(fitted, later, every)
            tables.append(fitted.table(later, request, scored=True))
        return Backtest(pd.concat(tables, ignore_index=True), self.model_.reader.label, level)

    def held_out(
        self,
        readings: Readings,
        *,
        level: float = 0.9,
        quantiles: float | Sequence[float] = (),
        above: float | Sequence[float] = (),
    ) -> Backtest:
        """Forecasts of the training period, each by the components' copies that never saw it.

        The compositions and intervals were fitted on these, so only the components' scores are
        free of that choice. It is the material for a combiner of your own. With a ``Pretrained``
        component it has only the origins at which that was run, unless the target is daily.
        """
        check_is_fitted(self, "model_")
        request = Request.of(level, quantiles, above)
        start, end = self.model_.reader.clock.times(self.model_.blocks[[0, -1]])
        origins = select_origins(self.model_, readings, start, end, scored=True, held_out=True)
        if self.model_.blend and not self.model_.reader.daily:
            origins = origins.take(np.isin(origins.slots, self.model_.blend.slots))
        table = self.model_.table(origins, request, scored=True)
        return Backtest(table[table["time"] <= end], self.model_.reader.label, level)

    @property
    def inputs_(self) -> pd.DataFrame:
        """How each column of the training table is read, or why it is ignored."""
        check_is_fitted(self, "model_")
        return self.model_.reader.describe()

    @property
    def compositions_(self) -> dict[float, Any]:
        """Each horizon's composite. ``Pretrained`` components alone have none."""
        check_is_fitted(self, "model_")
        return dict(zip(self.horizons_, self.model_.compositions, strict=False))

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """Each horizon's components and composite, on held-out blocks."""
        boards = {hours: model.leaderboard_ for hours, model in self.compositions_.items()}
        if self.model_.blend:
            boards = dict(zip(self.horizons_, self.model_.blend.leaderboards, strict=True))
        return pd.concat(boards, names=["horizon"])

    @property
    def components_(self) -> dict[str, list[Any]]:
        """Each trained component's fitted models."""
        check_is_fitted(self, "model_")
        members, blend = self.model_.members, self.model_.blend
        trained = {n: m.models for n, m in members.items() if isinstance(m, FoldModels)}
        return trained | {n: [own] for n, own in (blend.components if blend else {}).items()}

    @property
    def trials_(self) -> dict[str, float]:
        """What each component that was on trial gained on the first fold."""
        check_is_fitted(self, "model_")
        return dict(self.model_.trials)

    @property
    def curve_names_(self) -> list[str]:
        """The curves that ``coefficient`` can be asked about."""
        return self._functional().curve_names_

    def coefficient(
        self, name: str | None = None, level: float = 0.95, horizon: float | None = None
    ) -> pd.DataFrame:
        """The first functional network's β(s); see ``FunctionalNetwork.coefficient``."""
        network, reader = self._functional(), self.model_.reader
        if reader.daily and horizon is not None:
            horizon = in_hours(reader.steps(parse_horizons(horizon))[0] * reader.clock.step)
        return network.coefficient(name, level, horizon)

    def _functional(self) -> FunctionalNetwork:
        for model, *_ in self.components_.values():
            if isinstance(model, FunctionalNetwork):
                return model
        raise AttributeError("Coefficients need a functional network among the components.")

    def _nested(self) -> dict[str, Any]:
        parts = tunable(self.components, self._mapped())
        if isinstance(self.composition, BaseEstimator):
            parts["composition"] = self.composition
        return {f"{n}__{k}": v for n, part in parts.items() for k, v in part.get_params().items()}

    def _set_nested(self, key: str, value: Any) -> None:
        name, _, option = key.partition("__")
        if name == "composition":
            self.composition = resolve_composition(self.composition).set_params(**{option: value})
        else:
            self.components = with_option(self.components, key, value)

    def _mapped(self) -> bool:
        stations = as_pandas(self.stations)
        return isinstance(stations, pd.DataFrame) and len(stations) > 1

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy, whose frozen components stay fitted."""
        return type(self)(**{k: _fresh(v) for k, v in self.get_params(deep=False).items()})


def _fresh(option: Any) -> Any:
    if isinstance(option, dict):
        return {key: _fresh(value) for key, value in option.items()}
    if isinstance(option, list | tuple):
        return type(option)(map(_fresh, option))
    return option if frozen_model(option) else clone(option, safe=False)
