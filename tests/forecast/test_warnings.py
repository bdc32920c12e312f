"""The predictive distribution, and how forecasts keep up with drift, episodes and stations."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from composite import Forecaster, plot
from composite.forecast import Column, Nowcast, ReadyComponent, registry
from composite.forecast.distribution import ErrorDistribution, Predictive, Request
from composite.forecast.reading import Reader

HOUR, DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
START = pd.Timestamp("2021")


def city(count, step=HOUR, memory=0.95, sigma=0.6, stations="ABC", seed=0):
    """A log-normal level around 20, which the stations share."""
    random = np.random.default_rng(seed)
    level = signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=count))
    values = 20 * np.exp(sigma * level + random.normal(0, 0.1, (len(stations), count)))
    times = pd.date_range(START, periods=count, freq=step)
    wide = pd.DataFrame(values.T, times.rename("time"), pd.Index(list(stations), name="station"))
    return wide.stack().rename("pm").reset_index()


def fit(readings, days, horizons=(1, 24), components=("ridge", "persistence"), cv=3):
    model = Forecaster("pm", horizons, components=list(components), cv=cv, random_state=0)
    return model.fit(readings[readings.time < START + days * DAY])


READINGS = city(24 * 200)


@pytest.fixture(scope="module")
def model():
    return fit(READINGS, 100)


@pytest.fixture(scope="module")
def result(model):
    return model.backtest(READINGS, quantiles=[0.05, 0.5, 0.95], above=40)


def test_the_distribution_matches_a_known_one():
    random = np.random.default_rng(0)
    forecast = random.uniform(-5, 5, (20_000, 1))
    errors = ErrorDistribution.learn(forecast, forecast + random.normal(0, 2, forecast.shape))
    predictive = Predictive([errors], np.ones((1, 1, 1)), gain=3.0, offset=100.0)
    found = Request.of(0.8, 0.3, 109).columns(predictive, np.full((1, 1, 1), 103.0))
    truth = stats.norm(103, 6)
    for name, probability in ("lower", 0.1), ("q0.3", 0.3), ("upper", 0.9):
        assert found[name].item() == pytest.approx(truth.ppf(probability), abs=0.6)
    assert found["above_109"].item() == pytest.approx(truth.sf(109), abs=0.02)
    assert found["crps"].item() == pytest.approx(6 * (2**0.5 - 1) / np.pi**0.5, rel=0.1)


def test_quantiles_chances_and_intervals_agree(model, result):
    table = result.forecasts
    np.testing.assert_allclose(table[["lower", "upper"]], table[["q0.05", "q0.95"]])
    assert (table.observed < table["q0.5"])[table.horizon == 1].mean() == pytest.approx(
        0.5, abs=0.05
    )
    assert ((table["q0.5"] > 40) == (table.above_40 > 0.5)).all()
    limit = model.predict(READINGS, quantiles=0.8)["q0.8"][0]
    assert model.predict(READINGS, above=limit).filter(like="above").iloc[0, 0] == pytest.approx(
        0.2
    )
    assert (model.predict(READINGS, above=-1)["above_-1"] == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": [10, 90]}, "Each of quantiles must be a number in"),
        ({"quantiles": 1e-6}, "support no quantile"),
        ({"above": ["high"]}, "Each of above must be a number"),
        ({"above": np.nan}, "Each of above must be a number"),
    ],
)
def test_bad_requests_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.predict(READINGS, **options)


def test_warnings_are_scored_as_scikit_learn_would(result):
    scores = result.exceedances(40, 0.6, by="season")
    spring = result.forecasts.query("horizon == 1 and time.dt.month <= 5").dropna()
    above, own = spring.observed > 40, scores.loc[1, "MAM", "warning"]
    brier = metrics.brier_score_loss(above, spring.above_40)
    assert own.csi == pytest.approx(metrics.jaccard_score(above, spring.above_40 > 0.6))
    assert own.brier_skill == pytest.approx(1 - brier / above.var(ddof=0))
    assert own.brier_skill > 0.5
    seasonal = result.by_season.loc[1, "MAM", "forecast"]
    assert seasonal.crps == pytest.approx(spring.crps.mean())
    assert seasonal.bias == pytest.approx((spring.forecast - spring.observed).mean())
    assert result.models == ["forecast", "ridge", "persistence"]
    with pytest.raises(ValueError, match="Run it with above=50"):
        result.exceedances(50, 0.3)


def test_the_reliability_diagram(result):
    rows = result.forecasts.query("horizon == 1").dropna()
    shares, chances = calibration_curve(rows.observed > 40, rows.above_40, n_bins=5)
    line = plot.reliability(result, 40, bins=5).lines[1]
    np.testing.assert_allclose(line.get_data(), [chances, shares])
    np.testing.assert_allclose(shares, chances, atol=0.1)


def test_forecasts_and_intervals_follow_an_episode(model):
    last = READINGS.time > READINGS.time.max() - DAY
    for level in 300, 900:
        smoke = READINGS.pm.mask(last, level * np.exp(np.sin(READINGS.index) / 50))
        soon = model.predict(READINGS.assign(pm=smoke)).query("horizon == 1")
        np.testing.assert_allclose(soon.forecast, level, rtol=0.15)
        assert ((soon.lower < 0.9 * level) & (soon.upper > 1.1 * level)).all()


def test_a_peak_that_will_have_passed_is_left_to_the_composite(model):
    last = READINGS.time > READINGS.time.max() - 2 * HOUR
    peak = READINGS.assign(pm=READINGS.pm.mask(last, 180 + READINGS.index % 7))
    plain = copy.copy(model)
    plain.model_ = replace(model.model_, extrapolation=None)
    soon, later = (model.predict(peak).forecast / plain.predict(peak).forecast)[[0, 5]]
    assert abs(soon - 1) > 0.01
    assert later == 1


def test_a_silent_station_gets_an_interval_that_holds(model):
    silent = (READINGS.station == "A") & (READINGS.time.dt.day % 3 == 0)
    found = model.predict(READINGS.assign(pm=READINGS.pm.mask(silent)), START + 150 * DAY)
    found = found.query("horizon == 1 and status.str.contains('filled')").merge(READINGS)
    assert found.pm.between(found.lower, found.upper).mean() > 0.865


def test_a_stuck_value_is_not_carried_on_once_it_is_screened(model):
    stuck = (READINGS.station == "A") & (READINGS.time > READINGS.time.max() - 14 * HOUR)
    with pytest.warns(UserWarning, match="screened out"):
        found = model.predict(READINGS.assign(pm=READINGS.pm.mask(stuck, 0)), components=True)
    for column in "forecast", "persistence":
        assert found[column][0] == pytest.approx(found[column][1:3].mean(), rel=0.25)


def test_a_gap_at_one_station_shows_in_its_daily_status_alone():
    readings = READINGS[READINGS.time <= START + 40 * DAY + 8 * HOUR]
    model = Forecaster("pm", "1D", daily="mean", issued_at=8, components=["persistence"], cv=2)
    gap = (readings.station == "A") & (readings.time.max() - readings.time).between(HOUR, DAY / 2)
    whole, found = model.fit(readings).predict(readings), model.predict(readings[~gap])
    assert found.status.tolist() == ["stale: pm", "ok", "ok"]
    np.testing.assert_allclose(found.forecast[1:], whole.forecast[1:], rtol=0.02)


def test_the_chance_of_any_rain_is_its_share():
    random = np.random.default_rng(0)
    forecast = random.uniform(0.1, 0.5, (8000, 1))
    rain = (random.random(forecast.shape) < forecast) * random.exponential(1, forecast.shape)
    chances = ErrorDistribution.learn(forecast, rain).probability_above(np.array([0.2, 0.4]), 0)
    np.testing.assert_allclose(chances, [0.2, 0.4], atol=0.04)


def test_errors_from_few_spells_are_widened():
    errors = np.random.default_rng(0).normal(size=(10, 1)).repeat(30, axis=0)
    widths = [
        np.ptp(ErrorDistribution.learn(0 * own, own).quantile(np.zeros(1), [0.1, 0.9]))
        for own in (errors, np.random.default_rng(1).permutation(errors))
    ]
    assert widths[0] / widths[1] == pytest.approx(1.2)


def test_a_coarse_run_is_interpolated_and_a_failed_one_left_out():
    readings, now = READINGS[READINGS.time <= START + 20 * DAY], START + 20 * DAY
    runs = pd.DataFrame({"issued": pd.date_range(START, now)})
    runs = runs.merge(pd.DataFrame({"lead": range(0, 49, 6)}), "cross")
    runs = runs.assign(time=runs.issued + runs.lead * HOUR, cmaq=20 + runs.pop("lead"))
    model = Forecaster("pm", (2, 7), components=[Column("cmaq")], run_time="issued", cv=2)
    found = model.fit([readings, runs]).predict([readings, runs], components=True)
    assert found.cmaq[::3].tolist() == [22, 27]
    for factor in 0, 1000:
        failed = runs.assign(cmaq=runs.cmaq.mask(runs.issued == now, factor * runs.cmaq))
        with pytest.warns(UserWarning, match="earlier ones stand in"):
            assert model.predict([readings, failed], components=True).cmaq[::3].tolist() == [46, 51]


def test_another_unit_than_in_training_is_refused():
    feed = READINGS[:1500].rename(columns={"pm": "value"}).assign(parameter="pm", unit="ppb")
    with pytest.raises(ValueError, match="'pm' is in 'ug/m3', but was in 'ppb'"):
        fit(feed, 30, 1, ["persistence"]).predict(feed.assign(unit="ug/m3"))


def test_one_wild_station_is_not_mixed_into_the_others():
    model = fit(READINGS, 40, 1, ["persistence"])
    wild = (READINGS.station == "A") & (READINGS.time > START + 190 * DAY)
    calm, found = (model.predict(READINGS.assign(pm=READINGS.pm + n * wild)) for n in (0, 600))
    np.testing.assert_allclose(found.forecast[1:], calm.forecast[1:], rtol=0.15)


def test_rare_showers_that_no_component_foresees_get_a_small_forecast():
    random, rain = np.random.default_rng(0), city(1200).sort_values(["station", "time"])
    rain["pm"] = (random.random(3600) < 0.01) * random.exponential(2, 3600).round(1)
    model = fit(rain, 40, components=["ridge", "persistence", "nowcast"], cv=2)
    assert not all(composition.used_ for composition in model.compositions_.values())
    assert model.predict(rain).forecast.between(0, 0.1).all()


def test_a_price_that_turns_negative_is_followed(model):
    last = READINGS.time > READINGS.time.max() - 3 * DAY
    prices = READINGS.pm.mask(last, np.sin(READINGS.index) - 15)
    soon = model.predict(READINGS.assign(pm=prices)).query("horizon == 1")
    assert ((soon.lower < -15) & (soon.upper < 0)).all()


@pytest.mark.parametrize("signed", [False, True])
def test_a_lasting_change_of_level_is_followed(signed):
    readings = city(1500, DAY, memory=0.3, sigma=0.3)
    later = readings.time >= START + 1000 * DAY
    readings["pm"] = readings.pm - 20 - 6 * later if signed else readings.pm * (1 - 0.3 * later)
    model = fit(readings, 1000, "2D", ["climatology"])
    bias = model.backtest(readings, START + 1150 * DAY).scores.bias[48]
    assert bias["climatology"] > 5
    assert abs(bias["forecast"]) < 0.4 * bias["climatology"]


def test_half_a_year_of_history_gives_the_backtest_exactly(model, result):
    origin = START + 195 * DAY
    live = model.predict(READINGS[READINGS.time.between(origin - 182 * DAY, origin)], above=40)
    replayed = result.forecasts[result.forecasts.origin == origin].reset_index(drop=True)
    pd.testing.assert_frame_equal(live, replayed[live.columns], rtol=1e-4)


def test_a_long_request_is_cut_up_and_an_impossible_one_refused(model, monkeypatch):
    whole = model.predict(READINGS, START + 199 * DAY, above=40)
    monkeypatch.setattr("composite.forecast.model.FORECASTS_AT_ONCE", 50)
    parts = model.predict(READINGS, START + 199 * DAY, above=40)
    pd.testing.assert_frame_equal(parts, whole)
    assert parts.attrs == whole.attrs
    monkeypatch.setattr("os.sysconf", lambda name: 3000, raising=False)  # 9 MB
    with pytest.raises(ValueError, match="forecasts would take about"):
        model.predict(READINGS, START + 100 * DAY, above=range(100))


def test_drift_does_not_spoil_a_forecast_that_is_already_right():
    readings = READINGS.assign(agency=READINGS.pm * (1 + np.sin(READINGS.index) / 500))
    scores = fit(readings, 100, 24, [Column("agency")]).backtest(readings).scores.rmse[24]
    assert scores["forecast"] < 0.01 * scores["persistence"]


def test_intervals_follow_the_season_and_the_station():
    readings = city(3300, DAY, memory=0, sigma=0)
    winter = 1 + 0.6 * np.cos(2 * np.pi * readings.time.dt.day_of_year / 365)
    readings["pm"] = 20 * (readings.pm / 20) ** (winter * (1 + (readings.station == "A")))
    result = fit(readings, 1500, "1D", ["climatology"]).backtest(readings)
    for table in result.by_season, result.by_station:
        np.testing.assert_allclose(table.coverage.dropna(), 0.9, atol=0.04)


@pytest.mark.parametrize("change", [0.5, 1.5])
def test_intervals_follow_a_calm_or_an_unsettled_spell(change):
    readings, start = city(1700, DAY, memory=0, sigma=0.3), START + 1100 * DAY
    model = fit(readings, 1000, "2D", ["climatology"])
    changed = readings.assign(pm=20 * (readings.pm / 20) ** change)
    usual, found = (model.predict(table, start) for table in (readings, changed))
    ratio = (found.upper - found.lower).mean() / (usual.upper - usual.lower).mean()
    assert ratio == pytest.approx(np.sqrt((1 + change**2) / 2), rel=0.1)  # half is the prior's


def test_a_station_on_another_scale_costs_the_others_nothing():
    readings, scores = READINGS[READINGS.time < START + 70 * DAY], []
    for factor in 1, 25:
        scaled = readings.assign(pm=readings.pm.mask(readings.station == "A", readings.pm * factor))
        model = fit(scaled, 50, 3, ["ridge", "autoregression", "climatology", Nowcast(steps=50)])
        scores.append(model.backtest(scaled).by_station.loc[3][["rmse", "crps"]])
    ratios = scores[1] / scores[0]
    np.testing.assert_allclose(ratios.loc[["B", "C"]], 1, rtol=0.03)
    np.testing.assert_allclose(ratios.loc["A"], 25, rtol=0.03)


def test_the_nowcast_sees_what_the_wind_brings():
    readings = city(1500, memory=0.5, stations="AB").assign(wd="W", WSPM=2.0)
    first, second = (readings.station == name for name in "AB")
    west = np.arange(1500) // 37 % 2 == 0
    source = readings.pm[first].to_numpy()
    readings.loc[first, "pm"] = np.where(west, source, np.roll(source, 1))
    readings.loc[second, "pm"] = np.where(west, np.roll(source, 1), source)
    readings["wd"] = np.where(west, "W", "E").repeat(2)
    stations = pd.DataFrame({"station": ["A", "B"], "lon": [3.0, 3.1], "lat": 50.0})
    model = Forecaster("pm", 1, stations, components=["nowcast", "ridge"], cv=2, random_state=0)
    errors = model.fit(readings[:2400]).backtest(readings).scores.rmse[1]
    assert errors["nowcast"] < 0.9 * errors["ridge"]


class Seer(ReadyComponent):
    """Knows the future if ``sighted``, and otherwise nothing."""

    sighted = True

    def fit(self, data, task):
        return self

    def predict(self, data, origins):
        return np.nan_to_num(data.future(origins, [3])) * self.sighted


@pytest.mark.parametrize("sighted", [True, False])
def test_a_component_on_trial_gets_its_other_folds_only_if_it_helps(monkeypatch, sighted):
    monkeypatch.setattr(Seer, "sighted", sighted)
    monkeypatch.setitem(registry.COMPONENTS, "seer", Seer)
    monkeypatch.setattr(registry, "DEFAULTS", ("ridge", "seer"))
    monkeypatch.setattr(registry, "ON_TRIAL", ("seer",))
    model = fit(READINGS, 25, 3, ["default"])
    assert model.trials_["seer"] == pytest.approx(float(sighted), abs=1e-3)
    assert len(model.components_.get("seer", [])) == 3 * sighted
    assert len(fit(READINGS, 25, 3, ["default", "seer"]).components_["seer"]) == 3


@pytest.mark.parametrize(("horizon", "apart", "tried"), [(6, 0.1, 1), (24, 0.1, 0), (24, 2, 1)])
def test_the_convlstm_is_tried_where_a_map_can_show_what_comes(horizon, apart, tried):
    stations = pd.DataFrame({"station": [*"ABC"], "lon": [0, 0, apart], "lat": [50, 50.1, 50]})
    data = Reader.learn(READINGS[:900], "pm", stations=stations)[1]
    assert ("convlstm" in registry.resolve_components(None, data, horizon)) == tried


@pytest.mark.parametrize(("days", "wanted"), [(200, False), (280, True)])
def test_the_neural_autoregression_needs_nine_months(days, wanted):
    data = Reader.learn(city(days, DAY), "pm")[1]
    assert ("neural_ar" in registry.resolve_components(None, data, 1)) == wanted


def test_a_spare_row_of_the_station_table_is_named():
    stations = pd.DataFrame({"name": [*"ABC", "School"], "lon": [0, 0.1, 0.2, 0.1], "lat": 50})
    with pytest.warns(UserWarning, match="stations lists 'School'.*at=places"):
        Reader.learn(READINGS[:900], "pm", stations=stations)


def test_the_coefficient_of_rain_is_the_answer_to_a_unit():
    readings, random = city(2400, stations="A", sigma=0.2), np.random.default_rng(2)
    readings["rain"] = (random.random(2400) < 0.03) * random.exponential(1.5, 2400)
    readings["pm"] *= np.exp(-0.35 * signal.lfilter([0, 1], [1, -0.9], readings.rain**0.5))
    model, wet = fit(readings, 100, 3, ["functional"]), readings.index % 48 == 0
    before, after = (
        model.predict(table, START + 8 * DAY, components=True).functional[::48]
        for table in (readings, readings.assign(rain=readings.rain + wet))
    )
    last_hour = model.coefficient("rain").estimate.iloc[-1] / 2  # the trapezoid's end
    assert last_hour == pytest.approx((after - before).mean(), rel=0.5)  # to first order
