"""This library's side of the cases on grids, and the city that every side gets."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.speed.plain import waiter
from benchmarks.speed.race import (
    CHANNELS,
    CHECK_EVERY,
    CLIP,
    VALIDATE_EVERY,
    WINDOW,
    City,
    Curve,
    Finished,
    Race,
    Timing,
    repeat,
)
from composite.datasets import make_city
from composite.forecast.components.paper import LEARN_EVERY
from composite.forecast.components.sequence import RunShape
from composite.forecast.features.grid import Grid
from composite.forecast.reading import Reader
from composite.nn import ConvLSTM, GridLSTM
from fnn.training import Schedule, Shampoo, seeded, shuffled_batches, to_tensor, train

STATIONS, HORIZON = 18, 6
VALIDATION_DAYS = 60


def city(rows: int, columns: int, among: int, days: int) -> City:
    """The 18 central stations ``among`` those of a simulated city, spread over a grid.

    Noisy copies of the target stand for the other pollutants.
    """
    readings, stations = make_city(among, days, random_state=1)
    places = stations[["lon", "lat"]].to_numpy()
    stations = stations.iloc[np.abs(places - places.mean(axis=0)).max(axis=1).argsort()[:STATIONS]]
    readings = readings[readings["station"].isin(stations["station"])]
    data = Reader.learn(readings, "PM2.5", stations=stations)[1]
    rng, level = np.random.default_rng(0), data.inputs[..., :1]
    others = level + rng.normal(size=(*level.shape[:2], CHANNELS - data.inputs.shape[2]))
    inputs = np.concatenate([data.inputs, others / np.sqrt(2)], axis=-1).astype(np.float32)
    points = data.layout.coordinates
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0) * [columns - 0.1, rows - 0.1]
    grid, end = Grid(0, 0, 1, rows, columns), len(inputs) - HORIZON
    split = end - VALIDATION_DAYS * 24
    return City(
        inputs,
        np.roll(level[..., 0], -HORIZON, axis=0),
        grid.weights(points, "nearest4"),
        grid.locate(points),
        train=np.arange(WINDOW, split - 3 * WINDOW),
        validation=np.arange(split, end, VALIDATE_EVERY),
    )


class CarriedConvLSTM(nn.Module):
    """A ConvLSTM of 16 channels, read out linearly at each station's cell after every hour."""

    def __init__(self, city: City, lead: int) -> None:
        super().__init__()
        self.register_buffer("weights", to_tensor(city.weights))
        self.register_buffer("homes", torch.as_tensor(city.homes))
        self.convlstm, self.output, self.lead = ConvLSTM(CHANNELS, 16), nn.Linear(16, 1), lead
        nn.init.xavier_uniform_(self.output.weight)

    def forward(self, x: Tensor, every: int) -> Tensor:
        states, _ = self.convlstm(torch.einsum("yxs,btsc->btcyx", self.weights, x))
        states = states.permute(1, 0, 3, 4, 2).flatten(2, 3).index_select(2, self.homes)
        lead = self.lead if self.training else WINDOW - 1
        return self.output(states[lead::every])[..., 0].transpose(0, 1)


def race(task: Race) -> Timing:
    """On CUDA, each seed's time includes the recording of its graphs."""
    _train(replace(task, most_steps=CHECK_EVERY), 0)
    return task.timing(partial(_train, task))


def _train(task: Race, seed: int) -> Curve:
    city, batching, device = task.city, task.batching, task.device
    runs = RunShape(batching.lead, batching.length, every=batching.every)
    inputs, targets = to_tensor(city.inputs, device), to_tensor(city.targets, device)
    starts = torch.as_tensor(city.train[: -runs.length], device=device)

    def loss(firsts: Tensor) -> Tensor:
        rows = runs.rows(firsts, len(inputs))
        forecasts = network(inputs[rows], runs.every, *thinned)
        return (forecasts - targets[rows[:, runs.lead :: runs.every]]).square().mean()

    def forecast(rows: np.ndarray) -> np.ndarray:
        return network(inputs[rows], VALIDATE_EVERY).numpy(force=True)

    with seeded(seed, torch.device(device)), suppress(Finished):
        if task.model == "f1":
            network = GridLSTM(to_tensor(city.weights), CHANNELS, STATIONS).to(device)
            network.cnn.norm.calibrate(inputs[starts])
        else:
            network = CarriedConvLSTM(city, runs.lead).to(device)
        thinned = [LEARN_EVERY] * (task.model == "f1")
        curve = task.curve(forecast, waiter(device))
        train(
            network,
            loss,
            shuffled_batches(starts[len(starts) % batching.runs :], batching.runs, CHECK_EVERY),
            Schedule(task.most_steps // CHECK_EVERY, batching.rate, clip=CLIP),
            method=Shampoo,
            average=True,
            capture=True,
            on_check=lambda epoch: curve.check() if epoch else None,
        )
    return curve


def layer(batch: int, repeats: int, device: str) -> Timing:
    """One forward and backward pass over 24 hours."""
    network, wait = ConvLSTM(CHANNELS, 16).to(device), waiter(device)
    x = torch.randn(batch, WINDOW, CHANNELS, 30, 38, device=device)
    direction = torch.randn_like(network(x)[0])
    return repeat(lambda: (network(x)[0].backward(direction), wait()), repeats), ""
