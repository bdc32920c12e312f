"""The same networks as a competent PyTorch user would write and train them."""

import platform
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from benchmarks.speed.race import (
    CHANNELS,
    CLIP,
    MEMORY,
    VALIDATE_EVERY,
    WINDOW,
    Curve,
    Days,
    Race,
    Timing,
    repeat,
)


def waiter(device: str) -> Callable[[], object]:
    """A function that returns once the device has done its work."""
    return torch.get_device_module(torch.device(device)).synchronize


def hardware(device: str) -> str | None:
    """The device's name, or None if it is absent."""
    if device == "cpu":
        return f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}"
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def glorot(module: nn.Module) -> None:
    """Keras's initial weights."""
    for name, weight in module.named_parameters(recurse=False):
        if "weight_hh" in name:
            nn.init.orthogonal_(weight)
        elif weight.ndim > 1:
            nn.init.xavier_uniform_(weight)
        elif "bias" in name:
            nn.init.zeros_(weight)
            if "bias_ih" in name:
                nn.init.ones_(weight[len(weight) // 4 : len(weight) // 2])


class F1(nn.Module):
    """It has no batch norm, which only costs time on inputs that are standardised.

    If ``adapted``, it divides each state by its age and starts from other biases, as
    ``composite.nn.WindowLSTM`` does.
    """

    def __init__(self, adapted: bool) -> None:
        super().__init__()
        scales = torch.arange(WINDOW, 0.0, -1)[:, None] ** -float(adapted)
        self.register_buffer("scales", WINDOW * scales / scales.square().mean().sqrt())
        self.cnn = nn.Sequential(
            *(nn.Conv2d(CHANNELS, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(32, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            nn.Flatten(),
        )
        self.lstm, self.attention = nn.LSTM(1008, 150, batch_first=True), nn.Linear(150, 1)
        self.head = nn.Sequential(
            *(nn.Flatten(), nn.Linear(WINDOW * 150, 64), nn.ReLU(), nn.Dropout(0.2)),
            *(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 18)),
        )
        self.apply(glorot)
        if adapted:
            _, first, _, _, second, _, last = self.head
            with torch.no_grad():
                self.lstm.bias_ih_l0[150:300] = -1
                active = second.bias.fill_(1) + second.weight @ first.bias.fill_(0.5)
                last.bias.sub_(last.weight @ active.relu())

    def forward(self, x: Tensor, every: int) -> Tensor:
        windows = self.cnn(x.flatten(0, 1)).unflatten(0, x.shape[:2]).unfold(1, WINDOW, every).mT
        states, _ = self.lstm(windows.flatten(0, 1))
        outputs = self.head(states * self.attention(states).softmax(1) * self.scales)
        return outputs.unflatten(0, windows.shape[:2])


class ConvLSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Conv2d(CHANNELS + 16, 4 * 16, 3, padding=1)

    def forward(self, x: Tensor) -> list[Tensor]:
        h = c = x.new_zeros(len(x), *x.shape[3:], 16).movedim(-1, 1)
        states = []
        for frame in x.unbind(1):
            i, f, g, o = self.gates(torch.cat([frame, h], 1)).chunk(4, 1)
            c = (f + 1).sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            states.append(h)
        return states


class StationConvLSTM(nn.Module):
    def __init__(self, homes: np.ndarray, lead: int) -> None:
        super().__init__()
        self.register_buffer("homes", torch.as_tensor(homes))
        self.convlstm, self.output, self.lead = ConvLSTM(), nn.Linear(16, 1), lead
        self.apply(glorot)

    def forward(self, x: Tensor, every: int) -> Tensor:
        lead = self.lead if self.training else WINDOW - 1
        states = torch.stack(self.convlstm(x)[lead::every], 1)
        return self.output(states.flatten(3)[..., self.homes].mT)[..., 0]


def _averaged(mean: Tensor, latest: Tensor, steps: Tensor) -> Tensor:
    """A running mean whose memory grows with the steps, so that the start is soon forgotten."""
    return mean.lerp_(latest, (5 / (steps + 5)).clamp(min=1 - MEMORY))


def race(task: Race) -> Timing:
    """The grids are made beforehand, and stay on the device."""
    runs, device = task.batching, task.device
    grids = torch.as_tensor(task.city.grids(), device=device)

    def curve_of(seed: int) -> Curve:
        torch.manual_seed(seed)
        network = (
            F1(runs.length > 1)
            if task.model == "f1"
            else StationConvLSTM(task.city.homes, runs.lead)
        )
        network.to(device, memory_format=torch.channels_last)
        adam = torch.optim.Adam(network.parameters(), runs.rate, fused=True)
        mean = AveragedModel(network, avg_fn=_averaged)

        def step(rows: np.ndarray, targets: np.ndarray) -> None:
            forecasts = network.train()(grids[rows].movedim(-1, 2), runs.every)
            adam.zero_grad()
            nn.functional.mse_loss(forecasts, torch.as_tensor(targets, device=device)).backward()
            nn.utils.clip_grad_norm_(network.parameters(), CLIP)
            adam.step()
            mean.update_parameters(network)

        @torch.no_grad()
        def forecast(rows: np.ndarray) -> np.ndarray:
            return mean.eval()(grids[rows].movedim(-1, 2), VALIDATE_EVERY).numpy(force=True)

        return task.train(step, forecast, seed, waiter(device))

    return task.timing(curve_of)


def layer(batch: int, repeats: int, device: str) -> Timing:
    """One forward and backward pass over 24 hours."""
    network, wait = ConvLSTM().to(device, memory_format=torch.channels_last), waiter(device)
    x = torch.randn(batch, WINDOW, 30, 38, CHANNELS, device=device).movedim(-1, 2)
    direction = [torch.randn_like(state) for state in network(x)]
    return repeat(lambda: (torch.autograd.backward(network(x), direction), wait()), repeats), ""


def _dense(x: np.ndarray, y: np.ndarray, new: np.ndarray, epochs: int, device: str) -> np.ndarray:
    x, y, new = (torch.as_tensor(array, device=device) for array in (x, y, new))
    hidden = nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    network = nn.Sequential(*hidden, nn.Linear(64, 1), nn.Flatten(0)).to(device)
    adam = torch.optim.Adam(network.parameters(), fused=True)
    for _ in range(epochs):
        order = torch.randperm(len(x), device=device)
        for inputs, target in zip(x[order].split(32), y[order].split(32), strict=True):
            adam.zero_grad()
            nn.functional.mse_loss(network(inputs), target).backward()
            adam.step()
    return network(new).numpy(force=True)


def fnn_cv(days: Days, epochs: int, device: str) -> Timing:
    """Fold after fold, on integrals that are given."""
    torch.manual_seed(0)
    return days.cross_validate(lambda *arrays: _dense(*arrays, epochs, device))
