"""The six components of Yang and Chen's PM2.5 system, ready for a Forecaster."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from composite.forecast.components.base import JointComponent
from composite.forecast.components.sequence import (
    InputTensors,
    RunShape,
    SequenceComponent,
    SequenceNetwork,
    SequenceTrainer,
    coordinates_of,
)
from composite.forecast.features.grid import Grid
from composite.forecast.station_array import Floats, Indices, Layout, StationArray
from composite.nn import GridConv, GridDense, GridLSTM, WindowLSTM
from composite.nn.cnn import GridNorm
from fnn.core.checks import check_choice, check_integer, check_number
from fnn.core.saved import saved
from fnn.training import Schedule

VARIANTS = ("base", "wider", "deeper", "gridless")
CALENDAR = (24, 7, 12)  # hours, weekdays and months
RUN, EVERY = 16, 3  # origins in a run, and the step between those that training scores
LONG_RUN = 46  # for a persistent target, whose errors are soon independent
LEARN_EVERY = 13  # the CNN learns from one hour in so many; a prime, so that every lag has its turn
STEPS_PER_CHECK, PATIENCE = 25, 6


def paper_components(
    weather: Sequence[str], variant: str = "base", cell_km: float = 1.0, **options: Any
) -> dict[str, Any]:
    """f1 to f6 by name, for ``Forecaster(components=...)``.

    f1 and f3 see the air, which is every variable but the ``weather``; f2, f4 and f6 see the
    weather, and f5 the calendar. Further ``options`` go to `PaperNetwork`.

    Examples
    --------
    >>> paper_components(["TEMP", "wd"], cell_km=4)["f2"]
    PaperNetwork(cell_km=4, variables=['TEMP', 'wd'])
    """
    weather = [weather] if isinstance(weather, str) else list(weather)
    if not weather:
        raise ValueError("weather must name the weather's columns, which f2, f4 and f6 read.")
    options |= {"variant": check_choice("variant", variant, VARIANTS), "cell_km": cell_km}
    return {
        "f1": PaperNetwork("lstm", exclude=weather, **options),
        "f2": PaperNetwork("lstm", weather, **options),
        "f3": PaperNetwork("dense", exclude=weather, **options),
        "f4": PaperNetwork("dense", weather, **options),
        "f5": PaperNetwork("calendar", **options),
        "f6": PaperAuxiliary(weather, cell_km, options.get("rule", "nearest4")),
    }


@saved("composite.paper_network")
class PaperNetwork(SequenceComponent):
    """One of the paper's pre-trained networks, with an output for each station and horizon.

    Parameters
    ----------
    kind
        ``"lstm"`` is f1 and f2, ``"dense"`` f3 and f4, and ``"calendar"`` f5.
    variables, exclude
        The columns to read, all by default, and those to leave out.
    variant
        ``"base"``; ``"wider"``, twice the width; ``"deeper"``, one more LSTM or dense layer; or
        ``"gridless"``, in which the first layer is dense over the stations themselves.
    window_hours
        How far back the LSTM reads. It reads at least two rows.
    cell_km, rule
        The grid: see `composite.forecast.features.grid.Grid`.
    runs
        The size of a batch, in runs of 16 neighbouring origins. 16 suits a GPU. For a persistent
        target, about as many origins come in fewer and longer runs.
    steps, learning_rate
        The most training steps, and their first size. Training stops earlier once a
        held-out sixth of the fold has not improved for 150 steps.
    """

    def __init__(
        self,
        kind: str = "lstm",
        variables: Sequence[str] | None = None,
        *,
        exclude: Sequence[str] = (),
        variant: str = "base",
        window_hours: float = 24,
        cell_km: float = 1.0,
        rule: str = "nearest4",
        runs: int = 8,
        steps: int = 2000,
        learning_rate: float = 1e-3,
    ) -> None:
        self.kind = kind
        self.variables = variables
        self.exclude = exclude
        self.variant = variant
        self.window_hours = window_hours
        self.cell_km = cell_km
        self.rule = rule
        self.runs = runs
        self.steps = steps
        self.learning_rate = learning_rate

    def window(self, layout: Layout) -> int:
        if check_choice("kind", self.kind, ("lstm", "dense", "calendar")) == "dense":
            return 1
        return max(2, layout.steps(check_number("window_hours", self.window_hours, ends="()")))

    def members(self, trainer: SequenceTrainer) -> list[SequenceNetwork]:
        network = PaperForecast(self, trainer)
        per_check = min(check_integer("steps", self.steps), STEPS_PER_CHECK)
        rate = check_number("learning_rate", self.learning_rate, ends="()")
        schedule = Schedule(self.steps // per_check, rate, anneal=True, patience=PATIENCE)
        trainer.train(network, schedule, per_check, average=True)
        return [network]


@saved("composite.paper_forecast")
class PaperForecast(SequenceNetwork):
    """A `PaperNetwork`'s module, with the choice of its inputs and its output activation."""

    stations: Tensor
    columns: Tensor
    kind: str
    flat: bool
    body: nn.Module

    def __init__(self, options: PaperNetwork, trainer: SequenceTrainer) -> None:
        layout, horizons, name = trainer.data.layout, trainer.task.horizons, trainer.task.name
        window, kind = options.window(layout), options.kind
        variant = check_choice("variant", options.variant, VARIANTS)
        runs = check_integer("runs", options.runs)
        if kind == "dense":
            super().__init__(RunShape(0, 1), horizons, RUN * runs)
        else:
            run = RunShape(window - 1, LONG_RUN if trainer.persistent else RUN, every=EVERY)
            super().__init__(run, horizons, math.ceil(runs * RUN / run.length))
        stations, columns = _select(layout, options.variables, options.exclude)
        self.register_buffer("stations", torch.from_numpy(stations))
        self.register_buffer("columns", torch.from_numpy(columns))
        self.kind, self.flat = kind, kind == "lstm" and variant == "gridless"
        width, layers = 1 + (variant == "wider"), 1 + (variant == "deeper")
        outputs = len(horizons) * layout.n_targets
        if kind == "calendar" or self.flat:
            features = len(stations) * len(columns) if self.flat else sum(CALENDAR)
            self.body = WindowLSTM(features, outputs, window, 150 * width, 64 * width, layers)
            return
        if variant == "gridless":
            grid = torch.eye(len(stations))[None]
        else:
            grid = _grid(layout, stations, options.cell_km, options.rule, name)
        if kind == "lstm":
            self.body = GridLSTM(grid, len(columns), outputs, window, width, layers)
        else:
            self.body = GridDense(grid, len(columns), outputs, (100 * width,) * (layers + 1))

    def calibrate(self, series: InputTensors, origins: Tensor, targets: Floats) -> None:
        super().calibrate(series, origins, targets)
        for module in self.modules():
            if isinstance(module, GridNorm):
                module.calibrate(self._read(series, origins[:: 1 + len(origins) // 5000]))

    def _read(self, series: InputTensors, rows: Tensor) -> Tensor:
        if self.kind == "calendar":
            clock = series.clock[rows].long()
            return (
                torch.cat([F.one_hot(clock[..., k], n) for k, n in enumerate(CALENDAR)], -1) * 1.0
            )
        x = series.inputs[rows[..., None, None], self.stations[:, None], self.columns]
        return x.flatten(-2) if self.flat else x

    def forward(self, series: InputTensors, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean, scale, low, high = self.units
        x = self._read(series, rows)
        if not self.training or self.kind == "dense":
            x = self.body(x)
        else:
            x = self.body(x, EVERY, *[LEARN_EVERY] * isinstance(self.body, GridLSTM))
        x = mean + scale * x.unflatten(-1, (len(self.horizons), -1))
        if self.kind == "calendar":
            limit = 2 * torch.maximum(-low, high).clamp(min=1e-30)
            return limit * torch.tanh(x / limit), x.new_zeros(())
        # ReLU, moved down to the target's minimum if that is negative
        return torch.maximum(x, low.clamp(max=0)), x.new_zeros(())


class Windows:
    """A lazy source of the inputs and the clock in the ``length`` rows up to each origin."""

    def __init__(self, data: StationArray, length: int) -> None:
        self.data, self.offsets = data, np.arange(1 - length, 1)
        self.series = InputTensors.of(data, torch.device("cpu"), 0, len(data.times))

    def __len__(self) -> int:
        return len(self.data.times)

    def __getitem__(self, origins: Indices) -> tuple[Tensor, ...]:
        rows = torch.from_numpy(np.add.outer(origins, self.offsets).clip(0))
        return tuple(tensor[rows] for tensor in self.series)


class OneHorizon(nn.Module):
    """A trained network as a part of a composite: from `Windows` to (origins, stations)."""

    gains: Tensor

    def __init__(self, network: SequenceNetwork, index: int, gains: Any) -> None:
        super().__init__()
        self.network, self.index = network, index
        self.register_buffer("gains", torch.tensor(gains, dtype=torch.float32))

    def forward(self, inputs: Tensor, clock: Tensor) -> Tensor:
        series = InputTensors(inputs.flatten(0, 1), clock.flatten(0, 1))
        rows = torch.arange(len(series.clock), device=clock.device).view(clock.shape[:2])
        forecasts, _ = self.network(series, rows[:, -1 - self.network.runs.lead :])
        return forecasts[:, 0, self.index] * self.gains

    def forecast(self, data: StationArray, origins: Indices) -> Floats:
        """The same for ascending ``origins``, with the work that neighbours share done once."""
        return data.layout.restore(self.network.forecast(data, origins)[:, self.index])


@saved("composite.paper_auxiliary")
class PaperAuxiliary(JointComponent):
    """f6: a small CNN on the weather grid, which is trained with its node.

    It sees ``variables`` at the origin and, those that are known ahead, at the horizon too.
    """

    def __init__(
        self, variables: Sequence[str] | None = None, cell_km: float = 1.0, rule: str = "nearest4"
    ) -> None:
        self.variables = variables
        self.cell_km = cell_km
        self.rule = rule

    def _inputs(self, layout: Layout) -> tuple[Indices, Indices, Indices]:
        stations, columns = _select(layout, self.variables, ())
        known = np.isin(np.array(layout.variables)[columns], layout.known_ahead)
        return stations, columns, columns[known]

    def module(self, layout: Layout, horizon: int) -> nn.Module:
        stations, columns, ahead = self._inputs(layout)
        grid = _grid(layout, stations, self.cell_km, self.rule, type(self).__name__)
        return nn.Sequential(GridConv(grid, len(columns) + len(ahead), layout.n_targets), nn.ReLU())

    def rows(self, data: StationArray, origins: Indices, horizon: int) -> Floats:
        stations, columns, ahead = self._inputs(data.layout)
        parts = (origins, columns), (origins + horizon, ahead)
        return np.concatenate([data.inputs[np.ix_(r, stations, c)] for r, c in parts], axis=-1)


def _select(
    layout: Layout, variables: Sequence[str] | None, exclude: Sequence[str]
) -> tuple[Indices, Indices]:
    """The stations that measure any of the chosen variables, and those variables' columns."""
    columns = np.setdiff1d(layout.columns(variables), layout.columns(exclude) if exclude else [])
    if not len(columns):
        raise ValueError(f"exclude={exclude!r} leaves no variable to read.")
    return np.flatnonzero(layout.measured[:, columns].any(axis=1)), columns


def _grid(layout: Layout, stations: Indices, cell_km: float, rule: str, name: str) -> Tensor:
    """The map from ``stations`` to a grid over the stations that report the target."""
    points = coordinates_of(layout, name)
    grid = Grid.around(points[: layout.n_targets], cell_km)
    return torch.from_numpy(grid.weights(points[stations], rule))
