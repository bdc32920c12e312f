"""Composites that predict classes."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import accuracy_score, log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

import composite
import fnn
from composite import DBCN, BBCNClassifier, Component, DBCNClassifier, Inputs
from composite.graph import LogLoss
from composite.testing import check_objective

NAMES = np.array(["cat", "dog", "eel"])
QUICK = {"cv": 3, "activations": "L", "random_state": 0}


def animals(n=600, seed=0, classes=3):
    """Columns u and v each hold part of the log odds. The true probabilities come last."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["u", "v"])
    odds = (X.to_numpy() @ [[2, 0, -1], [0, 2, -1]])[:, :classes]
    return X, NAMES[(odds + rng.gumbel(size=odds.shape)).argmax(1)], softmax(odds, 1)


def excess(model, classes=3):
    """How far the log loss on new rows is above that of the true probabilities."""
    X, y, truth = animals(3000, 1, classes)
    return log_loss(y, model.predict_proba(X)) - log_loss(y, truth)


def test_scikit_learns_checks():
    parts = [("line", LogisticRegression()), ("tree", DecisionTreeClassifier(max_depth=2))]
    check_estimator(DBCNClassifier(parts, cv=2, activations="L", weights="shared"))


def test_the_log_loss_keeps_the_contract():
    _, y, truth = animals()
    check_objective(LogLoss(), 1.0 * (y[:, None] == NAMES), np.log(truth), np.log(truth) / 5)


@pytest.mark.parametrize("layout", [DBCNClassifier, BBCNClassifier])
def test_parts_that_each_know_a_little_reach_the_true_probabilities(layout, tmp_path):
    X, y, _ = animals()
    parts = [Component("u", LogisticRegression(), "u"), Component("v", RidgeClassifier(), "v")]
    model = layout(parts, cv=3, random_state=0).fit(X, y)
    assert excess(model) < 0.02
    assert model.score(X, y) == accuracy_score(y, model.predict(X))
    shown = model.leaderboard_.loc[layout.__name__]
    assert shown.log_loss == pytest.approx(log_loss(y, model.held_out_))
    assert shown.accuracy == pytest.approx(np.mean(NAMES[model.held_out_.argmax(1)] == y))
    assert composite.plot.graph(model).get_title().endswith("held-out log loss")
    model.save(tmp_path / "model.fnn")
    loaded = composite.load(tmp_path / "model.fnn")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


class Doubled(LogLoss):
    def loss(self, values, y):
        return 2 * super().loss(values, y)


@pytest.mark.parametrize("weights", ["shared", "per_output"])
@pytest.mark.parametrize("classes", [2, 3])
def test_newtons_method_and_gradients_find_the_same_weights(classes, weights):
    _, y, truth = animals(classes=classes)
    guesses = {"vague": truth**0.3, "biased": truth * [1, 3, 2][:classes]}
    guesses["useless"] = np.random.default_rng(0).random(truth.shape)
    X = {name: p / p.sum(1, keepdims=True) for name, p in guesses.items()}
    parts = [Component(name, None, name, trained_on=[]) for name in X]
    options = {"weights": weights, **QUICK}
    newton, gradients = (
        DBCNClassifier(parts, objective=loss, **options).fit(X, y, sample_weight=np.arange(600) % 3)
        for loss in (LogLoss(), Doubled())
    )
    np.testing.assert_allclose(newton.held_out_, gradients.held_out_, atol=5e-3)
    assert np.abs(newton.predict_proba(X) - truth).mean() < 0.04


def test_it_works_with_no_arguments():
    assert excess(DBCNClassifier(cv=2, random_state=0).fit(*animals(300)[:2])) < 0.05


def test_an_overconfident_component_is_calibrated():
    X, y, _ = animals(1500)
    fivefold = Component("bayes", GaussianNB(), range(10))
    model = DBCNClassifier([fivefold], **QUICK).fit(np.tile(X, 5), y)
    X, y, _ = animals(4000, 1)
    chances = model.predict_proba(np.tile(X, 5))
    right = NAMES[chances.argmax(1)] == y
    assert chances.max(1).mean() == pytest.approx(right.mean(), abs=0.05)
    alone = model.components_["bayes"][-1].predict_proba(np.tile(X, 5))
    assert alone.max(1).mean() > right.mean() + 0.15


def test_a_rare_class_keeps_its_small_probabilities():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 1))
    truth = expit(1.5 * x[:, 0] - 5.5)
    model = DBCNClassifier([("line", LogisticRegression())], **QUICK).fit(
        x, rng.random(8000) < truth
    )
    assert np.median(model.predict_proba(x)[:, 1] / truth) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("state", "classes", "width", "last"),
    [
        ("frozen", 3, 3, nn.Identity()),
        ("frozen", 2, 1, nn.Sigmoid()),
        ("pretrain", 2, 1, nn.Identity()),
        ("finetune", 3, 3, nn.Softmax(1)),
        ("joint", 3, 3, nn.Identity()),
    ],
)
def test_a_module_gives_logits_or_probabilities_in_any_state(state, classes, width, last):
    X, y, _ = animals(classes=classes)
    net = nn.Sequential(nn.Linear(1, width), last)
    with torch.no_grad():
        net[0].weight[:, 0], net[0].bias[:] = torch.tensor([0, 2, -1] if width > 1 else [2]), 0
    parts = [Component("u", LogisticRegression(), "u"), Component("v", net, "v", state=state)]
    options = QUICK | {"cv": 2, "epochs": 8, "learning_rate": 0.05}
    assert excess(DBCNClassifier(parts, **options).fit(X, y), classes) < 0.04


