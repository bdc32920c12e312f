"""The paper's networks against plain versions that build every grid of every window."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from composite.nn import GridConv, GridDense, GridLSTM, WindowLSTM, cnn
from composite.nn.cnn import EPSILON, GridNorm


def random_grid(rows=9, columns=6, stations=4):
    return torch.randn(rows, columns, stations, dtype=torch.float64).softmax(-1)


def normed_grids(norm, x):
    grids = torch.einsum("gs,nsc->ncg", norm.cells, x).unflatten(2, (norm.rows, norm.columns))
    return F.batch_norm(grids, norm.mean, norm.variance, norm.weight, norm.bias, eps=EPSILON)


def plain_cnn(cnn, x):
    maps = F.max_pool2d(cnn.first(normed_grids(cnn.norm, x)).relu(), 2)
    return F.max_pool2d(cnn.second(maps).relu(), 2).movedim(1, -1).flatten(1)


def plain_lstm(network, x):
    for inputs, recurrent in zip(network.inputs, network.recurrent, strict=True):
        lstm = nn.LSTM(inputs.in_features, recurrent.shape[1], batch_first=True)
        weights = inputs.weight, recurrent, inputs.bias, torch.zeros_like(inputs.bias)
        names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
        x, _ = torch.func.functional_call(lstm, dict(zip(names, weights, strict=True)), x)
    shares = network.attention(x).softmax(1) * x.shape[1]
    return network.head((x * shares * network.recency[:, None]).flatten(1))


def plain_grid_lstm(network, x):
    windows = x.unfold(1, network.lstm.window, 1).movedim(-1, 2)
    features = plain_cnn(network.cnn, windows.flatten(0, 2)).view(-1, windows.shape[2], 32)
    return plain_lstm(network.lstm, features).unflatten(0, windows.shape[:2])


def plain_dense(network, x):
    hidden = network.first(normed_grids(network.norm, x.flatten(0, 1)).flatten(1))
    for layer in network.rest:
        hidden = layer(hidden.relu())
    return hidden.unflatten(0, x.shape[:2])


def plain_conv(network, x):
    return network.output(plain_cnn(network.cnn, x.flatten(0, 1))).unflatten(0, x.shape[:2])


NETWORKS = {
    "f1": (lambda grid: GridLSTM(grid, 3, 2, window=4), plain_grid_lstm),
    "f1 deeper": (lambda grid: GridLSTM(grid, 3, 2, window=4, layers=2), plain_grid_lstm),
    "f3": (lambda grid: GridDense(grid, 3, 2), plain_dense),
    "f3 deeper": (lambda grid: GridDense(grid, 3, 2, hidden=(100,) * 3), plain_dense),
    "f6 wider": (lambda grid: GridConv(grid, 3, 2, width=2), plain_conv),
}


@pytest.mark.parametrize("regions", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_and_gradients_match_the_plain_network(device, name, regions, monkeypatch):
    monkeypatch.setattr(cnn, "PIECE", 9000)
    torch.manual_seed(0)
    build, plain = NETWORKS[name]
    grid = random_grid()
    if regions:
        grid = grid[0, torch.randint(6, (9, 6))]
    network = build(grid).double().eval()
    x = torch.randn(2, 7, 4, 3, dtype=torch.float64) * 3 + 1
    for norm in (module for module in network.modules() if isinstance(module, GridNorm)):
        norm.calibrate(x.flatten(0, 1))
        nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    expected = plain(network, x)
    direction = torch.randn_like(expected)
    gradients = torch.autograd.grad(expected, list(network.parameters()), direction)
    ours = network.to(device)(x.to(device))
    torch.testing.assert_close(ours, expected, check_device=False)
    found = torch.autograd.grad(ours, list(network.parameters()), direction.to(device))
    torch.testing.assert_close(found, gradients, check_device=False)


def test_thinned_windows_are_some_of_all():
    network, x = WindowLSTM(3, 2, window=4, layers=2).eval(), torch.randn(2, 11, 3)
    torch.testing.assert_close(network(x, every=3), network(x)[:, ::3])


def test_a_thinned_cnn_learns_from_its_hours_alone_and_the_rest_from_all():
    network = GridLSTM(random_grid(), 3, 2, window=4).double().eval()
    x = torch.randn(2, 7, 4, 3, dtype=torch.float64)
    features = plain_cnn(network.cnn, x.flatten(0, 1))
    features = torch.where(torch.arange(14)[:, None] % 3 == 0, features, features.detach())
    outputs = network(x, learn_every=3), network.lstm(features.unflatten(0, (2, 7)))
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(y.square().sum(), list(network.parameters())) for y in outputs)
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(network(x[:1, :4], learn_every=9), outputs[0][:1, :1])


def test_states_are_divided_by_their_age():
    recency = WindowLSTM(3, 2, window=4).recency
    torch.testing.assert_close(recency[-1] / recency, torch.tensor([4.0, 3, 2, 1]))


def test_a_new_lstm_starts_near_zero():
    """A forecast that started far below the mean would get no gradient through its ReLU."""
    torch.manual_seed(0)
    outputs = WindowLSTM(9, 200).eval()(torch.randn(50, 24, 9))
    assert outputs.mean(0).abs().max() < 0.3


def test_calibration_gives_the_statistics_of_the_grids():
    norm, x = GridNorm(random_grid(), 3).double(), torch.randn(50, 4, 3).double() * 5 + 100
    norm.calibrate(x)
    grids = torch.einsum("gs,nsc->ngc", norm.cells, x)
    torch.testing.assert_close(norm.mean, grids.mean((0, 1)))
    torch.testing.assert_close(norm.variance, grids.var((0, 1), correction=0))


@pytest.mark.parametrize(("channels", "stations", "count"), [(9, 18, 1_038_054), (5, 31, 582_038)])
def test_f3_and_f4_have_the_published_weight_counts(channels, stations, count):
    network = GridDense(random_grid(30, 38, stations), channels, outputs=18)
    counted = [*network.parameters(), network.norm.mean, network.norm.variance]
    assert sum(tensor.numel() for tensor in counted) == count


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (5, 3)])
def test_any_grid_size_works_and_stays_on_the_modules_device(name, size):
    network = NETWORKS[name][0](random_grid(*size)).to("meta")
    output = network(torch.empty(2, 4, 4, 3, device="meta"))
    output.sum().backward()
    assert output.shape[::2] == (2, 2)
    assert all(weight.grad.is_meta for weight in network.parameters())


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="at least 24 hours"):
        WindowLSTM(3, 2)(torch.ones(1, 23, 3))
    with pytest.raises(ValueError, match=r"\(stations, channels\), \(4, 3\)"):
        GridDense(random_grid(), 3, 2)(torch.ones(5, 3, 4))
    with pytest.raises(ValueError, match="rows, columns, stations"):
        GridConv(torch.ones(4, 4), 3, 2)
