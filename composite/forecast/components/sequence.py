"""Networks that read a run of neighbouring rows at once and forecast from each; their training."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from composite.forecast.components.base import ReadyComponent, Task
from composite.forecast.station_array import Floats, Indices, Layout, StationArray
from fnn.core.saved import saved
from fnn.training import (
    Adam,
    History,
    Schedule,
    Shampoo,
    resolve_device,
    seeded,
    shuffled_batches,
    stopping_blocks,
    to_tensor,
    train,
)

STOPPING_SHARE = 6  # one block in this many decides when to stop
MOST_FORGETTING = 0.3  # for a target to count as persistent


@saved("composite.run_shape")
@dataclass(frozen=True)
class RunShape:
    """A run is ``lead`` rows of warm-up, then ``length`` origins, all ``stride`` rows apart.

    Training scores one origin in ``every``.
    """

    lead: int
    length: int
    stride: int = 1
    every: int = 1

    def rows(self, firsts: Tensor, n_rows: int) -> Tensor:
        """The rows of the runs whose first origins are ``firsts``: (runs, lead + length)."""
        offsets = torch.arange(-self.lead, self.length, device=firsts.device) * self.stride
        return (firsts[:, None] + offsets).clamp_(0, n_rows - 1)

    def cover(self, origins: Indices, data: StationArray) -> tuple[Indices, Indices]:
        """The first origins of runs that hold ``origins``, and where each is in their outputs.

        The clock decides where a run starts, and not the first row, so a forecast is the same
        however much history comes before its run.
        """
        ticks = np.asarray((data.calendar(origins) - pd.Timestamp(0)) // data.layout.step)
        places = ticks // self.stride % self.length
        firsts, run = np.unique(origins - places * self.stride, return_inverse=True)
        return firsts, run * self.length + places


class InputTensors(NamedTuple):
    """Inputs, (rows, stations, variables), and each row's hour, weekday, month and day of year."""

    inputs: Tensor
    clock: Tensor

    @classmethod
    def of(cls, data: StationArray, device: torch.device, start: int, stop: int) -> "InputTensors":
        """Rows ``start`` to ``stop`` of ``data``."""
        times = data.calendar(np.arange(len(data.times))[start:stop])
        hours = times.hour + times.minute / 60
        clock = np.c_[hours, times.day_of_week, times.month - 1, times.day_of_year - 1]
        return cls(to_tensor(data.inputs[start:stop], device), to_tensor(clock, device))


class SequenceNetwork(nn.Module):
    """From a series and the rows of some runs to (runs, length, horizons, target stations).

    Forecasts come in the target's units. ``forward`` also returns an extra loss for each origin,
    which may be zero.
    """

    runs: RunShape
    horizons: tuple[int, ...]
    runs_at_once: int
    units: Tensor

    def __init__(self, runs: RunShape, horizons: tuple[int, ...], runs_at_once: int) -> None:
        super().__init__()
        self.runs, self.horizons, self.runs_at_once = runs, horizons, runs_at_once
        self.register_buffer("units", torch.ones(4))

    def calibrate(self, series: InputTensors, origins: Tensor, targets: Floats) -> None:
        """Learn the target's mean, spread, minimum and maximum from the training ``origins``."""
        seen = targets[~np.isnan(targets)].astype(np.float64)
        self.units.copy_(torch.tensor([seen.mean(), seen.std(), seen.min(), seen.max()]))

    def forecast(self, data: StationArray, origins: Indices) -> Floats:
        """Forecasts from ascending ``origins``: (origins, horizons, target stations)."""
        if not len(origins):
            return np.empty((0, len(self.horizons), data.layout.n_targets), np.float32)
        runs, device = self.runs, self.units.device
        firsts, places = runs.cover(origins, data)
        start = max(int(firsts[0]) - (runs.lead + 1) * runs.stride, 0)
        series = InputTensors.of(data, device, start, int(origins[-1]) + max(self.horizons) + 1)
        outputs = self.sweep(series, torch.as_tensor(firsts - start, device=device))
        return outputs.cpu().numpy()[places]

    @torch.no_grad()
    def sweep(self, series: InputTensors, firsts: Tensor) -> Tensor:
        """Forecasts of the runs at ``firsts``: (runs × length, horizons, target stations)."""
        rows = self.runs.rows(firsts, len(series.inputs))
        share = self.runs_at_once * (16 if rows.is_cuda else 2)
        return torch.cat([self(series, part)[0] for part in rows.split(share)]).flatten(0, 1)


def coordinates_of(layout: Layout, name: str) -> NDArray[np.float64]:
    """The stations' places in kilometres. One station needs none."""
    if layout.coordinates is not None:
        return layout.coordinates
    if len(layout.stations) > 1:
        raise ValueError(
            f"{name} puts the stations on a grid, so it needs their coordinates. Pass "
            "stations=, a table with each station's longitude and latitude."
        )
    return np.zeros((1, 2))


