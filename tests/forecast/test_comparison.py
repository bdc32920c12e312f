"""The paper's preset in a Forecaster, and the command that runs its comparison."""

import numpy as np
import pandas as pd
import pytest

from composite import DBCN, Forecaster, load
from composite.datasets import make_city
from composite.forecast import comparison, paper_components
from composite.forecast.comparison import compare
from composite.forecast.components.paper import PaperNetwork
from composite.graph import descent
from composite.paper import main

LAYOUTS = [f"{layout}{bend}" for layout in ("DBCN", "BBCN") for bend in (" ReLU", " sigmoid", "")]
COMPOSITES = ["flat L", "flat SL", *LAYOUTS, "exhaustive"]
ROWS = [
    *("SVM", "random forest"),
    *(f"{name} without f6" for name in COMPOSITES),
    *(*COMPOSITES, "exhaustive, f6 first"),
]


@pytest.fixture(scope="module")
def city():
    return make_city(n_stations=3, n_days=12)


@pytest.fixture
def files(city, tmp_path):
    paths = tmp_path / "readings.csv", tmp_path / "stations.csv"
    for table, path in zip(city, paths, strict=True):
        table.to_csv(path, index=False)
    return ["--readings", str(paths[0]), "--stations", str(paths[1]), "--jobs", "1"]


def test_the_preset_fits_forecasts_and_saves(city, device, tmp_path):
    readings, stations = city
    model = Forecaster(
        "PM2.5",
        3,
        stations,
        components=paper_components(["TEMP", "wd", "WSPM"], cell_km=8, steps=2, window_hours=3),
        composition=DBCN(activations="linear", epochs=1),
        known_ahead=["TEMP"],
        cv=2,
        device=device,
        random_state=0,
    ).fit(readings)
    assert {"f1", "f2", "f3", "f4", "f5", "f6"} <= set(model.compositions_[3].structure_.index)
    model.save(tmp_path / "paper.fnn")
    again = load(tmp_path / "paper.fnn").predict(readings, "2020-01-11")
    pd.testing.assert_frame_equal(again, model.predict(readings, "2020-01-11"))


def test_components_score_as_in_a_backtest_and_later_readings_steer_nothing():
    readings, _ = make_city(n_stations=3, n_days=48)
    model = Forecaster("PM2.5", (2, 3), components=["ridge", "climatology"], cv=2, random_state=0)
    training = readings[readings["time"] < "2020-02-02"]
    scores = compare(model, training, readings)
    expected = model.fit(training).backtest(readings).scores.drop("forecast", level="model")
    np.testing.assert_allclose(scores.loc[expected.index, "rmse"], expected["rmse"], rtol=1e-5)
    assert (scores.loc[(2, "DBCN"), "rmse"] < scores.loc[(2, "climatology"), "rmse"]).all()
    level = training.pivot(index="time", columns="station", values="PM2.5")
    persistence = np.sqrt(np.nanmean(np.square(level.diff(2))))
    assert scores.loc[(2, "persistence"), "training_rmse"] == pytest.approx(persistence, rel=0.1)
    assert (
        scores.loc[(2, "DBCN"), "training_rmse"] < scores.loc[(2, "climatology"), "training_rmse"]
    )
    # Changed test readings that no scored forecast reads leave every score as it was.
    changed = readings.copy()
    changed.loc[changed["time"].between("2020-02-02", "2020-02-03"), "PM2.5"] *= 3
    one, other = (compare(model, training, table, "2020-02-15") for table in (readings, changed))
    pd.testing.assert_frame_equal(one, other)


def test_the_search_reopens_the_copy_that_never_saw_each_fold(monkeypatch):
    readings, stations = make_city(n_stations=3, n_days=48)
    readings.loc[readings["station"] == stations["station"][0], "PM2.5"] *= 5  # it gets a gain
    components = {"f3": PaperNetwork("dense", cell_km=20, steps=1), "usual": "climatology"}
    model = Forecaster("PM2.5", (1, 2), stations, components=components, cv=2, random_state=0)
    exhaustive, checked = comparison.Combiners.exhaustive, []

    def checking(self, *limits):
        for copy, fold in zip(self.networks["f3"].models, self.options["cv"], strict=True):
            windows = self.X[comparison.WINDOWS]
            outputs = copy.model(*windows.source[windows.rows[fold.test]]).detach()
            np.testing.assert_allclose(outputs, self.X["f3"][fold.test], rtol=1e-4, atol=1e-3)
            checked.append(fold)
        return exhaustive(self, *limits)

    monkeypatch.setattr(comparison.Combiners, "exhaustive", checking)
    training = readings[readings["time"] < "2020-02-10"]
    scores = compare(model, training, readings, epochs=15).loc[1]
    assert len(checked) == 4
    assert scores["opened"][scores["opened"] != ""].to_dict() == {"exhaustive": "f3"}
    errors = scores[["training_rmse", "rmse"]]
    assert (errors.loc["exhaustive"] < errors.loc["BBCN"]).all()
    network = model.fit(training).components_["f3"][0].networks_[0]
    assert scores.loc["f3", "weights"] == sum(weight.numel() for weight in network.parameters())
    assert 3 <= scores.loc["exhaustive", "weights"] - scores.loc["f3", "weights"] <= 23


def test_the_command_scores_every_model_on_a_users_files(files, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(descent, "STEPS", (1, 1))
    monkeypatch.setattr(descent, "PATIENCE", 0)
    options = "--weather TEMP wd WSPM --horizons 3 --test-from 2020-01-11"
    options += " --steps 1 --cell-km 20 --budget 1"
    with pytest.warns(UserWarning, match="budget of 1 left out"):
        main([*files, *options.split(), "--out", str(tmp_path / "scores.csv")])
    scores = pd.read_csv(tmp_path / "scores.csv", index_col="model")
    assert list(scores.index) == ["persistence", "f1", "f2", "f3", "f4", "f5", *ROWS]
    assert len(ROWS) == 21
    assert np.isfinite(scores[["training_rmse", "rmse", "mae", "smape"]]).all(axis=None)
    assert scores.loc["flat L without f6", "weights"] in (6, 18, 48)  # shared, by station, or full
    assert scores["n"].between(0.9 * 3 * 48, 3 * 48).all()
    assert "random forest" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "needs --stations and --weather"),
        ("--weather TEMP --test-from 2031-01-01", "must leave readings"),
        ("--weather TEMP --time Time", "Did you mean 'time'"),
    ],
)
def test_the_command_names_mistakes(files, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        main([*files, *options.split()])
    assert message in capsys.readouterr().err
