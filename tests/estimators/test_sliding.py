"""Sliding neurons: the layer against its definition, and the member on patterns that move."""

import numpy as np
import pandas as pd
import pytest
import torch

import fnn
from fnn import FNNClassifier, FNNRegressor
from fnn.datasets import make_motifs
from fnn.ensemble import problem
from fnn.ensemble.members import sliding
from fnn.nn import SlidingNeurons

SLIDING = {"members": "sliding", "cv": 3, "random_state": 0}


def wavelets(n_rows, grid, seed=0, noise=0.2):
    """Curves with one wavelet at a random place, its heights, and its places."""
    rng = np.random.default_rng(seed)
    heights, places = rng.uniform(0.5, 3, n_rows), rng.uniform(0.1, 0.9, n_rows)
    u = (grid - places[:, None]) / 0.03
    curves = heights[:, None] * np.exp(-(u**2) / 2) * np.sin(2 * u)
    return curves + rng.normal(0, noise, u.shape), heights, places


@pytest.fixture(scope="module")
def motifs():
    X, y, centers = make_motifs(170, return_centers=True)
    model = FNNClassifier("signal", random_state=0).fit(X[:120], y[:120])
    return model, X[120:], y[120:], centers[120:]


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("width", [5, 15, 30, 90])
def test_the_layer_computes_its_definition(width, periodic, normalize, device):
    torch.manual_seed(0)
    options = {"n_basis": 5, "parts": 2, "normalize": normalize, "periodic": periodic}
    layer = SlidingNeurons(2, 3, width, dtype=torch.float64, **options)
    layer.bias.data.normal_()
    x = np.random.default_rng(0).normal(size=(2, 41))
    weight, bias = layer.weight.detach().numpy(), layer.bias.detach().numpy()
    responses = []
    for center in layer.centers(41).numpy():
        at = round(center - (layer.width - 1) / 2) + np.arange(layer.width)
        inside = periodic | ((at >= 0) & (at < 41))
        steps = np.where(inside, x[:, at % 41], x.mean(1)[:, None]).reshape(2, 5, -1).mean(2)
        if normalize:
            steps -= steps.mean(1, keepdims=True)
            steps /= np.sqrt(np.square(steps).sum(1, keepdims=True) + 1e-4)
        responses.append((weight * steps).sum((1, 2)) + bias)
    firing = np.clip(responses, 0, 1)
    expected = [*firing.reshape(2, -1, 3).mean(1), firing.mean(0), np.max(responses, 0)]
    found = layer.to(device)(torch.tensor(x[None], device=device))
    np.testing.assert_allclose(found[0].detach().cpu(), expected, atol=1e-10)


