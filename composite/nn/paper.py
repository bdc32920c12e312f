"""The six networks of Yang and Chen's PM2.5 system, and their variants.

Each takes station values, (..., stations, channels), and a fixed map from stations to grid cells,
(rows, columns, stations), whose weights sum to one in every cell. No grid is ever stored.
Outputs are linear: the paper's ReLU or scaled logistic needs the target's units, so the caller
applies it.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from composite.nn.cnn import GridCNN, GridNorm, glorot
from composite.nn.convlstm import recur
from fnn.core.checks import check_integer
from fnn.core.saved import saved

FORGET_BIAS = -1.0  # the dense layer reads every hour, and learns sooner from states that differ
FIRST_BIAS, SECOND_BIAS = 0.5, 1.0  # the dense layers' ReLUs start active, and few of them die


@saved("composite.nn.window_lstm")
class WindowLSTM(nn.Module):
    """An LSTM over each window, attention, flatten, dense, dropout 0.2, dense, and the output.

    From runs of hours, (runs, hours, in_features), to one output for each window within them,
    (runs, hours - window + 1, outputs). Every window starts from a zero state, but each hour's
    input gates are computed once, however many windows hold it. On one-hot hours, weekdays and
    months this is f5; on flattened station values it is the gridless variant of f1 and f2.

    A state reaches the dense layer divided by its age in hours, which counts from 1. The layer's
    weights can undo that, so the model is the same, but it learns from the latest hours first.

    Parameters
    ----------
    hidden, dense
        Widths of the LSTM and of the two dense layers. The wider variant doubles them.
    layers
        Stacked LSTMs. The deeper variant has two.

    Examples
    --------
    >>> WindowLSTM(43, outputs=18, window=24)(torch.ones(2, 30, 43)).shape
    torch.Size([2, 7, 18])
    """

    recency: Tensor
    window: int
    inputs: nn.ModuleList
    recurrent: nn.Parameter
    attention: nn.Linear
    head: nn.Sequential

    def __init__(
        self,
        in_features: int,
        outputs: int,
        window: int = 24,
        hidden: int = 150,
        dense: int = 64,
        layers: int = 1,
    ) -> None:
        super().__init__()
        self.window = check_integer("window", window)
        widths = [in_features] + [hidden] * (check_integer("layers", layers) - 1)
        self.inputs = nn.ModuleList(nn.Linear(width, 4 * hidden) for width in widths)
        self.recurrent = nn.Parameter(torch.empty(layers, 4 * hidden, hidden))
        self.attention = nn.Linear(hidden, 1)
        first, second = nn.Linear(window * hidden, dense), nn.Linear(dense, dense)
        last = nn.Linear(dense, outputs)
        self.head = nn.Sequential(first, nn.ReLU(), nn.Dropout(0.2), second, nn.ReLU(), last)
        recency = 1 / torch.arange(window, 0, -1)
        self.register_buffer("recency", recency / recency.square().mean().sqrt())
        self.apply(glorot)
        for weight, inputs in zip(self.recurrent.detach(), self.inputs, strict=True):
            nn.init.orthogonal_(weight)
            nn.init.constant_(inputs.get_parameter("bias")[hidden : 2 * hidden], FORGET_BIAS)
        with torch.no_grad():
            active = second.bias.fill_(SECOND_BIAS) + second.weight @ first.bias.fill_(FIRST_BIAS)
            last.bias.sub_(last.weight @ active.relu())  # so that outputs start near zero

    def forward(self, x: Tensor, every: int = 1) -> Tensor:
        """``every`` thins the windows out: neighbours teach much the same at the same cost."""
        return self.driven(self.inputs[0](x), every)

    def driven(self, drive: Tensor, every: int) -> Tensor:
        """The outputs, given what each hour adds to the first layer's gates."""
        if drive.ndim != 3 or drive.shape[1] < self.window:
            raise ValueError(
                f"x must hold runs of at least {self.window} hours, (runs, hours, ...); "
                f"got {tuple(drive.shape[:-1])} before the features."
            )
        x = drive.unfold(1, self.window, every).movedim(-1, 0).contiguous()  # hour, run, window
        for depth, (inputs, recurrent) in enumerate(zip(self.inputs, self.recurrent, strict=True)):
            drive = inputs(x) if depth else x
            zero = drive.new_zeros(*drive.shape[1:-1], recurrent.shape[1])
            x, _ = recur(drive, zero, zero, recurrent)
        # Attention shares out a weight of one an hour, so even attention changes nothing.
        x = x * (self.attention(x).softmax(dim=0) * self.window * self.recency.view(-1, 1, 1, 1))
        return self.head(x.movedim(0, 2).flatten(2))