@pytest.mark.parametrize("state", ["pretrain", "frozen", "finetune", "joint"])
def test_a_functional_classifier_serves_in_any_state(state):
    def with_curve(n, seed):
        X, y, truth = animals(n, seed)
        curve = pd.DataFrame(np.outer(X.pop("v"), np.linspace(1, 2, 8))).add_prefix("v_")
        return X.join(curve), y, truth

    net = fnn.FNNClassifier(["v"], members="linear" if state != "joint" else None, random_state=0)
    if state in ("frozen", "finetune"):
        X, y, _ = with_curve(200, 2)
        net.fit(X.drop(columns="u"), y)
    parts = [Component("u", LogisticRegression(), "u"), Component("v", net, "v", state=state)]
    options = QUICK | {"cv": 2, "epochs": 5}
    model = DBCNClassifier(parts, **options).fit(*with_curve(400, 0)[:2])
    X, y, truth = with_curve(2000, 1)
    assert log_loss(y, model.predict_proba(X)) < log_loss(y, truth) + 0.08


@pytest.mark.parametrize(
    ("classes", "columns"),
    [
        (3, {"a": 0, "b": 1, "c": 2}),
        (3, {"P(eel)": 2, "p_cat": 0, "dog": 1}),
        (2, {"vendor": 1}),
        (2, {"p_cat": 0}),
    ],
)
def test_columns_of_probabilities_go_by_their_names_or_in_order(classes, columns):
    _, y, truth = animals(classes=classes)
    X = pd.DataFrame(truth[:, list(columns.values())], columns=list(columns))
    for part in (Component("given", None, list(X)), Component("given", lambda table: table)):
        model = DBCNClassifier([part], **QUICK).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(X), truth, atol=0.03)


def test_a_class_may_be_missing_from_a_fold_or_from_a_frozen_model():
    X, y, _ = animals(60)
    old = LogisticRegression().fit(X[y != "cat"], y[y != "cat"])
    y[0] = "bat"
    parts = [("line", LogisticRegression()), Component("old", old, state="frozen")]
    model = DBCNClassifier(parts, **QUICK).fit(X, y)
    assert model.classes_.tolist() == ["bat", *NAMES]
    assert model.score(X, y) > 0.65
    lone = DBCNClassifier(parts[:1], **QUICK).fit(X, y == "bat")
    assert lone.predict_proba(X)[:, 1].mean() < 0.1


def test_weights_count_as_rows():
    X, y, _ = animals(classes=2)
    weights = np.where(y == "dog", 4.0, 1.0)
    model = DBCNClassifier([("line", LogisticRegression())], **QUICK)
    reference = LogisticRegression().fit(X, y, sample_weight=weights).predict_proba(X)
    found = model.fit(X, y, sample_weight=weights).predict_proba(X)
    np.testing.assert_allclose(found, reference, atol=0.04)


def test_a_frozen_classifier_gives_held_out_outputs_for_its_own_rows():
    X, y, _ = animals(300)
    old = DBCNClassifier([("tree", DecisionTreeClassifier())], **QUICK).fit(X, y)
    parts = [("line", LogisticRegression()), Component("old", old, state="frozen")]
    model = DBCNClassifier(parts, **QUICK).fit(X, y)
    assert model.leaderboard_.accuracy["old"] == old.leaderboard_.accuracy["DBCNClassifier"] < 0.8
    assert excess(model) < 0.05
    feature = Component("old", old, state="frozen", role="auxiliary")
    numbers = DBCN([feature], **QUICK).fit(X, 1.0 * (y == "cat"))
    assert np.corrcoef(numbers.held_out_, y == "cat")[0, 1] < 0.8


def test_auxiliary_components_feed_the_scores():
    X, y, _ = animals()
    parts = [Component("u", LogisticRegression(), "u", role="auxiliary")]
    parts.append(Component("v", None, "v", role="auxiliary"))
    assert excess(DBCNClassifier(parts, **QUICK).fit(X, y)) < 0.03


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (Component("c", Ridge(), "X"), "Ridge is not a classifier"),
        (Component("c", None, "percent"), "Divide percentages by 100"),
        (Component("c", None, "one"), "a column for each class"),
        (
            Component("c", GaussianNB().fit(np.eye(2), [0, 1]), "X", state="frozen"),
            "knows the classes 0, 1, but y has 'cat'",
        ),
    ],
)
def test_what_cannot_give_the_classes_probabilities_is_refused(part, message):
    X, y, truth = animals(60)
    data = Inputs(X=X.to_numpy(), percent=100 * truth, one=truth[:, 0])
    with pytest.raises(ValueError, match=message):
        DBCNClassifier([part]).fit(data, y)


def test_a_column_that_goes_with_the_other_class_is_refused():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"risk": rng.random(200)})
    y = np.where(rng.random(200) < X.risk, "case", "control")
    model = DBCNClassifier([Component("score", None, "risk")])
    with pytest.raises(ValueError, match=r"probability of 'control'.*higher where y is 'case'"):
        model.fit(X, y)
    assert model.fit(1 - X, y).score(1 - X, y) > 0.7
