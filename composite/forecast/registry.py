"""Components and compositions by name, the default set, and the options that choose them."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.frozen import FrozenEstimator

from composite.forecast.backtest import is_reserved
from composite.forecast.components.autoregression import Autoregression, NeuralAutoregression
from composite.forecast.components.base import JointComponent, ReadyComponent, ZeroShotComponent
from composite.forecast.components.baselines import Climatology, Persistence
from composite.forecast.components.column import Column
from composite.forecast.components.convlstm import GridConvLSTM
from composite.forecast.components.functional import FunctionalNetwork
from composite.forecast.components.nowcast import REACH_HOURS, Nowcast
from composite.forecast.components.pretrained import Pretrained
from composite.forecast.components.tabular import Regressor, Ridge
from composite.forecast.components.trees import Trees
from composite.forecast.features.regions import WIDEST_KM
from composite.forecast.features.seasons import covers_year
from composite.forecast.model import ForecastModel, FrozenForecaster
from composite.forecast.station_array import HOUR, Layout, StationArray
from composite.graph import BBCN, DBCN, Exhaustive, Flat
from composite.graph.objectives.squared import SquaredError
from fnn.core.checks import check_choice, listing

COMPONENTS: dict[str, type[ReadyComponent]] = {
    "functional": FunctionalNetwork,
    "autoregression": Autoregression,
    "neural_ar": NeuralAutoregression,
    "trees": Trees,
    "convlstm": GridConvLSTM,
    "nowcast": Nowcast,
    "ridge": Ridge,
    "climatology": Climatology,
    "persistence": Persistence,
    "pretrained": Pretrained,
}
DEFAULTS = (
    "functional",
    "autoregression",
    "neural_ar",
    "trees",
    "nowcast",
    "convlstm",
    "ridge",
    "climatology",
    "persistence",
)
ON_TRIAL = ("convlstm",)  # slow, and of use in few networks
COMPOSITIONS = {"dbcn": DBCN, "bbcn": BBCN, "exhaustive": Exhaustive, "flat": Flat}
Member = ReadyComponent | JointComponent | FrozenForecaster


def default_components() -> dict[str, ReadyComponent]:
    """The Forecaster's own set, by name, to add to or drop from.

    Examples
    --------
    >>> components = default_components()
    >>> del components["convlstm"]
    >>> print(*components)
    functional autoregression neural_ar trees nowcast ridge climatology persistence
    """
    return {name: COMPONENTS[name]() for name in DEFAULTS}


def resolve_components(components: Any, data: StationArray, shortest: int) -> dict[str, Member]:
    """The ``components`` option as unfitted copies and frozen forecasters, by name."""
    layout, reported = data.layout, np.flatnonzero(np.isfinite(data.target).any(axis=1))
    soon = shortest * layout.step <= REACH_HOURS * HOUR
    spots = layout.coordinates if len(layout.stations) > 1 else None
    # Air crosses a city in hours, so only a wider map can show what comes later.
    mapped = spots is not None and (soon or bool(np.ptp(spots, axis=0).max() > WIDEST_KM))
    pairs = _with_defaults(components, mapped, soon, covers_year(data.calendar(reported)))
    names = [name for name, _ in pairs]
    taken = {*DBCN().get_params(deep=False), *filter(is_reserved, names)}
    if bad := [n for n in names if not isinstance(n, str) or names.count(n) > 1 or n in taken]:
        raise ValueError(
            "Each component needs a name of its own, which is no column of the forecasts and no "
            f"option of the composition; rename {listing(dict.fromkeys(bad))} by passing a dict."
        )
    members = {name: _member(name, item, layout) for name, item in pairs}
    if not isinstance(members.get("persistence", Persistence()), Persistence):
        raise ValueError("The name 'persistence' is kept for the latest reading. Choose another.")
    trained = [member for member in members.values() if not isinstance(member, ZeroShotComponent)]
    if not members or (trained and all(isinstance(own, JointComponent) for own in trained)):
        raise ValueError("components must hold at least one that forecasts, such as 'trees'.")
    return members


def on_trial(components: Any) -> set[str]:
    """The components that must prove themselves on one fold, as the user did not name them."""
    return set(ON_TRIAL) - {name for name, _ in _pairs(components)}


def forecast_columns(components: Any) -> list[Any]:
    """The columns that the ``Column`` components read."""
    return [item.column for _, item in _pairs(components) if isinstance(item, Column)]


def tunable(components: Any, mapped: bool) -> dict[str, Any]:
    """The components whose options can be set, by name. Bad ones are for ``fit`` to refuse."""
    pairs = _with_defaults(components, mapped)
    made = {n: COMPONENTS[c]() if isinstance(c, str) and c in COMPONENTS else c for n, c in pairs}
    return {n: c for n, c in made.items() if isinstance(c, BaseEstimator) and not frozen_model(c)}


def with_option(components: Any, key: str, value: Any) -> list | dict:
    """``components`` with one ``name__option`` set, on a copy of that component."""
    (name, _, option), known = key.partition("__"), tunable(components, mapped=True)
    check_choice(f"The component in {key!r}, which may not be frozen,", name, known)
    changed = clone(known[name]).set_params(**{option: value})
    pairs = [(n, changed if n == name else item) for n, item in _pairs(components)]
    pairs += [] if name in dict(pairs) else [(name, changed)]
    return dict(pairs) if isinstance(components, Mapping) else pairs


def _with_defaults(
    components: Any, mapped: bool, soon: bool = True, long: bool = True
) -> list[tuple]:
    """Each name and component, with ``"default"`` written out.

    The default set has a ConvLSTM if the stations are ``mapped``, a nowcast if some horizon is
    ``soon``, and a neural autoregression if the record is ``long``. A component that has the name
    of one in the set takes its place.
    """
    pairs = _pairs(components)
    given = [(n, item) for n, item in pairs if not (isinstance(item, str) and item == "default")]
    if len(given) == len(pairs):
        return pairs
    wanted = {"convlstm": mapped, "nowcast": soon, "neural_ar": long}
    names = [name for name in DEFAULTS if wanted.get(name, True)]
    own = dict(given)
    return [(n, own.get(n, n)) for n in names] + [pair for pair in given if pair[0] not in names]


def _pairs(components: Any) -> list[tuple]:
    components = "default" if components is None else components
    if isinstance(components, Mapping):
        return list(components.items())
    items = components if isinstance(components, list | tuple) else [components]
    return [c if isinstance(c, tuple) and len(c) == 2 else (_name(c), c) for c in items]


def _name(item: Any) -> str:
    if isinstance(item, Column):
        return str(item.column)
    names = {kind: name for name, kind in COMPONENTS.items()}
    return item if isinstance(item, str) else names.get(type(item), type(item).__name__.lower())


def _member(name: str, item: Any, layout: Layout) -> Member:
    if isinstance(item, str) and item in {*layout.known_ahead, *layout.issued} - {*COMPONENTS}:
        return Column(item)
    if isinstance(item, str):
        return COMPONENTS[check_choice("A component given by name", item, COMPONENTS)]()
    if isinstance(item, ReadyComponent | JointComponent):
        return clone(item)
    if fitted := frozen_model(item):
        return FrozenForecaster(fitted)
    if isinstance(item, BaseEstimator) and is_regressor(item):
        if hasattr(item, "n_features_in_") and not isinstance(item, FrozenEstimator):
            warnings.warn(
                f"Component {name!r} is fitted already, but a Forecaster makes its own features, "
                "so it trains a fresh clone. Pass an unfitted regressor.",
                stacklevel=2,
            )
        return Regressor(clone(item))
    raise TypeError(
        f"Component {name!r} must be a ready component or its name, a scikit-learn regressor, "
        f"a fitted Forecaster or a composite.forecast.Column; got {item!r}."
    )


def frozen_model(item: Any) -> ForecastModel | None:
    """What ``item`` has learnt, if it is a fitted Forecaster."""
    state = getattr(item.estimator if isinstance(item, FrozenEstimator) else item, "model_", None)
    return state if isinstance(state, ForecastModel) else None


def resolve_composition(composition: Any) -> Any:
    """The ``composition`` option as an unfitted composite."""
    if isinstance(composition, tuple(COMPOSITIONS.values())):
        return clone(composition)
    name = composition.lower() if isinstance(composition, str) else composition
    name = check_choice("composition", name, ["hedged", *COMPOSITIONS])
    if name == "hedged":  # weights between stations would spread one's gap to all the others
        return DBCN(hedge=0.5, objective=SquaredError(mixing=False))
    return COMPOSITIONS[name]()
