"""Ready components against known truths and plain references."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, signal
from scipy.interpolate import BSpline
from sklearn import linear_model
from sklearn.tree import DecisionTreeRegressor

from composite.forecast import (
    Autoregression,
    Climatology,
    FunctionalNetwork,
    NeuralAutoregression,
    Persistence,
    Ridge,
    StationArray,
    Task,
    Trees,
)
from composite.forecast.components import tabular
from composite.forecast.components.trees import Forest
from composite.forecast.features import filters
from composite.forecast.features.regions import Regions
from composite.testing import check_forecast_component
from fnn.training import Fold, TimeBlocks

N = 6000
TIMES = pd.date_range("2020", periods=N, freq="h")
ORIGINS = np.arange(200, N - 24)
TRAIN, TEST = ORIGINS[:4500], ORIGINS[4600:]


def wander(memory, seed):
    return signal.lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=N))


def array(*variables, names=("y", "x", "z")):
    values = np.column_stack(variables)[:, None]
    return StationArray.from_values(values, TIMES, variables=names[: len(variables)])


def forecasts(component, data, horizon):
    component.fit(data, Task((horizon,), (Fold(TRAIN, TEST),), 0, "cpu"))
    return component.predict(data, TEST)[:, 0, 0]


def test_spline_filters_are_integrals():
    values, ages = np.random.default_rng(0).normal(size=30), np.linspace(0, 29, 29_001)
    knots = np.pad(np.unique([0, *np.geomspace(1, 29, 4).round()]), 2, mode="edge")
    basis = BSpline(knots, np.eye(6), 2)(ages)
    curve = np.interp(ages, np.arange(30), values[::-1])
    expected = integrate.trapezoid(basis.T * curve, ages) / integrate.trapezoid(basis.T, ages)
    np.testing.assert_allclose(values @ filters.splines(30, 6), expected, atol=1e-5)


def test_filters_equal_rolling_means_and_differences(monkeypatch):
    monkeypatch.setattr(filters, "CHUNK", 20)
    series = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)))
    origins, columns = np.array([30, 7, 30, 39, 30]), np.array([1, 0, 0, 1, 1])
    both = np.hstack([filters.means(8, [5]), filters.changes(8, [7])])
    expected = np.dstack([series.rolling(5).mean(), series.diff(7)])[origins, columns]
    found = filters.apply(both, series.to_numpy(), origins, columns)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_forest_equals_its_scikit_learn_trees():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 4)).astype("f"), random.normal(size=(300, 2))
    trees = [DecisionTreeRegressor(max_depth=d).fit(X[:200], y[:200]) for d in (1, 6, 3)]
    trees.append(DecisionTreeRegressor().fit(X, np.ones_like(y)))
    forest = Forest.of([tree.tree_ for tree in trees], 0.5)
    np.testing.assert_allclose(forest(X), sum(t.predict(X) for t in trees) / 2, atol=1e-6)


def test_ridge_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(tabular, "PENALTIES", np.array([0.3]))
    random = np.random.default_rng(0)
    X, y = random.normal(size=(100, 3)), random.normal(2, size=100)
    y[:10] = np.nan
    reference = linear_model.Ridge(0.3 * 90).fit(X[10:], y[10:])
    np.testing.assert_allclose(
        tabular.tuned_ridge(X, y[:, None])[0][:, 0], [*reference.coef_, reference.intercept_]
    )


def test_each_horizon_gets_the_penalty_that_it_would_get_alone():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 20))
    y = X[:, :1] + random.normal(size=(200, 4)) * [0.1, 5, 1, 0.01]
    alone = [tabular.tuned_ridge(X, own[:, None])[0] for own in y.T]
    np.testing.assert_allclose(tabular.tuned_ridge(X, y)[0], np.hstack(alone))


@pytest.mark.parametrize("component", [Autoregression(), NeuralAutoregression()], ids=repr)
@pytest.mark.parametrize("horizon", [4, 12, 15])
def test_autoregression_finds_the_best_linear_forecast(component, horizon):
    y = wander(0.95, 0)
    gap = forecasts(component, array(y), horizon) - 0.95**horizon * y[TEST]
    assert np.sqrt(np.mean(gap**2)) < 0.2 * y.std()


def gap_from_the_truth(component, step, horizon):
    """Over three years of 6-hour steps, with y' = step(y, x, hour) + noise, and x white noise.

    It is the squared distance of the forecasts from the true mean, over that mean's variance.
    """
    times = pd.date_range("2020", periods=4400, freq="6h")
    (x, noise), y = np.random.default_rng(0).normal(size=(2, len(times))), np.zeros(len(times))
    for row, hour in enumerate(times.hour[:-1]):
        y[row + 1] = step(y[row], x[row], hour) + noise[row] / 2
    data = StationArray.from_values(np.column_stack([y, x])[:, None], times)
    fold = Fold(np.arange(30, 4000), np.arange(4010, 4390))
    truth, hours = y[fold.test], times.hour.to_numpy()[fold.test]
    for ahead in range(horizon):
        truth = step(truth, x[fold.test] * (ahead == 0), hours + 6 * ahead)
    component.fit(data, Task((horizon,), (fold,), 0, "cpu"))
    return np.mean((component.predict(data, fold.test).ravel() - truth) ** 2) / truth.var()


@pytest.mark.parametrize("component", [Autoregression(), NeuralAutoregression(), Ridge()], ids=repr)
def test_a_coefficient_may_follow_the_hour_of_the_day(component):
    def step(y, x, hour):
        return 0.6 * y + x * np.sin(hour * np.pi / 12)

    assert gap_from_the_truth(component, step, 2) < 0.15  # fixed coefficients miss half of it


@pytest.mark.parametrize("kind", [Autoregression, NeuralAutoregression, Ridge])
def test_daily_coefficients_keep_the_contract(kind):
    times = pd.date_range("2020", periods=1400, freq="6h")
    values = wander(0.7, 0)[:5600].reshape(1400, 2, 2)
    check_forecast_component(kind(), StationArray.from_values(values, times))


def test_the_neural_autoregression_learns_a_product():
    def step(y, x, hour):
        return y * (0.5 + 0.5 * np.tanh(x))

    linear = gap_from_the_truth(Autoregression(), step, 2)
    assert gap_from_the_truth(NeuralAutoregression(), step, 2) < 0.7 * linear


@pytest.mark.parametrize("component", [Autoregression(), Trees(), FunctionalNetwork()], ids=repr)
def test_a_skewed_target_is_forecast_at_its_mean(component):
    y = np.exp(wander(0.5, 0) * 0.7)
    data = array(y)
    assert data.layout.rooted[0]
    assert forecasts(component, data, 24).mean() == pytest.approx(y.mean(), rel=0.08)


def test_trees_learn_what_no_line_can():
    x = wander(0.99, 0)
    y = np.roll(np.abs(np.sin(x / 4)), 3)
    error = forecasts(Trees(), array(y + np.random.default_rng(1).normal(size=N) / 4, x), 3)
    assert np.std(error - y[TEST + 3]) < 0.7 * y.std()


def test_climatology_recovers_the_daily_cycle():
    cycle = 10 + 3 * np.sin(2 * np.pi * TIMES.hour.to_numpy() / 24)
    found = forecasts(Climatology(), array(cycle + wander(0, 0)), 5)
    np.testing.assert_allclose(found, cycle[TEST + 5], atol=0.3)


def test_persistence_is_the_last_reading():
    y = pd.Series(wander(0.9, 0)).mask(np.arange(N) % 20 < 9)
    np.testing.assert_allclose(forecasts(Persistence(), array(y), 5), y.ffill()[TEST], rtol=1e-6)


def test_the_coefficient_recovers_a_known_effect(device):
    x, z, ages = 50 + 10 * wander(0.9, 0), wander(0.9, 1), np.arange(48)
    beta = 0.02 * np.exp(-ages / 4)
    y = np.roll(signal.lfilter(beta, 1, x - 50), 1) + wander(0, 2)
    folds = tuple(Fold(ORIGINS[a], ORIGINS[b]) for a, b in TimeBlocks(4, 30).split(ORIGINS))
    state = torch.get_rng_state()
    model = FunctionalNetwork(members=2, noise=0.1).fit(
        array(y, x, z), Task((1,), folds, 0, device)
    )
    assert torch.equal(state, torch.get_rng_state())
    assert model.curve_names_ == ["y", "x", "z"]
    effect, none = model.coefficient("x"), model.coefficient("z")
    assert list(effect.index) == list(range(-24, 1))
    for hours in (3, 8, 24):
        total = integrate.trapezoid(effect.estimate.loc[-hours:])
        assert total == pytest.approx(beta[:hours].sum(), rel=0.4)
    assert ((none.lower < 0) & (none.upper > 0)).mean() > 0.7


def test_the_coefficient_is_the_derivative_of_the_forecast():
    y, x = 20 + 3 * wander(0.9, 0), 7 * wander(0.9, 1)
    data, origins = array(y + np.roll(x, 6) / 5, x), TRAIN[:1500]
    task = Task((6,), (Fold(origins, TEST),), 0, "cpu")
    model = FunctionalNetwork(steps=100).fit(data, task)
    for column, name in enumerate("yx"):
        raised = StationArray(data.layout, TIMES, data.values + np.eye(2, dtype="f")[column] / 10)
        change = 10 * (model.predict(raised, origins) - model.predict(data, origins)).mean()
        total = integrate.trapezoid(model.coefficient(name).estimate)
        assert total == pytest.approx(change, rel=0.02)


def test_distant_stations_fall_into_regions():
    places = np.array([[0.0, 0], [10, 0], [0, 10], [500, 0]])
    values = np.random.default_rng(0).normal(size=(50, 4, 1))
    data = StationArray.from_values(values, TIMES[:50], coordinates=places)
    regions, x = Regions.learn(data.layout), data.inputs[..., 0]
    np.testing.assert_allclose(
        regions.means(data)[..., 0].T, [x[:, :3].mean(1), x[:, 3]], atol=1e-6
    )
    np.testing.assert_allclose(regions.slopes(data)[:, 0], (x[:, 1:3] - x[:, :1]) / 10, atol=1e-6)
