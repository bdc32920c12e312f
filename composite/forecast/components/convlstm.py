"""A true ConvLSTM on a coarse grid of the stations, as a ready component."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from composite.forecast.components.sequence import (
    InputTensors,
    RunShape,
    SequenceComponent,
    SequenceNetwork,
    SequenceTrainer,
    coordinates_of,
)
from composite.forecast.features.grid import Grid
from composite.forecast.station_array import Layout
from composite.nn import ConvLSTM
from fnn.core.checks import check_integer, check_number
from fnn.core.saved import saved
from fnn.training import Schedule

WARM_UP, RUN = 6, 12  # frames
MOST_FRAME_HOURS, FRAMES_PER_HORIZON = 6, 8
CELLS_PER_STATION, MOST_CELLS = 1.5, 144
CELLS_AT_ONCE = 576  # a batch has fewer runs on a larger grid, so that a step costs about the same
STEPS_PER_CHECK, PATIENCE = 10, 3
STRETCH = 2.5  # a rate that falls to zero needs this many times the steps to the first best
NOISE, WEIGHT_DECAY = 0.5, 12.0  # for a target that remembers nothing
OUTLOOK = 5.0  # the weight of the second task
HEAD, CLOCK = 32, 5  # widths


@saved("composite.grid_convlstm")
class GridConvLSTM(SequenceComponent):
    """A ConvLSTM over maps of every variable, read out at each station.

    A frame is the mean of up to six hours. The state is carried along runs of 12 frames, each
    after 6 frames of warm-up, and gives a forecast at every frame. A first network stops on
    held-out blocks, which shows how much training the data can bear; further ones then train
    for about that long on the whole fold, and all are averaged.

    Parameters
    ----------
    variables
        The columns to read beside the target. None takes all.
    hidden_channels, kernel_size, peepholes
        As in `composite.nn.ConvLSTM`.
    cell_km, rule
        The grid: see `composite.forecast.features.grid.Grid`. By default there are three cells
        for two stations, and 144 at most.
    steps
        The training steps of all of a fold's networks together. None is one for every five
        origins, and 400 at most.
    learning_rate
        The first step size, which falls to zero.
    """

    def __init__(
        self,
        variables: Sequence[str] | None = None,
        hidden_channels: int | Sequence[int] = 16,
        kernel_size: int = 3,
        peepholes: bool = False,
        cell_km: float | None = None,
        rule: str = "inverse_distance",
        steps: int | None = None,
        learning_rate: float = 0.01,
    ) -> None:
        self.variables = variables
        self.hidden_channels = hidden_channels
        self.kernel_size = kernel_size
        self.peepholes = peepholes
        self.cell_km = cell_km
        self.rule = rule
        self.steps = steps
        self.learning_rate = learning_rate

    def window(self, layout: Layout) -> int:
        return (WARM_UP + RUN) * layout.steps(MOST_FRAME_HOURS)

    def members(self, trainer: SequenceTrainer) -> list[SequenceNetwork]:
        steps = min(len(trainer.origins) // 5, 400) if self.steps is None else self.steps
        per_check = min(check_integer("steps", steps), STEPS_PER_CHECK)
        rate = check_number("learning_rate", self.learning_rate, ends="()")
        # The more the target forgets, the less there is to learn, and the more to hold back.
        forgetting = trainer.forgetting(min(trainer.task.horizons))
        members: list[SequenceNetwork] = []

        def add(epochs: int, patience: int | None) -> tuple[int, int]:
            members.append(ConvLSTMForecast(self, trainer, NOISE * forgetting))
            decay = WEIGHT_DECAY * forgetting**2
            schedule = Schedule(epochs, rate, decay, anneal=True, patience=patience)
            history = trainer.train(members[-1], schedule, per_check, average=trainer.persistent)
            return int(history.kept[0]), int(history.epochs[-1])

        best, spent = add(steps // per_check, PATIENCE)
        left = steps // per_check - spent
        length = min(max(spent, round(STRETCH * best)), left)
        for _ in range(left // length if length > best else 0):
            add(length, None)
        return members


@saved("composite.convlstm_forecast")
class ConvLSTMForecast(SequenceNetwork):
    """One network of a `GridConvLSTM`.

    Two things keep it from learning the few weather situations by heart: noise on its inputs,
    and a second task, which is to foresee the map of every variable.
    """

    cells: Tensor
    readout: Tensor
    columns: Tensor
    ahead: Tensor
    leads: Tensor
    shape: tuple[int, int]
    noise: float
    convlstm: ConvLSTM
    local: nn.Linear
    shared: nn.Linear
    station_bias: nn.Parameter
    output: nn.Linear
    outlook: nn.Linear

    def __init__(self, options: GridConvLSTM, trainer: SequenceTrainer, noise: float) -> None:
        layout, horizons = trainer.data.layout, trainer.task.horizons
        points = coordinates_of(layout, trainer.task.name)
        most = min(int(CELLS_PER_STATION * len(points)), MOST_CELLS)
        grid = Grid.around(points, options.cell_km, most)
        stride = np.median(horizons) / FRAMES_PER_HORIZON
        runs = RunShape(WARM_UP, RUN, min(math.ceil(stride), layout.steps(MOST_FRAME_HOURS)))
        at_once = min(max(CELLS_AT_ONCE // (grid.rows * grid.columns), 8), 32)
        super().__init__(runs, horizons, at_once)
        self.shape, self.noise = (grid.rows, grid.columns), noise
        columns = sorted({0, *layout.columns(options.variables)})
        ahead = [c for c in columns if layout.variables[c] in layout.known_ahead]
        # Variables known ahead are read at the first horizons, and at four even leads.
        leads = sorted({*horizons[:3], *(math.ceil(max(horizons) * k / 4) for k in range(1, 5))})
        cells = grid.weights(points, options.rule).reshape(-1, len(points))
        self.register_buffer("cells", torch.from_numpy(cells))
        self.register_buffer("readout", torch.from_numpy(grid.readout(points[: layout.n_targets])))
        for name, numbers in ("columns", columns), ("ahead", ahead), ("leads", leads):
            self.register_buffer(name, torch.tensor(numbers, dtype=torch.int64))

        size = check_integer("kernel_size", options.kernel_size)
        kernel = min(size, 2 * grid.rows - 1), min(size, 2 * grid.columns - 1)
        channels = len(columns) + len(ahead) * len(leads) + CLOCK
        self.convlstm = ConvLSTM(channels, options.hidden_channels, kernel, options.peepholes)
        hidden = int(np.ravel(options.hidden_channels)[-1])
        self.local = nn.Linear(hidden + len(columns), HEAD)
        self.shared = nn.Linear(hidden + CLOCK, HEAD)
        self.station_bias = nn.Parameter(torch.zeros(layout.n_targets, HEAD))
        self.output = nn.Linear(HEAD, len(horizons))
        self.outlook = nn.Linear(hidden, 2 * len(columns))
        for weight in self.output.parameters():
            nn.init.zeros_(weight)

    def _frames(self, series: InputTensors, rows: Tensor, columns: Tensor) -> Tensor:
        """Maps of the stride that ends at each of ``rows``: (..., cells, columns)."""
        past = rows[..., None] - torch.arange(self.runs.stride, device=rows.device)
        values = series.inputs[past.clamp(0, len(series.inputs) - 1)].mean(-3)
        return self.cells @ values[..., columns]

    def forward(self, series: InputTensors, rows: Tensor) -> tuple[Tensor, Tensor]:
        lead, clock = self.runs.lead, _clock(series.clock[rows])
        maps = self._frames(series, rows, self.columns)
        if len(self.ahead):
            later = self._frames(series, rows[..., None] + self.leads, self.ahead)
            maps = torch.cat([maps, later.movedim(2, 3).flatten(3)], -1)
        latest = series.inputs[rows[:, lead:], : len(self.readout)][..., self.columns]
        if self.training:
            noise = self.noise * torch.randn_like(maps[:, :, :1])
            maps, latest = maps + noise, latest + noise[:, lead:, :, : len(self.columns)]
        maps = torch.cat([maps, clock[:, :, None].expand(-1, -1, len(self.cells), -1)], -1)
        states, _ = self.convlstm(maps.unflatten(2, self.shape).movedim(-1, 2))
        states = states[:, lead:].movedim(2, -1).flatten(2, 3).contiguous()
        hidden = self.local(torch.cat([self.readout @ states, latest], -1)) + self.station_bias
        hidden = hidden + self.shared(torch.cat([states.mean(2), clock[:, lead:]], -1))[:, :, None]
        forecasts = self._in_units(self.output(F.silu(hidden)).transpose(-1, -2))
        if not self.training:
            return forecasts, forecasts.new_zeros(())
        soon = math.ceil(min(self.horizons) / 2), min(self.horizons)
        coming = [self._frames(series, rows[:, lead:] + steps, self.columns) for steps in soon]
        misses = self.outlook(states) - torch.cat(coming, -1)
        return forecasts, OUTLOOK * misses.square().mean((2, 3))

    def _in_units(self, scores: Tensor) -> Tensor:
        """A softplus that takes 0 to the target's mean, and levels off near its minimum."""
        mean, scale, low, _ = self.units
        rise = ((mean - low) / scale.clamp(min=1e-30)).clamp(0.5, 20)
        return mean + scale * (F.softplus(scores + rise.expm1().log()) - rise)


def _clock(clock: Tensor) -> Tensor:
    """The time of day and of year as points on circles, and whether it is the weekend."""
    hour, weekday, _, day = clock.unbind(-1)
    angles = 2 * math.pi * torch.stack([hour / 24, day / 365.25], -1)
    return torch.cat([angles.sin(), angles.cos(), weekday[..., None] > 4], -1) * math.sqrt(2)
