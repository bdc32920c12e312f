"""The ConvLSTM and the paper's networks as ready components."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

from composite.datasets import make_city
from composite.forecast.components import sequence
from composite.forecast.components.base import Task
from composite.forecast.components.convlstm import GridConvLSTM
from composite.forecast.components.paper import (
    VARIANTS,
    OneHorizon,
    PaperAuxiliary,
    PaperNetwork,
    Windows,
    paper_components,
)
from composite.forecast.reading import Reader
from composite.forecast.station_array import StationArray
from fnn.storage import load, save
from fnn.training import Adam, Fold, Shampoo, train

HORIZONS = (6, 24)
PAPER = paper_components(["wind", "rain"], cell_km=5, steps=2, window_hours=4)
COMPONENTS = {"convlstm": GridConvLSTM(steps=3)} | {f: PAPER[f] for f in PAPER if f != "f6"}


def toy(n_stations=4, n_targets=3, n_rows=400, freq="h"):
    """The last stations are a second network, which reports the weather every sixth row."""
    rng = np.random.default_rng(0)
    values = rng.gamma(4, 5, (n_rows, n_stations, 3))
    values[rng.random(values.shape) < 0.05] = np.nan
    values[:, n_targets:, 0] = values[np.arange(n_rows) % 6 > 0, n_targets:] = np.nan
    return StationArray.from_values(
        values,
        pd.date_range("2021-03-20", periods=n_rows, freq=freq, tz="Europe/London"),
        variables=["level", "wind", "rain"],
        known_ahead=["rain"],
        coordinates=rng.uniform(0, 20, (n_stations, 2)),
    )


def fitted(component, data, device="cpu", origins=None, horizons=HORIZONS):
    origins = np.arange(120, 300) if origins is None else origins
    task = Task(horizons, (Fold(origins, origins[:0]),), seed=0, device=device)
    return clone(component).fit(data, task)


@pytest.fixture(scope="module")
def data():
    return toy()


@pytest.fixture(scope="module", params=COMPONENTS)
def model(request, data):
    """Shaken, so that every input has an effect whatever so short a training made of it."""
    model = fitted(COMPONENTS[request.param], data)
    torch.manual_seed(0)
    for weight in model.networks_[0].parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    return model


@pytest.mark.parametrize("origin", [300, 307, 341])
def test_no_forecast_sees_the_future(model, data, origin):
    values, origins = data.values.copy(), np.arange(290, 370)
    values[origin + 1 :, :, :2] = values[origin + 1 :, :, :2] * 3 + 7
    values[origin + 1 + max(HORIZONS) :] = 0
    before, after = (model.predict(d, origins) for d in (data, replace(data, values=values)))
    np.testing.assert_array_equal(before[origins <= origin], after[origins <= origin])
    if getattr(model, "kind", None) != "calendar":
        assert (before[origins > origin] != after[origins > origin]).any()


def test_f6_sees_only_what_is_known_ahead(data):
    values, origins, f6 = data.values.copy(), np.array([300]), PAPER["f6"]
    rows = f6.rows(data, origins, 6)
    values[301:, :, :2] += 50
    np.testing.assert_array_equal(f6.rows(replace(data, values=values), origins, 6), rows)
    values[301:, :, 2] += 50
    assert (f6.rows(replace(data, values=values), origins, 6) != rows).any()
    outputs = f6.module(data.layout, 6)(torch.from_numpy(f6.rows(data, np.arange(300), 6)))
    assert outputs.shape == (300, 3)
    assert outputs.min() >= 0


@pytest.mark.parametrize("name", ["f1", "f3", "f5"])
def test_a_network_gives_the_same_from_separate_windows(data, name):
    model, origins = fitted(COMPONENTS[name], data), np.array([130, 131, 200, 345])
    network, expected = OneHorizon(model.networks_[0], 1, 1.0), model.predict(data, origins)[:, 1]
    np.testing.assert_allclose(network(*Windows(data, 9)[origins]).detach(), expected, rtol=1e-4)
    np.testing.assert_array_equal(network.forecast(data, origins), expected)


def test_a_forecast_needs_only_its_window_and_no_other_origin(model, data):
    origins, window = np.arange(300, 372), model.window(data.layout)
    together = model.predict(data, origins)
    for origin in origins[::7]:
        rows = slice(origin + 1 - window, origin + 1 + max(HORIZONS))
        short = StationArray(data.layout, data.times[rows], data.values[rows])
        vars(short)["inputs"] = data.inputs[rows]
        alone = model.predict(short, np.array([window - 1]))
        np.testing.assert_allclose(alone[0], together[origin - 300], rtol=1e-4, atol=1e-4)


def test_saving_changes_nothing(model, data, tmp_path):
    save(model, tmp_path / "model.fnn")
    origins = np.arange(300, 320)
    again = load(tmp_path / "model.fnn").predict(data, origins)
    np.testing.assert_array_equal(again, model.predict(data, origins))


@pytest.mark.parametrize("name", ["convlstm", "f1", "f3"])
def test_a_fit_sees_nothing_after_its_last_target(data, name):
    values, origins = data.values.copy(), np.arange(200, 260)
    values[300 + max(HORIZONS) :] += 100
    one, other = (fitted(COMPONENTS[name], d) for d in (data, replace(data, values=values)))
    np.testing.assert_array_equal(one.predict(data, origins), other.predict(data, origins))


@pytest.mark.parametrize("variant", VARIANTS[1:])
@pytest.mark.parametrize("kind", ["lstm", "dense", "calendar"])
def test_variants_forecast_and_differ_in_size(data, kind, variant):
    base = PaperNetwork(kind, cell_km=2, steps=1, window_hours=2)
    models = [fitted(c, data) for c in (base, clone(base).set_params(variant=variant))]
    sizes = [sum(weight.numel() for weight in m.networks_[0].parameters()) for m in models]
    growth = {"gridless": 0 if kind == "calendar" else -1}.get(variant, 1)
    assert np.sign(sizes[1] - sizes[0]) == growth
    assert np.isfinite(models[1].predict(data, np.arange(300, 303))).all()


@pytest.mark.parametrize(
    ("n_stations", "n_targets", "freq"), [(1, 1, "D"), (2, 1, "15min"), (500, 480, "h")]
)
@pytest.mark.parametrize("name", ["convlstm", "f1"])
def test_any_network_of_stations_and_any_step(name, n_stations, n_targets, freq):
    data = toy(n_stations, n_targets, 330, freq)
    forecasts = fitted(COMPONENTS[name], data).predict(data, np.arange(300, 305))
    assert forecasts.shape == (5, 2, n_targets)
    assert np.isfinite(forecasts).all()


@pytest.mark.parametrize("name", ["convlstm", "f3", "f5"])
def test_a_constant_target_is_forecast_as_it_is(data, name):
    values = data.values.copy()
    values[:, :3, 0] = -7
    data = replace(data, values=values)
    forecasts = fitted(COMPONENTS[name], data).predict(data, np.array([300]))
    np.testing.assert_allclose(forecasts, -7, rtol=0.1 if name == "f5" else 1e-6)


def test_the_convlstm_follows_plumes_better_than_persistence(device):
    readings, stations = make_city(25, 60)
    data = Reader.learn(readings, "PM2.5", stations=stations)[1]
    model = fitted(GridConvLSTM(steps=120), data, device, np.arange(120, 1100), (12,))
    origins = np.arange(1112, 1420)
    observed = data.future(origins, (12,))
    ours = np.nanmean((model.predict(data, origins) - observed) ** 2)
    assert ours < np.nanmean((data.future(origins, (0,)) - observed) ** 2)
    assert ours < 0.8 * np.nanvar(observed)


@pytest.mark.parametrize("name", ["convlstm", "f1", "f3"])
@pytest.mark.parametrize(("horizons", "method"), [((1, 2), Shampoo), ((1, 9), Adam)])
def test_shampoo_trains_only_for_a_target_that_persists_to_the_last_horizon(
    data, device, name, horizons, method, monkeypatch
):
    """A wave of 40 rows has a correlation of 0.95 over 2 rows, and of 0.16 over 9."""
    values, used = data.values.copy(), []
    values[:, :3, 0] = 20 + 5 * np.sin(np.arange(400) * 2 * np.pi / 40)[:, None]
    data, origins = replace(data, values=values), np.arange(310, 390)
    monkeypatch.setattr(sequence, "train", lambda *a, **k: used.append(k) or train(*a, **k))
    model = fitted(COMPONENTS[name], data, device, horizons=horizons)
    assert {options["method"] for options in used} == {method}
    later = replace(data, values=np.where(np.arange(400)[:, None, None] > 360, 99, values))
    before, after = (model.predict(d, origins)[:40] for d in (data, later))
    np.testing.assert_array_equal(before, after)


@pytest.mark.cuda
@pytest.mark.parametrize("name", COMPONENTS)
def test_a_model_from_cuda_rests_on_the_cpu_and_agrees_there(data, name):
    model = fitted(clone(COMPONENTS[name]).set_params(steps=50), data, "cuda")
    assert all(tensor.is_cpu for tensor in model.networks_[0].state_dict().values())
    origins = np.arange(300, 340)
    on_cuda = model.predict(data, origins)
    model.device_ = "cpu"
    spread = np.nanstd(data.target)
    np.testing.assert_allclose(model.predict(data, origins), on_cuda, atol=5e-3 * spread)


@pytest.mark.parametrize(
    ("component", "message"),
    [
        (GridConvLSTM(["levle"]), "mean 'level'"),
        (GridConvLSTM(steps=0), "steps must be"),
        (PaperNetwork("conv"), "kind must be"),
        (PaperNetwork(variant="wide"), "mean 'wider'"),
        (PaperNetwork(exclude=["level", "wind", "rain"]), "leaves no variable"),
        (PaperNetwork(cell_km=0.001), "limit is 100,000"),
    ],
)
def test_mistakes_are_named(data, component, message):
    with pytest.raises(ValueError, match=message):
        fitted(component, data)


def test_a_grid_needs_coordinates(data):
    data = replace(data, layout=replace(data.layout, coordinates=None))
    with pytest.raises(ValueError, match="needs their coordinates"):
        fitted(GridConvLSTM(), data)
    with pytest.raises(ValueError, match="needs their coordinates"):
        PaperAuxiliary().module(data.layout, 6)
