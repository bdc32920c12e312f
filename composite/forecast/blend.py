"""The last node of a Forecaster with zero-shot components: their mean with the composite."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import make_interp_spline
from scipy.special import ndtr, ndtri

from composite.forecast.components.base import (
    LEVELS,
    ZeroShotComponent,
    check_forecasts,
    expectation,
)
from composite.forecast.distribution import Predictive
from composite.forecast.reading.time import Ticks
from composite.forecast.station_array import Floats, Indices, Numbers, StationArray
from fnn.core.linalg import least_squares
from fnn.core.saved import saved

EVEN_DAYS = 90  # of readings, at which the prior is the plain mean
PRIOR_DEVIATION = 0.15  # of a share


@saved("composite.blend")
@dataclass(frozen=True, eq=False)
class Blend:
    """A weighted mean of the composite and the zero-shot ``components``, quantile by quantile.

    Attributes
    ----------
    levels
        The probabilities of the quantiles.
    slots
        The few origins of the training period at which the components were run.
    shares
        (horizons, components). The composite has the rest.
    memory
        How many steps of the past the components read.
    leaderboards
        For each horizon, every model's errors at those origins.
    """

    components: dict[str, ZeroShotComponent]
    levels: Numbers
    slots: Ticks
    shares: Numbers
    memory: int
    leaderboards: tuple[pd.DataFrame, ...]

    @classmethod
    def learn(
        cls,
        components: dict[str, ZeroShotComponent],
        data: StationArray,
        rows: Indices,
        slots: Ticks,
        horizons: tuple[int, ...],
        base: Numbers,
        forecasts: dict[str, Numbers],
        compositions: tuple[Any, ...],
    ) -> Self:
        """From the held-out forecasts of the composite (``base``) and of every component."""
        day, shares, boards = data.layout.steps(24), [], []
        days = np.isfinite(data.target).any(axis=1).sum() / day
        for index, horizon in enumerate(horizons):
            seen = ~np.isnan(observed := data.target[rows + horizon])
            errors = pd.DataFrame({n: (v[:, index] - observed)[seen] for n, v in forecasts.items()})
            own = (base[:, index] - observed)[seen]
            gaps = errors[list(components)].to_numpy() - own[:, None]
            # The stations err together, and so do origins within a horizon or a day of each other.
            independent = len(np.unique(slots[seen.any(axis=1)] // max(horizon, day)))
            shares.append(fit_shares(gaps, -own, independent, days))
            board = {"role": "base", "state": "frozen", "used": True, "share": shares[-1]}
            table, rest = pd.DataFrame(board, list(components)), 1 - shares[-1].sum()
            if compositions:
                title = type(compositions[index]).__name__
                table = pd.concat([table, compositions[index].leaderboard_])
                errors[title], table.loc[title, "share"] = own, rest
            else:  # the composite is their plain mean
                table["share"] += rest / len(components)
            errors["forecast"] = own + gaps @ shares[-1]
            boards.append(_leaderboard(table, errors))
        memory = max(own.memory(data.layout) for own in components.values())
        return cls(components, LEVELS, slots, np.array(shares), memory, tuple(boards))

    def quantiles(self, data: StationArray, origins: Indices) -> dict[str, Floats]:
        """Each component's, (origins, horizons, stations, levels)."""
        shape = len(origins), len(self.shares), data.layout.n_targets, len(self.levels)
        return {
            name: check_forecasts(name, own.quantiles(data, origins, self.levels), shape)
            for name, own in self.components.items()
        }

    def means(self, quantiles: dict[str, Floats]) -> dict[str, Floats]:
        """The point forecasts that go with those ``quantiles``."""
        return {name: expectation(own, self.levels) for name, own in quantiles.items()}

    def __call__(
        self, base: Predictive, means: dict[str, Floats], quantiles: dict[str, Floats]
    ) -> "Blended":
        """The composite's distribution ``base``, averaged with the components' forecasts."""
        rest, floor = 1 - self.shares.sum(axis=1)[:, None], np.multiply(base.floor, base.gain)
        mean, table = rest * base.mean, rest[..., None] * base.quantile(self.levels)
        for share, name in zip(self.shares.T[..., None], self.components, strict=True):
            mean += share * (np.maximum(means[name], floor) + base.offset)
            table += share[..., None] * (
                np.maximum(quantiles[name], floor[..., None]) + base.offset
            )
        parts: dict[str, Any] = vars(base) | {"forecast": (mean - base.offset) / base.gain}
        return Blended(**parts, scores=ndtri(self.levels), table=table)