class SequenceTrainer:
    """A fold's training ``origins`` and their targets, for any number of networks to learn."""

    def __init__(
        self, data: StationArray, task: Task, origins: Indices, device: torch.device
    ) -> None:
        self.data, self.task, self.device = data, task, device
        targets = data.future(origins, task.horizons)
        useful = ~np.isnan(targets).all(axis=(1, 2))
        if useful.sum() < STOPPING_SHARE:
            raise ValueError(
                f"{task.name} needs at least {STOPPING_SHARE} origins with an observed target in "
                f"each fold; got {useful.sum()}. Pass a longer record, or drop this component."
            )
        self.origins, self.targets = origins[useful], targets[useful]
        self.series = InputTensors.of(data, device, 0, len(data.times))

    def forgetting(self, horizon: int) -> float:
        """One less the target's correlation over ``horizon`` rows, from 0 to 1."""
        target = self.data.inputs[:, : self.data.layout.n_targets, 0]
        now, later = (target[self.origins + steps] for steps in (0, horizon))
        return min(float(np.mean(np.square(later - now)) / (2 * now.var() + 1e-12)), 1.0)

    @cached_property
    def persistent(self) -> bool:
        """Whether the target remembers much at every horizon, so that there is much to learn.

        Shampoo then learns it sooner. Otherwise it would learn noise that Adam is too slow for.
        """
        return self.forgetting(max(self.task.horizons)) < MOST_FORGETTING

    def train(
        self, network: SequenceNetwork, schedule: Schedule, steps_per_epoch: int, average: bool
    ) -> History:
        """Train ``network`` on random runs, and leave it on the CPU.

        A schedule with ``patience`` holds some origins out, and keeps the best weights on them.
        One without learns from all. ``average`` is as in `fnn.training.train`.
        """
        series, runs, device = self.series, network.runs, self.device
        blocks = stopping_blocks(self.origins, max(self.task.horizons), STOPPING_SHARE)
        learn, stop = blocks if schedule.patience else (np.arange(len(self.origins)), None)
        origins = torch.as_tensor(self.origins[learn], device=device)
        network.to(device).calibrate(series, origins, self.targets[learn])
        scale = float(network.units[1]) or 1.0
        # Row 0 stands for every row that is no origin to learn from.
        targets = to_tensor(np.insert(self.targets[learn], 0, np.nan, axis=0), device)
        lookup = torch.zeros(len(series.inputs), dtype=torch.int64, device=device)
        lookup[origins] = torch.arange(1, len(targets), device=device)

        def error(forecasts: Tensor, observed: Tensor) -> Tensor:
            seen = ~observed.isnan()
            misses = torch.where(seen, forecasts - observed, 0) / scale
            return misses.square().sum() / seen.sum().clamp(min=1)

        def loss(middles: Tensor) -> Tensor:
            rows = runs.rows(middles - runs.length // 2 * runs.stride, len(lookup))
            forecasts, extra = network(series, rows)
            found = lookup[rows[:, runs.lead :: runs.every]]
            return error(forecasts, targets[found]) + (extra * (found > 0)).mean()

        def validate() -> Tensor:
            return error(network.sweep(series, firsts)[places], held_out)

        if stop is not None:  # origins a stride apart tell as much as all of them
            cover = runs.cover(self.origins[stop][:: runs.stride], self.data)
            firsts, places = (torch.as_tensor(index, device=device) for index in cover)
            held_out = to_tensor(self.targets[stop][:: runs.stride], device)
        size = min(network.runs_at_once, len(origins))
        history = train(
            network,
            loss,
            shuffled_batches(origins[len(origins) % size :], size, steps_per_epoch),
            schedule,
            validate=None if stop is None else validate,
            method=Shampoo if self.persistent else Adam,
            average=average,
            capture=True,
            name=self.task.name,
            verbose=self.task.verbose,
        )
        network.cpu()
        return history


class SequenceComponent(ReadyComponent):
    """A component that averages a list of sequence networks."""

    networks_: list[SequenceNetwork]
    device_: str

    def members(self, trainer: SequenceTrainer) -> list[SequenceNetwork]:
        """Build and train the networks."""
        raise NotImplementedError

    def fit(self, data: StationArray, task: Task) -> Self:
        device = resolve_device(task.device)
        with seeded(task.seed, device):
            self.networks_ = self.members(SequenceTrainer(data.leveled, task, task.train, device))
        self.device_ = str(device)
        return self

    def predict(self, data: StationArray, origins: Indices) -> Floats:
        """Runs on a GPU if the component was fitted on one and one is present."""
        device = resolve_device("cpu" if self.device_ == "cpu" else "auto")
        moved = (n if device.type == "cpu" else deepcopy(n).to(device) for n in self.networks_)
        return data.layout.restore(np.mean([own.forecast(data, origins) for own in moved], axis=0))