@saved("composite.nn.grid_lstm")
class GridLSTM(nn.Module):
    """f1 and f2: a ``GridCNN`` on each hour, then a ``WindowLSTM``.

    From (runs, hours, stations, channels) to (runs, hours - window + 1, outputs). The paper calls
    this a ConvLSTM, though its gates are dense. Each hour's CNN runs once for all its windows.
    ``width=2`` is the wider variant, and ``layers=2`` the deeper.

    Examples
    --------
    >>> f1 = GridLSTM(torch.full((8, 8, 4), 0.25), channels=9, outputs=4, window=24)
    >>> f1(torch.ones(2, 30, 4, 9)).shape
    torch.Size([2, 7, 4])
    """

    cnn: GridCNN
    lstm: WindowLSTM

    def __init__(
        self,
        grid: Tensor,
        channels: int,
        outputs: int,
        window: int = 24,
        width: int = 1,
        layers: int = 1,
    ) -> None:
        super().__init__()
        self.cnn = GridCNN(grid, channels, (32 * check_integer("width", width), 16 * width))
        self.lstm = WindowLSTM(
            self.cnn.out_features, outputs, window, 150 * width, 64 * width, layers
        )

    def forward(self, x: Tensor, every: int = 1, learn_every: int = 1) -> Tensor:
        """``every`` thins the windows out. The CNN learns from one hour in ``learn_every``.

        Neighbouring hours give it much the same gradient, at three times the cost of their output.
        """
        if learn_every == 1:
            return self.lstm(self.cnn(x), every)
        hours = x.flatten(0, 1)
        order = (torch.arange(len(hours), device=x.device) % learn_every).argsort(stable=True)
        with torch.no_grad():
            rest = self.cnn(hours[order[-(-len(hours) // learn_every) :]])
        parts = map(self.lstm.inputs[0], (self.cnn(hours[::learn_every]), rest))
        drive = torch.cat([*parts]).index_select(0, order.argsort())
        return self.lstm.driven(drive.unflatten(0, x.shape[:2]), every)


@saved("composite.nn.grid_dense")
class GridDense(nn.Module):
    """f3 and f4: batch norm, flatten, dense layers with ReLU, and the output.

    From (..., stations, channels) to (..., outputs). The first layer has a weight for each cell,
    as in the paper, but is multiplied into the map before it meets the data. The wider variant
    has ``hidden=(200, 200)``, and the deeper ``(100, 100, 100)``.

    Examples
    --------
    The paper's 1,038,054 weights, which count the 18 statistics of the batch norm:

    >>> f3 = GridDense(torch.full((30, 38, 18), 1 / 18), channels=9, outputs=18)
    >>> sum(weight.numel() for weight in f3.parameters()) + 18
    1038054
    """

    norm: GridNorm
    first: nn.Linear
    rest: nn.ModuleList

    def __init__(
        self, grid: Tensor, channels: int, outputs: int, hidden: tuple[int, ...] = (100, 100)
    ) -> None:
        super().__init__()
        self.norm = GridNorm(grid, channels)
        widths = [channels * len(self.norm.cells), *hidden, outputs]
        self.first = nn.Linear(widths[0], widths[1])
        self.rest = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(widths[1:]))
        self.apply(glorot)

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        folded = self.first.weight.view(-1, len(norm.cells)) @ norm.cells
        x = (norm(x) * norm.weight + norm.bias).transpose(-1, -2).flatten(-2)
        x = F.linear(x, folded.view(self.first.out_features, -1), self.first.bias)
        for layer in self.rest:
            x = layer(x.relu())
        return x


@saved("composite.nn.grid_conv")
class GridConv(nn.Module):
    """f6: a ``GridCNN`` of 16 and 16 filters, and the output.

    From (..., stations, channels) to (..., outputs). ``width=2`` is the wider variant.

    Examples
    --------
    >>> GridConv(torch.full((8, 8, 4), 0.25), channels=5, outputs=4)(torch.ones(3, 4, 5)).shape
    torch.Size([3, 4])
    """

    cnn: GridCNN
    output: nn.Linear

    def __init__(self, grid: Tensor, channels: int, outputs: int, width: int = 1) -> None:
        super().__init__()
        self.cnn = GridCNN(grid, channels, (16 * check_integer("width", width), 16 * width))
        self.output = nn.Linear(self.cnn.out_features, outputs)
        glorot(self.output)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.cnn(x))
