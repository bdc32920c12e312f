"""Forecasts at places without a monitor, with errors learnt by leaving each station out."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from composite.forecast.distribution import ErrorDistribution, Predictive
from composite.forecast.reading.stations import locate, station_names, to_kilometres
from composite.forecast.station_array import Numbers
from fnn.core.saved import saved

POWERS, FEWEST_STATIONS = (1.0, 2.0, 3.0, 4.0), 3
FAR = 10  # a place this many times as remote as any station is refused


def nearness(distances: Numbers, power: float) -> Numbers:
    """Inverse-distance weights, whose rows sum to 1, from kilometres (places, stations).

    Examples
    --------
    >>> nearness(np.array([[1.0, 2.0]]), 2).tolist()
    [[0.8, 0.2]]
    """
    weights = np.maximum(distances, 0.001) ** -power
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Places:
    """Some ``names``, and their ``distances`` in kilometres to the stations that are forecast."""

    names: list[Any]
    distances: Numbers

    @classmethod
    def read(cls, table: Any, column: Any, stations: pd.DataFrame) -> Self:
        """From the user's table of places, and the Forecaster's ``stations_``."""
        names, known = station_names(table, column, "at"), stations[["lon", "lat"]].to_numpy()
        spots = to_kilometres(locate(table, column, names, "at"), known)
        return cls(names, cdist(spots, to_kilometres(known)[stations["forecast"]]))


@saved("composite.interpolator")
@dataclass(frozen=True, eq=False)
class Interpolator:
    """A place's forecast is the mean of the stations', with weights 1 / distance ** ``power``.

    ``errors``, an item a horizon, are those of forecasting each station from the others. They
    were found at distances to the nearest other station that lay within ``gaps``.
    """

    power: float
    gaps: tuple[float, float]
    errors: tuple[ErrorDistribution, ...] = ()

    @classmethod
    def learn(cls, held_out: Predictive, observed: NDArray, spots: Numbers) -> Self | None:
        """From the stations' held-out forecasts, and their ``spots`` in kilometres, if enough."""
        count = observed.shape[-1]
        if len(np.unique(spots[:count], axis=0)) < FEWEST_STATIONS:
            return None
        distances = cdist(spots[:count], spots[:count])
        distances[distances < 0.001] = np.inf  # a second monitor at the site is left out too
        gaps = float(distances.min()), float(distances.min(axis=1).max())

        def error(power: float) -> float:
            return np.nanmean((held_out.mean @ nearness(distances, power).T - observed) ** 2)

        own = cls(min(POWERS, key=error), gaps)

        def errors(index: int) -> ErrorDistribution:
            others = own._moved(held_out.at_horizon(index), distances)
            assert others.context is not None
            values = (observed[:, index] - others.offset) / others.gain
            return ErrorDistribution.learn(others.forecast[:, 0], values, others.context[:, 0])

        return replace(own, errors=tuple(map(errors, range(observed.shape[1]))))

    def predict(self, stations: Predictive, places: Places) -> Predictive:
        """What would be observed at ``places``."""
        nearest = places.distances.min(axis=1)
        if nearest.max() > FAR * self.gaps[1]:
            raise ValueError(
                f"{places.names[nearest.argmax()]!r} is {nearest.max():,.0f} km from the nearest "
                f"station, and no station is over {self.gaps[1]:.3g} km from the next. Check that "
                "lon and lat are not swapped, or leave it out."
            )
        return self._moved(stations, places.distances)

    def weights(self, places: Places) -> NDArray:
        """Each station's part in each place's forecast, (places, stations)."""
        return nearness(places.distances, self.power)

    def status(self, stations: NDArray[np.object_], places: Places) -> NDArray[np.object_]:
        """The nearest station's status, and whether a place is more remote than any station."""
        words = stations[..., places.distances.argmin(axis=1)]
        remote = np.where(words == "ok", "", words + "; ") + "beyond training: distance"
        return np.where(places.distances.min(axis=1) > self.gaps[1], remote, words)

    def _moved(self, stations: Predictive, distances: Numbers) -> Predictive:
        """The stations' forecasts at other places, whose errors depend on their remoteness too."""
        weights = nearness(distances, self.power)
        forecast = stations.forecast @ weights.T
        # Being nearer than any station was to the next may not narrow the interval unchecked.
        remoteness = np.log(np.maximum(distances.min(axis=1), self.gaps[0]) / self.gaps[1])
        context = np.broadcast_to(remoteness[:, None], (*forecast.shape, 1))
        if stations.context is not None:
            own = weights.astype(np.float32) @ stations.context
            context = np.concatenate([own, context], axis=-1, dtype=np.float32)
        gain = np.exp(weights @ np.log(np.broadcast_to(stations.gain, weights.shape[1])))
        spread = np.broadcast_to(stations.spread, stations.forecast.shape) @ weights.T
        moved = replace(stations, errors=self.errors, forecast=forecast, context=context)
        return replace(moved, gain=gain, spread=spread)
