"""The predictive distribution around a forecast, and the columns that users ask of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from composite.forecast.station_array import Numbers
from fnn.core.checks import check_number
from fnn.core.residuals import ResidualModel
from fnn.core.saved import saved

CRPS_LEVELS = np.arange(1, 20) / 20
MOST_RANGES, FEWEST_ORIGINS_A_RANGE = 10, 400  # of the forecast, each with its own shape
MOST_COLUMNS = 200
MANY_ZEROS = 0.05
FITTED, MANY_SPELLS = 5, 100  # about how many spells the fit uses up, and how many make that moot
KNEE = 0.3  # of the target's mean


def above_column(threshold: float) -> str:
    """The name of the column with the chance of exceeding ``threshold``."""
    return f"above_{threshold:.15g}"


def is_distribution_column(name: Any) -> bool:
    """Whether ``name`` is that of a quantile or of a chance of exceeding."""
    return bool(re.fullmatch(r"q0\.\d+|q\d(\.\d+)?e-\d+|above_-?\d[\d.e+-]*", str(name)))


@saved("composite.error_distribution")
@dataclass(frozen=True, eq=False)
class ErrorDistribution:
    """The distribution of an observation y, given its forecast f and a context.

    ``residuals`` describes t(y) − t(f). For a target that is hardly ever negative, t(y) is
    asinh(y / ``knee``), so that well above the knee errors grow in proportion to the forecast,
    however high. For any other target ``knee`` is zero, and t(y) is y.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> forecast = random.uniform(10, 100, (4000, 1))
    >>> observed = forecast * random.uniform(0.5, 1.5, forecast.shape)
    >>> errors = ErrorDistribution.learn(forecast, observed)
    >>> errors.probability_above(np.array([80.0, 800.0]), np.array([88, 880])).round(1).tolist()
    [0.4, 0.4]
    """

    residuals: ResidualModel
    knee: float = 0.0

    @classmethod
    def learn(
        cls,
        forecast: NDArray,
        observed: NDArray,
        context: NDArray | None = None,
        spread: Numbers | float = 1.0,
    ) -> Self:
        """From held-out forecasts and what was observed, (origins, places) with gaps.

        ``context``, (origins, places, k), has columns of about unit spread on which the size of
        the errors may depend, and they are known to be multiplied by ``spread``.
        """
        knee = knee_of(observed)
        predicted = compress(forecast, knee)
        values = compress(observed, knee)
        if (
            knee
            and np.nanmin(values) == 0
            and np.sum(values == 0) > MANY_ZEROS * np.isfinite(values).sum()
        ):
            values[values == 0] = -1  # clear of the floor, where the quantiles then pile up
        residuals = (values - predicted) / spread
        # The places err together, so each origin counts as one residual.
        counts = np.isfinite(residuals).sum(axis=1, keepdims=True)
        ranges = int(np.clip(np.count_nonzero(counts) // FEWEST_ORIGINS_A_RANGE, 1, MOST_RANGES))
        weight = 1 / counts.clip(1)
        model = ResidualModel.fit(predicted, residuals, context, weight, ranges)
        return cls(_widened(_smoothed(model, _independent(residuals) / ranges), residuals), knee)

    def quantile(
        self,
        forecast: NDArray,
        probabilities: ArrayLike,
        context: NDArray | None = None,
        spread: Numbers | float = 1.0,
    ) -> Numbers:
        """The values (..., probabilities) that the observation stays below with those chances.

        The errors are multiplied by ``spread``.
        """
        predicted = compress(forecast, self.knee)
        errors = self.residuals.quantile(predicted, probabilities, context) - predicted[..., None]
        return expand(predicted[..., None] + errors * np.expand_dims(spread, -1), self.knee)

    def probability_above(
        self,
        forecast: NDArray,
        threshold: ArrayLike,
        context: NDArray | None = None,
        spread: Numbers | float = 1.0,
    ) -> Numbers:
        """The chance that the observation exceeds ``threshold``: the inverse of `quantile`."""
        predicted = compress(forecast, self.knee)
        limit = predicted + (compress(threshold, self.knee) - predicted) / spread
        with np.errstate(over="ignore"):  # a constant target has errors of no size
            return self.residuals.probability_above(predicted, limit, context)


def _independent(residuals: Numbers) -> float:
    """How many independent origins ``residuals`` (origins, places) are worth, as they are alike."""
    centered = np.nan_to_num(residuals - np.nanmean(residuals))
    alike = max(np.sum(centered[1:] * centered[:-1]) / (np.sum(centered**2) or 1), 0)
    return float(np.isfinite(residuals).any(axis=1).sum() * (1 - alike) / (1 + alike))


def _widened(model: ResidualModel, residuals: Numbers) -> ResidualModel:
    """``model``, wider if ``residuals`` hold few spells, which a fit then flatters."""
    series = np.nan_to_num(residuals - np.nanmean(residuals)).sum(axis=1)
    alike = np.fft.irfft(np.abs(np.fft.rfft(series, 2 * len(series))) ** 2)[: len(series)]
    length = 2 * alike[: np.argmax(alike <= 0.2 * alike[0])].sum() / (alike[0] or 1) - 1
    factor = 1 + FITTED * max(min(length / len(series), 0.05) - 1 / MANY_SPELLS, 0)
    middle = np.median(model.quantiles, axis=1, keepdims=True)
    return replace(model, quantiles=middle + factor * (model.quantiles - middle))


def _smoothed(model: ResidualModel, count: float) -> ResidualModel:
    """``model`` with each quantile drawn towards a straight line over the ranges of the forecast.

    The fewer independent residuals a range holds, ``count``, the more its own shape is noise.
    """
    if (ranges := len(model.centers)) < 3:
        return model
    line, own = np.vander(np.arange(ranges), 2), count / (count + FEWEST_ORIGINS_A_RANGE)
    straight = line @ np.linalg.pinv(line) @ model.quantiles
    return replace(model, quantiles=np.sort(own * model.quantiles + (1 - own) * straight))


@dataclass(frozen=True, eq=False)
class Predictive:
    """The distributions of some observations, on the axes (origins, horizons, places).

    ``errors`` has an item a horizon. ``forecast`` and ``context`` are on the scale that those
    learnt from, and no value lies below ``floor`` there. The user's units, in which the methods
    work, are ``gain`` times that scale plus ``offset``. ``spread`` multiplies the errors.
    """

    errors: Sequence[ErrorDistribution]
    forecast: Numbers
    context: NDArray | None = None
    floor: ArrayLike = -np.inf
    gain: Numbers | float = 1.0
    offset: float = 0.0
    spread: Numbers | float = 1.0

    @property
    def mean(self) -> Numbers:
        """The point forecasts."""
        return self.forecast * self.gain + self.offset

    @property
    def residuals(self) -> ResidualModel:
        """Those of the horizon that has the fewest, and so limits the probabilities."""
        return min((errors.residuals for errors in self.errors), key=lambda own: own.count)

    def quantile(self, probabilities: ArrayLike) -> Numbers:
        """The values (..., probabilities) that the observations stay below with those chances."""
        least = 1 / (self.residuals.count + 1) + 1e-12
        inner = np.clip(probabilities, least, 1 - least)
        parts = [own.quantile(forecast, inner, *rest) for own, forecast, *rest in self._each()]
        values = np.maximum(np.stack(parts, axis=1), np.expand_dims(self.floor, -1))
        return values * np.expand_dims(self.gain, -1) + self.offset

    def probability_above(self, threshold: float) -> Numbers:
        """The chance that each observation exceeds ``threshold``."""
        limit = np.divide(threshold - self.offset, self.gain)
        parts = [own.probability_above(f, limit, *rest) for own, f, *rest in self._each()]
        return np.where(limit < self.floor, 1.0, np.stack(parts, axis=1))

    def at_horizon(self, index: int) -> "Predictive":
        """Those of one horizon, which keeps its axis."""
        one, spread = slice(index, index + 1), np.broadcast_to(self.spread, self.forecast.shape)
        context = None if self.context is None else self.context[:, one]
        own = replace(self, errors=self.errors[one], forecast=self.forecast[:, one])
        return replace(own, context=context, spread=spread[:, one])

    def _each(self) -> Iterator[tuple]:
        """Each horizon's errors, forecasts, context and spread."""
        spread = np.broadcast_to(self.spread, self.forecast.shape)
        for h, own in enumerate(self.errors):
            context = None if self.context is None else self.context[:, h]
            yield own, self.forecast[:, h], context, spread[:, h]