@dataclass(frozen=True, eq=False, kw_only=True)
class Blended(Predictive):
    """Distributions given by a ``table`` of quantiles, (..., levels), in the user's units.

    Between its levels, a quantile is linear in the level's normal score, which ``scores`` holds.
    """

    scores: Numbers
    table: Numbers

    def quantile(self, probabilities: ArrayLike) -> Numbers:
        line = make_interp_spline(self.scores, np.eye(len(self.scores)), k=1)
        values = self.table @ line(ndtri(np.atleast_1d(probabilities))).T
        return np.maximum(values, np.multiply(self.floor, self.gain)[..., None] + self.offset)

    def probability_above(self, threshold: float) -> Numbers:
        upper = (self.table <= threshold).sum(axis=-1).clip(1, len(self.scores) - 1)
        low, high = np.moveaxis(
            np.take_along_axis(self.table, upper[..., None] + [-1, 0], -1), -1, 0
        )
        flat = np.where(threshold < low, -np.inf, np.inf)
        within = np.divide(threshold - low, high - low, out=flat, where=high > low)
        chance = ndtr(-self.scores[upper - 1] - within * np.diff(self.scores)[upper - 1])
        return np.where(threshold - self.offset < np.multiply(self.floor, self.gain), 1.0, chance)


def without_table(predictive: Predictive) -> Predictive:
    """The same point forecasts with the composite's errors, which can be moved to other places."""
    return Predictive(**{own.name: getattr(predictive, own.name) for own in fields(Predictive)})


def fit_shares(gaps: NDArray, errors: NDArray, independent: float, days: float) -> Numbers:
    """The components' shares at one horizon: least squares, shrunk towards a prior.

    ``gaps`` (cells, components) and ``errors`` (cells,) are the components' forecasts and the
    observations, less the composite's forecast. They are worth that many ``independent`` cells.
    The fewer ``days`` the composite has learnt from, the more the prior gives the others.

    Examples
    --------
    >>> gaps = np.array([[1.0], [-1.0]])
    >>> [fit_shares(gaps, np.ones(2), n, days=90).round(2).item() for n in (0, 40, 4000)]
    [0.5, 0.26, 0.01]
    """
    count, gram, cross = gaps.shape[1], gaps.T @ gaps, gaps.T @ errors
    prior = np.full(count, 1 / count / (1 + days / EVEN_DAYS))
    noise = np.sum((errors - gaps @ least_squares(gram, cross, positive=True)) ** 2)
    weight = independent * PRIOR_DEVIATION**2 / max(noise, 1e-12 * gram.trace(), 1e-200)
    shares = least_squares(weight * gram + np.eye(count), weight * cross + prior, positive=True)
    return shares / max(shares.sum(), 1)


def _leaderboard(models: pd.DataFrame, errors: pd.DataFrame) -> pd.DataFrame:
    """A composite's leaderboard with a ``share`` column, and a row for the final forecast."""
    final = pd.DataFrame({"role": "composite", "state": "", "used": True}, ["forecast"])
    table = pd.concat([models, final]).assign(
        rmse=(errors**2).mean() ** 0.5, mae=errors.abs().mean()
    )
    table = table[["role", "state", "rmse", "mae", "used", "share"]].sort_values(
        "rmse", kind="stable"
    )
    return table.rename_axis(index="name", columns="selection score")
