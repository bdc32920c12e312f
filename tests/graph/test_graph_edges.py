"""Edges and activations: against least squares, and on data made to fool them."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsRegressor

from composite import BBCN, DBCN, Component, Flat, Inputs
from fnn.training import TimeBlocks


def columns(X, **options):
    return [Component(name, None, name, trained_on=[], **options) for name in X]


def rmse(a, b):
    return np.sqrt(np.nanmean((a - b) ** 2))


def noisy(seed, n=200, outputs=3, k=3, missing=0.15):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(n, outputs)) * 5 + 20
    X = {f"f{j}": y * rng.uniform(-1, 2) + rng.normal(size=y.shape) * 4 for j in range(k)}
    return X, np.where(rng.random(y.shape) < missing, np.nan, y)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("weights", ["per_output", "full"])
def test_in_sample_edges_are_least_squares(weights, missing):
    X, y = noisy(0, missing=missing)
    got = Flat(columns(X), weights=weights, edges="in_sample", activations="L").fit(X, y).predict(X)
    for o, target in enumerate(y.T):
        design = np.hstack([h if weights == "full" else h[:, [o]] for h in X.values()])
        seen = ~np.isnan(target)
        expected = LinearRegression().fit(design[seen], target[seen]).predict(design)
        np.testing.assert_allclose(got[:, o], expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "activation", ["L", "SL", "sigmoid", "tanh", "relu", torch.nn.functional.softplus, torch.cos]
)
def test_training_loss_is_no_worse_than_the_best_components(activation, seed):
    X, y = noisy(seed, n=30 + 40 * seed, outputs=1 + seed % 3, k=2 + seed)
    X["good"] = np.nan_to_num(y) + np.random.default_rng(seed).normal(size=y.shape) * 10.0**-seed
    best = min(rmse(h, y) for h in X.values())
    for layout in (DBCN, BBCN, Flat):
        model = layout(columns(X), activations=activation, edges="in_sample").fit(X, y)
        assert rmse(model.predict(X), y) <= best * (1 + 1e-6) + 1e-5
        assert model.steps_["training_rmse"].iloc[-1] <= best * (1 + 1e-6)


@pytest.mark.parametrize(
    ("activation", "link"), [("SL", np.tanh), ("sigmoid", np.tanh), ("relu", lambda z: z.clip(0))]
)
def test_an_activation_wins_where_the_truth_bends(activation, link):
    X = np.random.default_rng(0).uniform(-1, 1, size=(600, 2))
    y = 9000 * link(X.sum(axis=1))
    parts = columns(X := {"a": X[:, 0], "b": X[:, 1]})
    bent = DBCN(parts, activations=["L", activation], random_state=0).fit(X, y)
    assert bent.formula_.startswith(activation)
    assert rmse(bent.predict(X), y) < 0.4 * bent.steps_["held_out_rmse"][0]


def test_the_scaled_logistic_does_not_saturate_on_large_counts():
    rng = np.random.default_rng(0)
    y = rng.uniform(500, 9000, 300)
    X = {name: y + rng.normal(size=300) * 100 for name in "ab"}
    model = DBCN(columns(X), activations="SL", random_state=0).fit(X, y)
    assert model.predict({"a": [12_000], "b": [12_000]})[0] == pytest.approx(12_000, rel=0.01)


def test_weights_loosen_only_as_far_as_the_data_asks():
    rng = np.random.default_rng(0)
    truth, first, second = rng.normal(size=(3, 600, 4))
    y = truth + 0.1 * rng.normal(size=truth.shape)
    cases = {
        3: {"a": truth + first / 2, "b": truth + second / 2},
        12: {"a": truth + first * [0, 0, 1, 1], "b": truth + second * [1, 1, 0, 0]},
        36: {"a": truth + first, "b": truth[:, ::-1]},
    }
    for count, X in cases.items():
        model = DBCN(columns(X), activations="L", random_state=0).fit(X, y)
        assert model.steps_["trainable"].item() == count


@pytest.mark.parametrize(("outputs", "k", "missing"), [(10, 2, 0), (15, 5, 0), (8, 3, 0.2)])
def test_a_small_but_sure_gain_from_mixing_is_taken(outputs, k, missing):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(9000, 2)) @ rng.normal(size=(2, outputs))
    y = truth + rng.normal(size=truth.shape)
    X = Inputs(**{f"f{j}": truth + rng.normal(size=y.shape) * k**0.5 / 5 for j in range(k)})
    design, new = np.hstack(list(X.arrays.values())), slice(6000, None)
    known = np.where(rng.random(y.shape) < missing, np.nan, y)[:6000]
    lines = [LinearRegression().fit(design[:6000][t == t], t[t == t]) for t in known.T]
    reference = rmse(np.column_stack([line.predict(design[new]) for line in lines]), y[new])

    def error(weights):
        model = DBCN(columns(X.arrays), weights=weights, random_state=0).fit(X[:6000], known)
        return rmse(model.predict(X[new]), y[new])

    assert error("auto") < 1.001 * reference
    assert 1.005 < error("per_output") / reference < 1.025


@pytest.mark.parametrize(("outputs", "cv"), [(4, 5), (25, 10), (50, 5)])
def test_mixing_cannot_read_noise_back_from_out_of_fold_outputs(outputs, cv):
    X, y = np.split(np.random.default_rng(0).normal(size=(200, 10 + outputs)), [10], axis=1)
    parts = [("ridge", Ridge(300)), ("mean", DummyRegressor())]
    auto, shared = (DBCN(parts, weights=w, cv=cv, random_state=0) for w in ("auto", "shared"))
    np.testing.assert_allclose(auto.fit(X, y).predict(X), shared.fit(X, y).predict(X))


def test_duplicate_and_constant_components_do_no_harm():
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(size=400))
    X = {name: y + rng.normal(size=400) for name in "ab"}
    plain = DBCN(columns(X), cv=TimeBlocks()).fit(X, y).predict(X)
    X |= {"twin": X["a"], "zero": np.zeros(400), "huge": np.full(400, 1e12)}
    parts = [*columns(X), Component("mean", DummyRegressor(), "a")]
    for layout in (DBCN, BBCN, Flat):
        assert rmse(layout(parts, cv=TimeBlocks()).fit(X, y).predict(X), plain) < 0.1


def test_an_overfitting_member_fools_only_in_sample_edges():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 4))
    y = X[:, 0] + rng.normal(size=1200)
    parts = [("line", Ridge()), ("memory", KNeighborsRegressor(1))]
    honest = DBCN(parts, random_state=0).fit(X[:200], y[:200])
    naive = DBCN(parts, edges="in_sample").fit(X[:200], y[:200])
    assert rmse(honest.predict(X[200:]), y[200:]) < 1.06
    assert rmse(naive.predict(X[200:]), y[200:]) > 1.3
    assert naive.leaderboard_.columns.name == "in-sample score"


def test_the_leaderboard_is_scikit_learns_cross_validation():
    X, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60.0)
    cv, groups = GroupKFold(4), np.arange(60) // 5
    model = DBCN([("ridge", Ridge())], cv=cv, bagging=False).fit(X, y, groups=groups)
    expected = cross_val_predict(Ridge(), X, y, cv=cv, groups=groups)
    np.testing.assert_allclose(model.held_out_, expected)
    assert model.leaderboard_.loc["ridge", "rmse"] == pytest.approx(rmse(expected, y))
    np.testing.assert_allclose(model.predict(X), Ridge().fit(X, y).predict(X))


def test_bagging_gives_half_to_the_refit_and_half_to_the_folds():
    X, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60.0)
    folds = np.mean([Ridge().fit(X[a], y[a]).predict(X) for a, _ in KFold(5).split(X)], axis=0)
    got = DBCN([("ridge", Ridge())], cv=KFold(5)).fit(X, y).predict(X)
    np.testing.assert_allclose(got, (folds + Ridge().fit(X, y).predict(X)) / 2)


@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(4),
        TimeSeriesSplit(2),
        TimeBlocks(4, gap=5),
        ShuffleSplit(3, test_size=0.4, random_state=0),
        LeaveOneOut(),
        [(np.arange(30), np.arange(30, 60))],
    ],
)
def test_any_splitter_works_and_rows_never_held_out_are_left_out(cv):
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = 1000 + X.sum(axis=1)  # zeros in place of missing predictions would wreck the edges
    model = DBCN([Component("a", Ridge(), 0), Component("b", Ridge(), 1)], cv=cv).fit(X, y)
    assert model.score(X, y) > 0.9
    tested = np.concatenate([test for _, test in (cv if isinstance(cv, list) else cv.split(X))])
    assert np.isnan(np.delete(model.held_out_, tested)).all()


def test_a_folds_held_out_predictions_do_not_follow_its_own_targets():
    rng = np.random.default_rng(0)
    y = rng.normal(size=500)
    X = {name: y + rng.normal(size=500) * 0.3 for name in "ab"}
    model = DBCN(columns(X), cv=KFold(5), activations="L")
    before = model.fit(X, y).held_out_[:100]
    after = model.fit(X, y + (np.arange(500) < 100) * 0.5).held_out_[:100]
    assert abs(np.mean(after - before)) < 0.01


def test_missing_cells_are_masked_and_an_unseen_output_gets_the_shared_weights():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(400, 3)) + 50
    X = {name: truth + rng.normal(size=truth.shape) * 0.2 for name in "ab"}
    y, holed = truth * [1, 1, np.nan], {**X, "a": X["a"].copy()}
    holed["a"][:50] = np.nan
    model = DBCN(columns(X), weights="per_output", random_state=0).fit(Inputs(**holed), y)
    assert rmse(model.predict(X)[:, 2], truth[:, 2]) < 0.16
    assert np.isnan(model.held_out_[:50]).all()
    assert model.score(X, y) > 0.97
    with pytest.raises(ValueError, match="Component 'a': it gave nan for 50 of 400 rows"):
        model.predict(holed)


def test_rows_that_a_frozen_component_saw_are_kept_from_the_edges():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 2)), index=np.arange(300) + 1000, columns=["u", "v"])
    y = X["u"] + rng.normal(size=300)
    memory = KNeighborsRegressor(1).fit(X[:270], y[:270])

    def fitted(X, **options):
        parts = [("line", Ridge()), Component("memory", memory, state="frozen", **options)]
        return DBCN(parts, random_state=0).fit(X, y)

    with pytest.warns(UserWarning, match="'memory' looks too good"):
        assert fitted(X).formula_.count("memory")
    seen = np.arange(300) < 270
    models = [fitted(X, trained_on=rows) for rows in (seen, range(270), X.index[:270])]
    for model in [*models, fitted(X.assign(seen=seen), trained_on="seen")]:
        assert model.assumptions_["n_samples"] == 30
        np.testing.assert_allclose(model.predict(X), models[0].predict(X))
    with pytest.raises(ValueError, match=r"at least 2 rows.*got 0 sample"):
        fitted(X, trained_on=X.index)
