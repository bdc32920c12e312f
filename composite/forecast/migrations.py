"""How Forecasters in files of format 1 are opened.

A component then held a list of copies, one for each fold that it was given. Each copy is now a
component of its own. The constants below are those that format 1 left in the code.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from composite.forecast.backtest import Backtest
from composite.forecast.components.autoregression import Autoregression
from composite.forecast.components.base import JointComponent, Task
from composite.forecast.components.baselines import Climatology, Persistence
from composite.forecast.components.convlstm import ConvLSTMForecast, GridConvLSTM
from composite.forecast.components.functional import FunctionalNetwork, split_stack
from composite.forecast.components.link import SOFTPLUS_OF_ONE, TargetLink
from composite.forecast.components.paper import PaperAuxiliary, PaperForecast, PaperNetwork
from composite.forecast.components.sequence import RunShape, SequenceComponent
from composite.forecast.components.tabular import Regressor, Ridge, TabularComponent
from composite.forecast.components.trees import Forest, Trees
from composite.forecast.distribution import ErrorDistribution
from composite.forecast.features.grid import Grid
from composite.forecast.features.regions import Regions
from composite.forecast.features.seasons import Seasons
from composite.forecast.features.table import FeatureTable, FilterBank
from composite.forecast.forecaster import Forecaster
from composite.forecast.model import Floor, ForecastModel, FrozenForecaster
from composite.forecast.reading import Reader
from composite.forecast.reading.codes import SuspectedCodes
from composite.forecast.reading.columns import ANY, NumberColumn, WindColumn
from composite.forecast.reading.rows import KeyColumns
from composite.forecast.reading.time import Clock
from composite.forecast.station_array import Floats, Indices, Layout, StationArray
from composite.graph import FoldModels
from fnn.core.columns import NumberFormat, TimeFormat
from fnn.core.linalg import Scaler
from fnn.core.residuals import ResidualModel
from fnn.core.saved import State, renamed, restore, saved, upgrade

for same in (Regions, Seasons, Forest, Climatology, Persistence, ConvLSTMForecast):
    renamed(f"composite.{same.__name__}", same)
for held in (Task, Grid, JointComponent, Backtest):  # by users' own objects
    renamed(f"composite.{held.__name__}", held)
renamed("composite.PaperAuxiliary", PaperAuxiliary)
renamed("composite.PaperForecast", PaperForecast)
renamed("composite.Runs", RunShape)
upgrade("composite.Block")(lambda old: FilterBank(**old))
upgrade("composite.Clock")(lambda old: Clock(**old))
for part in ("Wind", "Errors", "Copies"):  # the objects that hold these upgrade them
    upgrade(f"composite.{part}")(dict)
upgrade("composite.Frozen")(lambda old: FrozenForecaster(old["fitted"]))


@saved("composite.fold_copy")
@dataclass(frozen=True)
class FoldCopy:
    """One fold's copy within a user's component that was saved with ``folds_together``."""

    component: Any
    number: int

    def predict(self, data: StationArray, origins: Indices) -> Floats:
        """That copy's forecasts."""
        return self.component.predict(data, origins, self.number)


@upgrade("composite.Forecaster")
def _forecaster(old: State) -> Forecaster:
    """Its forecasts stay as they were, so screening begins only when it is fitted again."""
    state = {"model_" if name == "fitted_" else name: value for name, value in old.items()}
    return restore(Forecaster, vars(Forecaster()) | state)


@upgrade("composite.Layout")
def _layout(old: State) -> Layout:
    return restore(
        Layout,
        old | {"outage_hours": 24, "most_deviations": 8, "gains": 1.0, "issued": (), "daily": None},
    )


@upgrade("composite.StationArray")
def _station_array(old: State) -> StationArray:
    return StationArray(old["layout"], old["times"], old["values"])


@upgrade("composite.Index")
def _keys(old: State) -> KeyColumns:
    return KeyColumns(old["time"], old["station"], old["timezone"], TimeFormat(old["time_format"]))


