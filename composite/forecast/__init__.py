"""Forecasts across a network of stations, from a long table of readings."""

from composite.forecast import migrations  # noqa: F401
from composite.forecast.backtest import Backtest
from composite.forecast.components.autoregression import Autoregression, NeuralAutoregression
from composite.forecast.components.base import (
    JointComponent,
    ReadyComponent,
    Task,
    ZeroShotComponent,
)
from composite.forecast.components.baselines import Climatology, Persistence
from composite.forecast.components.column import Column
from composite.forecast.components.convlstm import GridConvLSTM
from composite.forecast.components.functional import FunctionalNetwork
from composite.forecast.components.nowcast import Nowcast
from composite.forecast.components.paper import PaperAuxiliary, PaperNetwork, paper_components
from composite.forecast.components.pretrained import Pretrained
from composite.forecast.components.tabular import Regressor, Ridge
from composite.forecast.components.trees import Trees
from composite.forecast.forecaster import Forecaster
from composite.forecast.registry import default_components
from composite.forecast.station_array import Layout, StationArray

__all__ = [
    "Autoregression",
    "Backtest",
    "Climatology",
    "Column",
    "Forecaster",
    "FunctionalNetwork",
    "GridConvLSTM",
    "JointComponent",
    "Layout",
    "NeuralAutoregression",
    "Nowcast",
    "PaperAuxiliary",
    "PaperNetwork",
    "Persistence",
    "Pretrained",
    "ReadyComponent",
    "Regressor",
    "Ridge",
    "StationArray",
    "Task",
    "Trees",
    "ZeroShotComponent",
    "default_components",
    "paper_components",
]