@dataclass(frozen=True)
class Request:
    """What to report of a distribution: an interval, quantiles, and chances of exceeding."""

    level: float
    quantiles: tuple[float, ...] = ()
    above: tuple[float, ...] = ()

    @classmethod
    def of(cls, level: float, quantiles: Any = (), above: Any = ()) -> Self:
        """From the user's options, each of which may be one number or several."""

        def numbers(name: str, given: Any, low: float, high: float) -> tuple[float, ...]:
            items = [] if given is None else np.ravel(np.array(given, object)).tolist()
            if len(items) > MOST_COLUMNS:
                raise ValueError(f"{name} may hold {MOST_COLUMNS} numbers; got {len(items):,}.")
            return tuple(check_number(f"Each of {name}", x, low, high, ends="()") for x in items)

        return cls(
            check_number("level", level, 0, 1, ends="()"),
            numbers("quantiles", quantiles, 0, 1),
            numbers("above", above, -np.inf, np.inf),
        )

    def columns(
        self, predictive: Predictive, observed: NDArray | None = None
    ) -> dict[str, Numbers]:
        """``forecast``, ``lower``, ``upper``, the further columns and any ``crps``."""
        count, tail = predictive.residuals.count, (1 - self.level) / 2
        predictive.residuals.check_level(self.level)
        if rare := [p for p in self.quantiles if min(p, 1 - p) < 1 / (count + 1)]:
            raise ValueError(
                f"{count} independent held-out errors support no quantile nearer to 0 or 1 than "
                f"1/{count + 1}; got {rare[0]}. Ask for a less extreme one, or fit on more data."
            )
        names = ["lower", "upper", *(f"q{p:.15g}" for p in self.quantiles)]
        values = np.moveaxis(predictive.quantile([tail, 1 - tail, *self.quantiles]), -1, 0)
        columns = {"forecast": predictive.mean, **dict(zip(names, values, strict=True))}
        columns |= {above_column(t): predictive.probability_above(t) for t in self.above}
        if observed is not None:
            columns["crps"] = np.zeros(observed.shape)
            for levels in np.array_split(CRPS_LEVELS, 5):  # a few at a time, to save memory
                misses = observed[..., None] - predictive.quantile(levels)
                columns["crps"] += 2 / len(CRPS_LEVELS) * (misses * (levels - (misses < 0))).sum(-1)
        return columns


def knee_of(values: NDArray) -> float:
    """Where `compress` bends for a target with these ``values``: zero if many are negative."""
    seen = values[~np.isnan(values)].astype(float)
    return KNEE * max(float(seen.mean()), 0.0) if len(seen) and np.mean(seen < 0) < 0.05 else 0.0


def compress(values: ArrayLike, knee: float) -> Numbers:
    """``values`` on a scale that is linear below ``knee`` and logarithmic above it."""
    values = np.asarray(values, float)
    return np.arcsinh(values / knee) if knee else values


def expand(values: Numbers, knee: float) -> Numbers:
    """The inverse of `compress`."""
    return knee * np.sinh(values) if knee else values