@upgrade("composite.Variable")
def _number_column(old: State) -> NumberColumn:
    new = {"format": NumberFormat(), "suspects": SuspectedCodes(), "offset": 0.0, "valid": ANY}
    return restore(NumberColumn, old | new)


@upgrade("composite.Reader")
def _reader(old: State) -> Reader:
    target, *inputs = old["variables"]
    speeds = {column.column: column for column in old["variables"]}
    for wind in old["winds"]:
        inputs.append(
            WindColumn(wind["column"], NumberFormat(), wind["codes"], speeds.get(wind["speed"]))
        )
    return Reader(
        old["index"], old["clock"], target, tuple(inputs), {}, old["names"], old["layout"]
    )


@upgrade("composite.Features")
def _features(old: State) -> FeatureTable:
    center, gain = old.pop("center"), old.pop("gain")
    return restore(FeatureTable, old | {"scaler": Scaler(center, Scaler(0.0, gain).gain)})


@upgrade("composite.Response")
def _link(old: State) -> TargetLink:
    return TargetLink(old["positive"], Scaler(old["center"], old["scale"]), SOFTPLUS_OF_ONE)


def _component(cls: type, old: State) -> Any:
    """A component of class ``cls``, as its first copy.

    A functional network's further copies wait in ``folds_`` for `_copies`.
    """
    new = dict(old)
    if issubclass(cls, Autoregression) and "weights_" in old:
        new |= {"lookback_": (168, 14), "spread_power_": 0.7, "lasting_": 0.2}
        new["weights_"] = old["weights_"][None]
    if issubclass(cls, SequenceComponent) and "copies_" in old:
        new["networks_"] = new.pop("copies_")[0]
    if issubclass(cls, TabularComponent) and "response_" in old:
        link = new["link_"] = new.pop("response_")
        for key in old.keys() & {"features_", "weights_", "models_", "forests_"}:
            new[key.replace("forests_", "forest_")] = new.pop(key)[0]
        if issubclass(cls, FunctionalNetwork):
            networks = split_stack(old["network_"], len(old["features_"]))
            new |= {"link_": replace(link, shift=0.5), "network_": networks[0]}
            new["folds_"] = list(zip(old["features_"], networks, strict=True))
    return restore(cls, new)


for kind in (
    Autoregression,
    FunctionalNetwork,
    GridConvLSTM,
    PaperNetwork,
    Regressor,
    Ridge,
    Trees,
):
    upgrade(f"composite.{kind.__name__}")(partial(_component, kind))


def _copies(models: list[Any], count: int) -> list[Any]:
    """A component for each of ``count`` folds."""
    first = models[0]
    if isinstance(first, FunctionalNetwork):
        folds = first.__dict__.pop("folds_")
        states = (vars(first) | {"features_": table, "network_": own} for table, own in folds)
        return [restore(type(first), state) for state in states]
    together = getattr(first, "folds_together", False)
    return [FoldCopy(first, number) for number in range(count)] if together else models


@upgrade("composite.Fitted")
def _model(old: State) -> ForecastModel:
    reader, first, members = old["reader"], old["compositions"][0], dict(old["members"])
    for name, member in members.items():
        if isinstance(member, dict):
            members[name] = FoldModels(_copies(member["models"], len(old["blocks"]) - 1))
    residuals = tuple(
        ResidualModel.from_quantiles(
            errors["forecasts"],
            np.linspace(0, 1, 401),
            errors["quantiles"],
            len(old["scored"]) // len(errors["forecasts"]),
        )
        for errors in old.pop("errors")
    )
    errors = tuple(map(ErrorDistribution, residuals))
    new = {"floor": Floor(old["floor"], Floor.learn(reader, np.empty(0)).below), "errors": errors}
    new |= dict.fromkeys(["drift", "extrapolation", "context", "volatility", "blend"])
    new |= {"trials": {}, "members": members, "cv": first.cv, "seed": first.random_state}
    return restore(ForecastModel, old | new | {"interpolator": None})
