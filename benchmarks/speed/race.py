"""The problems and clocks that all tools share. It needs NumPy alone."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WINDOW, CHANNELS = 24, 9
CHECK_EVERY, VALIDATE_EVERY = 20, 6  # steps between validations, and hours between their origins
CLIP = 1.0  # in a race, every tool clips the norm of the whole gradient here
MEMORY = 0.99  # of the running mean of a rival's weights, which is what a race validates
Floats, Indices = NDArray[np.float32], NDArray[np.intp]
Timing = tuple[list[float], str]  # the seconds of each seed or repeat, and a note


class Batching(NamedTuple):
    """A batch is ``runs`` stretches of ``lead`` hours and then ``length`` origins.

    One origin in ``every`` is scored. With a length of 1, the runs are ordinary windows.
    """

    runs: int
    lead: int
    length: int
    every: int
    rate: float

    def rows(self, firsts: Indices) -> Indices:
        return firsts[:, None] + np.arange(-self.lead, self.length)


@dataclass(frozen=True)
class City:
    """A forecasting problem. Inputs and targets are standardised, and have no gaps."""

    inputs: Floats  # (hours, stations, channels)
    targets: Floats  # (hours, stations), for an origin at that hour
    weights: Floats  # (rows, columns, stations)
    homes: Indices  # each station's cell
    train: Indices
    validation: Indices

    def grids(self) -> Floats:
        """Every hour's grid, (hours, rows, columns, channels)."""
        cells = self.weights.reshape(-1, self.weights.shape[-1]) @ self.inputs
        return cells.reshape(len(cells), *self.weights.shape[:2], -1)


class Finished(Exception):
    """The goal was reached."""


@dataclass
class Curve:
    """Validation errors against training time. The clock stands still during validation."""

    goal: float
    validate: Callable[[], float]
    wait: Callable[[], object] = bool  # returns once the device has finished its steps
    seconds: float = 0.0
    errors: list[float] = field(default_factory=list)
    resumed: float = field(default_factory=time.perf_counter)

    def check(self) -> None:
        self.wait()
        self.seconds += time.perf_counter() - self.resumed
        self.errors.append(self.validate())
        if self.errors[-1] <= self.goal:
            raise Finished
        self.resumed = time.perf_counter()


@dataclass(frozen=True)
class Race:
    """One tool's task: to train ``model`` until its validation error is ``goal``, for each seed."""

    model: str
    city: City
    batching: Batching
    goal: float
    most_steps: int
    seeds: int
    device: str

    @property
    def checked(self) -> Indices:
        """The rows of runs that hold the validation origins, `VALIDATE_EVERY` hours apart.

        Every forecast reads one window. f1 starts afresh in each, so its windows can share runs.
        """
        runs = self.batching._replace(lead=WINDOW - 1, length=120 if self.model == "f1" else 1)
        return runs.rows(self.city.validation[:: -(-runs.length // VALIDATE_EVERY)])

    def curve(self, forecast: Callable[[Indices], NDArray], wait: Callable = bool) -> Curve:
        """A started clock, which validates with ``forecast(rows)``."""
        city, rows = self.city, self.checked
        parts = np.array_split(rows, -(-rows.size // 300))

        def validate() -> float:
            forecasts = np.concatenate([forecast(part) for part in parts])
            misses = forecasts.reshape(len(city.validation), -1) - city.targets[city.validation]
            return float(np.square(misses).mean())

        return Curve(self.goal, validate, wait)

    def train(self, step: Callable, forecast: Callable, seed: int, wait: Callable = bool) -> Curve:
        """A rival's loop over ``step(rows, targets)``. The first, with any tracing, is free."""
        runs, random = self.batching, np.random.default_rng(seed)
        starts = self.city.train[: -runs.length]
        with suppress(Finished):
            for count, firsts in enumerate(random.choice(starts, (self.most_steps + 1, runs.runs))):
                rows = runs.rows(firsts)
                step(rows, self.city.targets[rows[:, runs.lead :: runs.every]])
                if not count:
                    wait()
                    curve = self.curve(forecast, wait)
                elif count % CHECK_EVERY == 0:
                    curve.check()
        return curve

    def timing(self, curve_of: Callable[[int], Curve]) -> Timing:
        """Each seed's time and steps. A seed that never reached the goal is named."""
        curves = [curve_of(seed) for seed in range(self.seeds)]
        notes = (
            f"{len(curve.errors) * CHECK_EVERY}"
            + f" (lowest MSE {min(curve.errors):.4f})" * (curve.errors[-1] > self.goal)
            for curve in curves
        )
        return [curve.seconds for curve in curves], f"steps: {', '.join(notes)}"


@dataclass(frozen=True)
class Days:
    """The bike days: standardised integrals of the temperature curve and rentals, and folds."""

    x: Floats
    y: Floats
    folds: list[tuple[Indices, Indices]]

    def cross_validate(self, fit_predict: Callable[..., NDArray]) -> Timing:
        """Each fold's time multiplied by their number, and the pooled score."""
        times, predictions = [], np.empty_like(self.y)
        for train, test in self.folds:
            start = time.perf_counter()
            predictions[test] = fit_predict(self.x[train], self.y[train], self.x[test])
            times.append((time.perf_counter() - start) * len(self.folds))
        return times, r2(self.y, predictions)


def r2(y: NDArray, predictions: NDArray) -> str:
    """The score of pooled predictions, as a note."""
    return f"R² {1 - np.square(y - predictions).mean() / y.var():.3f}"


def repeat(work: Callable[[], object], repeats: int) -> list[float]:
    """The wall times of ``work``, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return times[1:]
