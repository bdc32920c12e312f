"""The Forecaster as its users meet it."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, PoissonRegressor

import composite
from composite import Forecaster
from composite.datasets import make_city
from composite.forecast import (
    FunctionalNetwork,
    GridConvLSTM,
    JointComponent,
    Nowcast,
    Persistence,
    ReadyComponent,
    Trees,
    default_components,
)

READINGS, STATIONS = make_city(n_stations=4, n_days=50)
CUT = READINGS.time.min() + pd.Timedelta(days=36)
TRAINING = READINGS[READINGS.time < CUT]
HOUR = pd.Timedelta(hours=1)


def small(**options):
    defaults = {"target": "PM2.5", "horizons": (3, 12), "stations": STATIONS, "cv": 3}
    defaults |= {"components": ["ridge", "autoregression"], "random_state": 0, "device": "cpu"}
    return Forecaster(**defaults | options)


def every_component():
    quick = {"functional": FunctionalNetwork(steps=40, members=2), "trees": Trees(n_trees=10)}
    quick |= {"convlstm": GridConvLSTM(hidden_channels=4, steps=4), "own": LinearRegression()}
    quick |= {"nowcast": Nowcast(steps=20)}
    return default_components() | quick


@pytest.fixture(scope="module")
def full():
    return small(components=every_component(), known_ahead=["TEMP"]).fit(TRAINING)


@pytest.fixture(scope="module")
def model():
    return small().fit(TRAINING)


def test_the_table_of_the_last_origin(model):
    table = model.predict(READINGS)
    assert list(table)[:7] == ["origin", "horizon", "time", "station", "forecast", "lower", "upper"]
    assert (table.origin == READINGS.time.max()).all()
    assert (table.time == table.origin + table.horizon * HOUR).all()
    assert table.station.tolist() == 2 * STATIONS.station.tolist()
    assert ((table.lower >= 0) & table.forecast.between(table.lower, table.upper)).all()
    narrow = model.predict(READINGS, level=0.5)
    assert (narrow.upper < table.upper).all()


def test_it_beats_persistence_and_its_intervals_hold(model):
    scores = model.backtest(READINGS).scores.xs("forecast", level="model")
    assert (scores.skill > 0).all()
    assert scores.coverage.between(0.75, 0.98).all()


def test_no_component_sees_the_future(full):
    origin = CUT + 50 * HOUR
    gappy = READINGS[~READINGS.time.between(origin - 5 * HOUR, origin) | (READINGS.index % 4 > 0)]
    altered, later = gappy.copy(), gappy.time > origin
    for column in ("PM2.5", "wd", "WSPM"):
        altered.loc[later, column] = np.random.default_rng(0).uniform(1, 300, later.sum())
    before, after = (
        full.predict(t, origin, origin + 9 * HOUR, components=True) for t in (gappy, altered)
    )
    first = before.origin == origin
    assert set(every_component()) <= set(before)
    assert_frame_equal(before[first], after[first], check_exact=True)
    assert (before.ridge[~first] != after.ridge[~first]).any()


def test_a_live_forecast_equals_the_backtest_and_one_window_is_enough(full):
    origin = CUT + 100 * HOUR
    many = full.predict(READINGS, CUT, components=True)
    known = READINGS[READINGS.time <= origin + 12 * HOUR].copy()
    known.loc[known.time > origin, ["PM2.5", "wd", "WSPM"]] = np.nan
    live = full.predict(known, components=True)
    assert_frame_equal(live, many[many.origin == origin].reset_index(drop=True), rtol=1e-4)
    recent = known[known.time > origin - full.window_]
    short, names = full.predict(recent, components=True), list(full.components_)
    assert_frame_equal(short[names], live[names], rtol=1e-4)
    np.testing.assert_allclose(short.forecast, live.forecast, rtol=0.05)  # less drift is seen
    with pytest.raises(ValueError, match="Pass more history"):
        full.predict(recent[recent.time > recent.time.min()])


def test_variables_known_ahead_are_used_and_required():
    noise = np.random.default_rng(0).normal(0, 5, len(READINGS))
    readings = READINGS.assign(outlook=READINGS["PM2.5"] + noise)
    fits = [
        small(known_ahead=names).fit(readings[readings.time < CUT]) for names in ([], "outlook")
    ]
    plain, informed = (f.backtest(readings).scores.loc[(12, "forecast"), "rmse"] for f in fits)
    assert informed < 0.5 * plain
    with pytest.raises(ValueError, match="'outlook' is known ahead"):
        fits[1].predict(readings)


def test_saving_changes_nothing(full, tmp_path):
    full.save(tmp_path / "city.fnn")
    for copy in (composite.load(tmp_path / "city.fnn"), pickle.loads(pickle.dumps(full))):
        assert_frame_equal(
            copy.predict(READINGS, CUT, components=True),
            full.predict(READINGS, CUT, components=True),
            check_exact=True,
        )
        assert_frame_equal(copy.leaderboard_, full.leaderboard_)
        assert_frame_equal(copy.coefficient("TEMP"), full.coefficient("TEMP"))


def test_units_and_names_change_nothing_else(model):
    def convert(table):
        table = table.assign(**{"PM2.5": table["PM2.5"] * 1e-9, "TEMP": table.TEMP * 1e9})
        return table.rename(columns={"PM2.5": "$dust", "time": "when", "station": "site"})

    stations = STATIONS.rename(columns={"station": "site"})
    other = small(target="$dust", time="when", station="site", stations=stations)
    table, expected = (
        other.fit(convert(TRAINING)).predict(convert(READINGS)),
        model.predict(READINGS),
    )
    np.testing.assert_allclose(
        table.iloc[:, 4:].drop(columns="status") * 1e9,
        expected.iloc[:, 4:].drop(columns="status"),
        rtol=2e-3,
    )


def test_a_signed_target_may_be_negative():
    cold = READINGS.assign(TEMP=READINGS.TEMP - 50)
    parts = [FunctionalNetwork(steps=100), Trees(n_trees=40), "autoregression"]
    result = small(target="TEMP", components=parts).fit(cold[cold.time < CUT]).backtest(cold)
    assert (result.forecasts.upper < 0).all()
    assert (result.scores.loc[12].skill.drop("persistence") > 0).all()


@pytest.mark.parametrize(
    ("step", "horizons", "hours"), [("D", ("1D", 48), [24, 48]), ("15min", 0.25, [0.25])]
)
def test_other_steps_and_one_nameless_station(step, horizons, hours):
    one = READINGS[READINGS.station == STATIONS.station[0]].drop(columns="station")
    one = one.assign(time=pd.date_range("2020", periods=len(one), freq=step, tz="Europe/Rome"))
    parts = every_component()
    fitted = small(horizons=horizons, stations=None, components=parts).fit(one[:-100])
    assert fitted.predict(one).horizon.tolist() == hours
    assert fitted.backtest(one).scores.loc[(hours[0], "forecast"), "skill"] > -0.1


def test_late_silent_and_new_stations(model):
    first, second = STATIONS.station[:2]
    late = TRAINING[(TRAINING.station != first) | (TRAINING.time > CUT - 48 * HOUR)].copy()
    late.loc[late.station == second, "PM2.5"] = np.nan
    parts = [*small().components, "climatology", Trees(n_trees=5)]
    table = small(components=parts).fit(late).predict(READINGS)
    assert set(table.station) == set(STATIONS.station) - {second}

    with pytest.warns(UserWarning, match=f"'{first}' gave no 'PM2.5'"):
        assert model.predict(READINGS[READINGS.station != first]).forecast.notna().sum() == 8
    new = READINGS[READINGS.station == first].assign(station="new")
    with pytest.warns(UserWarning, match="'new' were seen in training"):
        assert_frame_equal(model.predict(pd.concat([READINGS, new])), model.predict(READINGS))


def test_two_stations_at_one_spot():
    stations = STATIONS.assign(lon=5.0, lat=[50, 50, 50.1, 50.2])
    parts = ["ridge", GridConvLSTM(hidden_channels=4, steps=2)]
    table = small(stations=stations, components=parts).fit(TRAINING).predict(READINGS)
    assert table.forecast[0] != table.forecast[1]


def test_time_zones_at_prediction(model):
    zoned = READINGS.assign(time=READINGS.time.dt.tz_localize("Asia/Kolkata"))
    fitted = small().fit(zoned[READINGS.time < CUT])
    table = fitted.predict(zoned.assign(time=zoned.time.dt.tz_convert("UTC")))
    assert_frame_equal(table, fitted.predict(zoned))
    np.testing.assert_array_equal(table.forecast, model.predict(READINGS).forecast)
    with pytest.raises(ValueError, match="no time zone"):
        fitted.predict(READINGS)
    with pytest.raises(ValueError, match="training times had none"):
        model.predict(zoned)


def test_bad_readings_at_prediction(model):
    with pytest.raises(ValueError, match="no column 'TEMP'"):
        model.predict(READINGS.drop(columns="TEMP"))
    typo = READINGS[-1:].assign(time=pd.Timestamp("2120-01-01"))
    with pytest.raises(ValueError, match="2120"):
        model.predict(pd.concat([READINGS, typo]))
    with pytest.raises(ValueError, match="day or month comes first"):
        model.predict(READINGS, start="10/02/2020")
    with pytest.warns(UserWarning, match="No station gave 'TEMP'"):
        model.predict(READINGS.assign(TEMP=np.nan), CUT)
    with pytest.raises(ValueError, match="no origin"):
        model.predict(READINGS, start="2031")
    coded, blank = (
        READINGS.assign(TEMP=READINGS.TEMP.mask(READINGS.index % 5 == 0, v)) for v in (-999, np.nan)
    )
    assert_frame_equal(model.predict(coded.assign(extra="x")), model.predict(blank))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "target must name"),
        ({"horizons": (0,)}, "positive number of hours"),
        ({"horizons": 1.5}, "multiple of the readings' step"),
        ({"horizons": "20D"}, "longer record"),
        ({"components": ["tres"]}, "Did you mean 'trees'"),
        ({"components": ["ridge", "ridge"]}, "name of its own"),
        ({"components": []}, "at least one"),
        ({"composition": "dbnc"}, "Did you mean 'dbcn'"),
        ({"known_ahead": ["PM2.5"]}, "cannot be known ahead"),
        ({"variables": ["TEMPS"]}, "Did you mean 'TEMP'"),
        ({"timezone": "Nowhere"}, "timezone must name a zone"),
        ({"cv": 1}, "cv must be"),
    ],
)
def test_bad_options_leave_the_model_unfitted(options, message):
    unfitted = small(**options)
    with pytest.raises(ValueError, match=message):
        unfitted.fit(TRAINING)
    with pytest.raises(NotFittedError):
        unfitted.predict(READINGS)


def test_a_constant_target():
    flat = TRAINING.assign(**{"PM2.5": 7.0})
    table = small(components=every_component()).fit(flat).predict(flat)
    np.testing.assert_allclose(table.iloc[:, 4:].drop(columns="status"), 7, atol=1e-3)


@pytest.mark.parametrize("composition", ["bbcn", "exhaustive", composite.DBCN(delta=1e6)])
def test_compositions(composition):
    fitted = small(composition=composition).fit(TRAINING)
    assert list(fitted.compositions_) == [3, 12]
    assert type(fitted.compositions_[3]).__name__.lower() in str(composition).lower()
    assert fitted.backtest(READINGS).scores.loc[(12, "forecast"), "skill"] > 0


def test_recomposing_equals_a_fresh_fit(model):
    before, fresh = model.predict(READINGS), small(composition=composite.DBCN(delta=1e6))
    other = model.recompose(READINGS, fresh.composition)
    assert_frame_equal(other.predict(READINGS), fresh.fit(TRAINING).predict(READINGS), rtol=1e-5)
    assert_frame_equal(other.leaderboard_, fresh.leaderboard_, rtol=1e-5)
    assert_frame_equal(model.predict(READINGS), before)
    assert not other.predict(READINGS).equals(before)
    with pytest.raises(ValueError, match="needs the training readings"):
        model.recompose(READINGS[READINGS.time >= CUT], "bbcn")


class Outlook(JointComponent):
    """Reads two variables known ahead, through a network that starts out blind to the second."""

    def module(self, layout, horizon):
        network = torch.nn.Linear(2, 1, bias=False)
        network.weight.data = torch.tensor([[0.1, 0.0]])
        return network

    def rows(self, data, origins, horizon):
        return data.inputs[origins + horizon, 0][:, data.layout.columns(["noise", "signal"])]


def test_an_auxiliary_network_trains_with_its_node():
    noise, signal = np.random.default_rng(0).normal(size=(2, 1500))
    table = pd.DataFrame({"time": pd.date_range("2020", periods=1500, freq="h"), "y": signal})
    table = table.assign(noise=noise, signal=signal)
    options = {"components": ["climatology", Outlook()], "known_ahead": ["noise", "signal"]}
    composition = composite.Flat(activations="linear")
    fitted = small(target="y", stations=None, horizons=3, composition=composition, **options)
    scores = fitted.fit(table[:1200]).backtest(table).scores
    assert scores.loc[(3, "forecast"), "rmse"] < 0.5  # 1 if the network keeps its first weights


def test_the_default_components_beat_persistence_in_any_number_of_threads():
    fitted = Forecaster("PM2.5", 12, STATIONS, cv=2, random_state=0).fit(TRAINING)
    assert {*fitted.components_, *fitted.trials_} == set(default_components()) - {"neural_ar"}
    assert fitted.backtest(READINGS).scores.loc[(12, "forecast"), "skill"] > 0
    expected = fitted.predict(READINGS, components=True)
    with ThreadPoolExecutor(4) as pool:
        for table in pool.map(lambda _: fitted.predict(READINGS, components=True), range(16)):
            assert_frame_equal(table, expected)


def test_a_level_that_the_residuals_cannot_support_is_refused(model):
    with pytest.raises(ValueError, match="support a level of at most"):
        model.predict(READINGS, level=0.9999)


def test_a_composition_keeps_its_own_options():
    own = composite.DBCN(cv=4, random_state=5)
    fitted = small(composition=own).fit(TRAINING).compositions_[3]
    assert (fitted.cv.n_splits, fitted.cv.gap, fitted.random_state) == (4, 36, 5)
    in_sample = small(composition=composite.DBCN(edges="in_sample")).fit(TRAINING)
    assert 0.7 < in_sample.backtest(READINGS).scores.loc[(12, "forecast"), "coverage"] < 0.98


def test_regressors_with_a_log_link_or_an_earlier_fit():
    warm = READINGS.assign(TEMP=READINGS.TEMP + 50)
    fitted = small(target="TEMP", components=[PoissonRegressor()]).fit(warm[warm.time < CUT])
    assert fitted.backtest(warm).scores.loc[(12, "poissonregressor"), "skill"] > 0
    with pytest.warns(UserWarning, match="'old' is fitted already"):
        small(components={"old": LinearRegression().fit([[1], [2]], [1, 2])}).fit(TRAINING)


def test_a_saved_component_is_reused_frozen(tmp_path):
    small(components=[Trees(n_trees=20)], horizons=(3, 6, 12)).fit(TRAINING).save(tmp_path / "t")
    alone = composite.load(tmp_path / "t")
    both = clone(small(components={"old": alone, "ridge": "ridge"})).fit(TRAINING)
    own, reused = alone.predict(READINGS), both.predict(READINGS, components=True)
    np.testing.assert_allclose(reused.old, own.forecast[own.horizon != 6], rtol=1e-6)
    # Its edges are fitted on the forecasts of copies that never saw those times.
    held_out = alone.leaderboard_.loc[(12, "trees"), "rmse"]
    assert both.leaderboard_.loc[(12, "old"), "rmse"] == pytest.approx(held_out, rel=0.02)
    with pytest.raises(ValueError, match="'old' lacks the horizons 24"):
        small(components={"old": alone}, horizons=24).fit(TRAINING)


def test_a_backtest_keeps_out_of_every_training_period(model):
    with pytest.raises(ValueError, match="inside the training period"):
        model.backtest(READINGS, CUT - 2 * HOUR)
    earlier = small(components={"old": model}).fit(TRAINING[TRAINING.time < CUT - 99 * HOUR])
    with pytest.raises(ValueError, match="inside the training period"):
        earlier.backtest(READINGS, CUT - 2 * HOUR)


def test_refits_learn_from_the_past_only(model):
    table = model.backtest(READINGS, CUT, refit="8D").forecasts
    second = CUT + pd.Timedelta(days=8)
    refitted = small().fit(READINGS[READINGS.time <= second])
    parts = [model.backtest(READINGS, CUT, second), refitted.backtest(READINGS, second)]
    assert_frame_equal(table, pd.concat([part.forecasts for part in parts], ignore_index=True))


def test_held_out_forecasts_give_the_leaderboard(model):
    scores = model.held_out(READINGS).scores
    assert scores.loc[(12, "ridge"), "rmse"] == pytest.approx(
        model.leaderboard_.loc[(12, "ridge"), "rmse"], rel=1e-4
    )


class Spy(ReadyComponent):
    """Saves each fold that it is given, and is interrupted at the third unless told to go on."""

    def __init__(self, folder):
        self.folder = folder

    def fit(self, data, task):
        count = len(list(Path(self.folder).glob("*.npz")))
        if count == 2 and not Path(self.folder, "go on").exists():
            raise KeyboardInterrupt
        np.savez(Path(self.folder, str(count)), *task.folds[0])
        self.inner_ = Persistence().fit(data, task)
        return self

    def predict(self, data, origins):
        return self.inner_.predict(data, origins)


def test_an_interrupted_fit_resumes_and_stale_work_is_not_reused(tmp_path):
    parts = ["ridge", Spy(str(tmp_path))]
    resumable = small(components=parts, checkpoint=tmp_path / "work")
    with pytest.raises(KeyboardInterrupt):
        resumable.fit(TRAINING)
    assert not hasattr(resumable, "model_")
    (tmp_path / "go on").touch()
    table = resumable.set_params(verbose=True).fit(TRAINING).predict(READINGS)
    folds = [dict(np.load(path)).values() for path in tmp_path.glob("*.npz")]
    assert len(folds) == 3
    assert all(np.abs(train[:, None] - test).min() > 12 + 24 for train, test in folds)
    assert_frame_equal(table, small(components=parts).fit(TRAINING).predict(READINGS))
    resumable.fit(TRAINING.assign(TEMP=TRAINING.TEMP.shift(fill_value=0)))
    assert len(list(tmp_path.glob("*.npz"))) == 9


def test_workers_give_the_same_model(model):
    table = small(n_jobs=2).fit(TRAINING).predict(READINGS)
    assert_frame_equal(table, model.predict(READINGS), rtol=1e-4)


class Broken(Persistence):
    def predict(self, data, origins):
        return super().predict(data, origins) * np.nan


def test_a_component_that_gives_nan_is_named():
    with pytest.raises(FloatingPointError, match="'broken'"):
        small(components=["ridge", Broken()]).fit(TRAINING)


def test_a_long_horizon_does_not_blunt_the_functional_network_at_a_short_one():
    readings, _ = make_city(n_stations=6, n_days=60)
    split, rmse = readings.time.quantile(0.7).floor("D"), []
    for horizons in (3, (3, 48)):
        model = Forecaster("PM2.5", horizons, components=["functional"], cv=2, random_state=0)
        scores = model.fit(readings[readings.time < split]).backtest(readings, split).scores
        rmse.append(scores.rmse.unstack("horizon").loc["functional", 3])
    assert rmse[1] < 1.15 * rmse[0]