def test_the_layer_has_true_gradients_and_shares_out_its_outputs():
    torch.manual_seed(0)
    layer = SlidingNeurons(2, 4, 12, n_basis=3, normalize=True, dtype=torch.float64)
    x = torch.randn(2, 2, 20, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(layer, x)
    assert torch.autograd.grad(layer(x).sum(), layer.weight)[0].abs().min() > 0
    weight, baseline = torch.randn(2, 6, 4, dtype=torch.float64)
    whole = ((layer(x) - baseline) * weight).sum((1, 2))
    torch.testing.assert_close(layer.attribute(x, weight, baseline).sum((1, 2)), whole)
    with pytest.raises(ValueError, match=r"must be \(n, 2, points\); got \(2, 20\)"):
        layer(x[0])


def test_the_default_finds_a_pattern_that_moves(motifs):
    model, X, y, _ = motifs
    assert model.score(X, y) > 0.93
    assert model.members_.groupby("member").share.sum().idxmax() == "sliding"


def test_the_contribution_peaks_on_the_motif_and_adds_up(motifs):
    model, X, y, centers = motifs
    hits, rises = [], []
    for row in range(20):
        label = y.iloc[row]
        parts = model.contribution(X[row : row + 1], output=label).contribution
        hits.append(abs(parts.abs().idxmax() - centers[row]) <= 10)
        chance = model.predict_proba(X[row : row + 1])[0, list(model.classes_).index(label)]
        rises.append(parts.sum() - (chance - 1 / 3))
    assert np.mean(hits) >= 0.8
    assert np.abs(rises).max() < 0.1


def test_the_shapes_are_the_planted_ones(motifs):
    model, *_ = motifs
    (shape,) = model.shapes(1, output="ripple")
    X, y, centers = make_motifs(60, return_centers=True, random_state=1)
    (ripple,) = [s for s in model.shapes(6, X=X) if s.output == "ripple"][:1]
    apart = np.abs(ripple.stretches.index.to_numpy()[:, None] - centers[y == "ripple"]).min(1)
    assert (shape.curve, shape.output, ripple.raises) == ("signal", "ripple", True)
    assert np.median(apart) < 4
    u = np.arange(-8, 9) / 4
    planted = np.exp(-(u**2) / 2) * np.sin(3.5 * u)
    fit = np.convolve(ripple.stretches.mean().dropna(), planted[::-1]).max() / (planted @ planted)
    assert 1.3 < fit < 2.5  # its true height is 2
    assert fnn.plot.shapes(model, 2)[0, 0].get_ylabel() == "signal"


def test_the_coefficient_says_when_it_is_not_the_whole_story(motifs):
    assert (
        "part of the story" in fnn.plot.coefficients(motifs[0], output="peak").texts[0].get_text()
    )
    X, y = make_motifs(30)
    linear = FNNClassifier("signal", members="linear").fit(X, y)
    assert not fnn.plot.coefficients(linear, output="peak").texts
    with pytest.raises(ValueError, match="No sliding neurons take part"):
        linear.shapes()


@pytest.mark.parametrize("case", ["gaps", "uneven", "unequal", "several", "units"])
def test_awkward_curves(case):
    rng, grid = np.random.default_rng(1), np.linspace(0, 1, 120)
    if case == "uneven":
        grid = np.cumsum(rng.uniform(0.3, 1.7, 120) * np.linspace(0.6, 1.4, 120)) / 120
    curves, y, places = wavelets(200, grid)
    if case == "gaps":
        curves[rng.random(curves.shape) < 0.1] = np.nan
    if case == "unequal":
        curves[grid > rng.uniform(places + 0.1, 1.1)[:, None]] = np.nan
    if case == "units":
        curves = 1e7 + 1e3 * curves
    X = pd.DataFrame(curves, columns=[f"x_{position:.5f}" for position in grid])
    if case == "several":  # a scalar, and another curve on its own grid
        X = X.join(pd.DataFrame(rng.normal(size=(200, 30))).add_prefix("w_"))
        X["z"] = rng.normal(size=200)
        y = y + 0.5 * X.z
    model = FNNRegressor(["w", "x"] if case == "several" else ["x"], **SLIDING)
    assert model.fit(X[:140], y[:140]).score(X[140:], y[140:]) > 0.8
    row = 140 + np.argmax(wavelets(200, grid)[1][140:])
    peak = model.contribution(X[row : row + 1], "x").contribution.idxmax()
    assert peak == pytest.approx(places[row], abs=0.07)


@pytest.mark.parametrize("loss", ["huber", "absolute", "poisson"])
def test_every_loss(loss, device):
    X, heights, _ = wavelets(260, np.linspace(0, 1, 100))
    rng, truth = np.random.default_rng(2), heights
    y = heights + 30 * (rng.random(260) < 0.05)
    if loss == "poisson":
        truth = np.exp(1 + heights)
        y = rng.poisson(truth)
    model = FNNRegressor(loss=loss, device=device, **SLIDING).fit(X[:200], y[:200])
    assert model.score(X[200:], truth[200:]) > 0.75


def test_a_periodic_pattern_is_found_across_the_seam():
    X, y, places = wavelets(120, np.linspace(0, 1, 96, endpoint=False))
    model = FNNRegressor(fnn.Curve(periodic=True), **SLIDING).fit(X, y)
    across = np.stack([np.roll(x, -round(96 * at)) for x, at in zip(X, places, strict=True)])
    assert model.score(across, y) > 0.8


def test_detail_in_a_long_curve_reaches_the_neurons():
    rng, y = np.random.default_rng(0), np.arange(50) % 2
    X = rng.normal(size=(50, 1100)).cumsum(1) / 30
    for row, start in zip(np.flatnonzero(y), rng.integers(1000, size=25), strict=True):
        X[row, start : start + 100] += 0.1 * (-1) ** np.arange(100)
    assert FNNClassifier(**SLIDING).fit(X[:30], y[:30]).score(X[30:], y[30:]) > 0.9


def test_many_rows_are_learnt_from_a_sample(monkeypatch):
    monkeypatch.setattr(problem, "MOST_SAMPLED", 150)
    X, y, _ = wavelets(400, np.linspace(0, 1, 60))
    model = FNNRegressor(**SLIDING).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.8
    assert model.members_.held_out_loss[0] == pytest.approx(0.1, abs=0.08)


def test_a_first_fold_of_many_rows_drops_only_a_useless_network(monkeypatch):
    X, heights, _ = wavelets(250, np.linspace(0, 1, 60))
    linear = X[:, 20] + np.random.default_rng(1).normal(0, 0.02, 250)

    def fit(y, **options):
        return FNNRegressor(epochs=1, random_state=0, **options).fit(X, y)

    untried = fit(linear + heights)
    monkeypatch.setattr(sliding, "TRIAL_ROWS", 40)
    np.testing.assert_array_equal(fit(linear + heights).predict(X), untried.predict(X))
    assert untried.members_.query("member == 'sliding'").share.item() > 0.1
    assert "sliding" not in set(fit(linear).members_.member)
    assert "sliding" in set(fit(linear, members=["linear", "sliding"]).members_.member)


def test_a_stated_basis_is_obeyed():
    X, y, _ = wavelets(40, np.linspace(0, 1, 30))
    assert "sliding" not in set(FNNRegressor(n_basis=5, epochs=1).fit(X, y).members_.member)
    with pytest.raises(ValueError, match="'sliding' needs a curve of at least 12 points"):
        FNNRegressor(**SLIDING).fit(X[:, :8], y)


def test_shapes_lie_in_the_curve_that_matters():
    X, y = fnn.datasets.make_motifs(120)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=X.shape)).add_prefix("noise_")
    model = FNNClassifier(["noise", "signal"], members="sliding", random_state=0)
    shapes = model.fit(noise.join(X), y).shapes(2)
    assert [shape.curve for shape in shapes] == ["signal", "signal"]
    assert 0 < sum(shape.share for shape in shapes) <= 1
