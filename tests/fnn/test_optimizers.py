"""Shampoo and the running mean of the weights. Adam is in test_training.py."""

import numpy as np
import pytest
import scipy.linalg
import torch
from torch import nn

from fnn.training import Adam, Schedule, Shampoo, seeded, train


def fit(module, loss, schedule, **options):
    rows = torch.arange(3, device=next(module.parameters()).device)
    with seeded(0, rows.device):
        return train(module, lambda _: loss(), lambda: [rows], schedule, **options)


@pytest.mark.parametrize("shape", [(12, 7), (5, 200), (6, 4, 3, 3), (2, 8, 5)])
def test_shampoo_steps_along_the_whitened_gradient(shape):
    """With a constant gradient G, C is a multiple of GᵀG, and Adam's step is the rate."""
    rng = np.random.default_rng(0)
    slope = rng.normal(size=shape) * np.geomspace(1, 0.05, shape[-1]) + 1
    module, seen = nn.ParameterList([torch.zeros(shape, dtype=torch.float64)]), []
    fit(
        module,
        lambda: (module[0] * torch.from_numpy(slope)).sum(),
        Schedule(400, 0.01),
        method=Shampoo,
        on_check=lambda _: seen.append(module[0].numpy().copy()),
    )
    rows = slope.reshape(len(slope), -1) if len(shape) == 4 else slope.reshape(-1, shape[-1])
    gram = rows.T @ rows
    damped = gram + 3e-4 * np.trace(gram) * np.eye(len(gram))
    wanted = rows @ np.linalg.inv(scipy.linalg.sqrtm(damped))
    wanted *= -0.01 / np.sqrt(np.mean(wanted**2))
    np.testing.assert_allclose((seen[-1] - seen[-2]).reshape(rows.shape), wanted, atol=3e-4)


@pytest.mark.parametrize("capture", [False, True])
def test_shampoo_solves_collinear_least_squares_long_before_adam(device, capture):
    rng = np.random.default_rng(0)
    x = 3 * rng.normal(size=(300, 4)) @ rng.uniform(0, 1, (4, 60)) + rng.normal(size=(300, 60)) / 3
    y = x @ rng.normal(0, 0.3, (60, 5)) + rng.normal(0, 0.1, (300, 5))
    least = np.linalg.lstsq(x, y)[1].sum() / y.size
    x, y = (torch.tensor(a, dtype=torch.float32, device=device) for a in (x, y))

    def error(method):
        layer = nn.Linear(60, 5, bias=False, device=device)
        nn.init.zeros_(layer.weight)

        def loss():
            return (layer(x) - y).square().mean()

        fit(layer, loss, Schedule(150, 0.1, anneal=True), method=method, capture=capture)
        return loss().item()

    assert error(Shampoo) < 1.1 * least < 10 * least < error(Adam)


@pytest.mark.parametrize("capture", [False, True])
def test_the_mean_is_validated_and_kept_while_training_goes_on_from_the_latest(device, capture):
    """A constant gradient moves a weight by the rate, so after t steps it is −t."""
    module = nn.ParameterList([torch.zeros(1, device=device)])
    loss, options = lambda: module[0].sum(), {"average": True, "capture": capture}
    history = fit(module, loss, Schedule(30, 1.0), validate=lambda: (loss() + 16).abs(), **options)
    steps = np.arange(1, 31)
    shares = steps * (steps + 1) * (steps + 2) * (steps + 3)
    means = -np.cumsum(shares * steps) / np.cumsum(shares)
    np.testing.assert_allclose(history.validation[1:, 0], abs(means + 16), atol=1e-3)
    assert loss().item() == pytest.approx(means[abs(means + 16).argmin()], abs=1e-3)


def test_shampoo_leaves_an_unused_layer_alone_and_names_a_loss_that_is_not_finite():
    used, unused = layers = nn.ModuleList([nn.Linear(40, 2), nn.Linear(40, 2)])
    before = unused.weight.detach().clone()
    fit(layers, lambda: used(torch.ones(40)).square().sum(), Schedule(300), method=Shampoo)
    assert torch.equal(unused.weight, before)
    options = {"method": Shampoo, "name": "rain"}
    with pytest.raises(FloatingPointError, match="loss of rain"):
        fit(used, lambda: used(torch.ones(40)).sum() / 0, Schedule(9, check_every=9), **options)
    with pytest.raises(ValueError, match="one network at a time"):
        fit(used, used.bias.square, Schedule(1), method=Shampoo, members=2)
