"""What ``X`` means: its form, and who reads which columns. It is settled once, in ``fit``."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_numeric_dtype
from sklearn.utils import check_array

from composite.graph.inputs import ComponentData, Floats, Inputs, as_source, side_by_side
from fnn.core.checks import listing, suggestion
from fnn.core.columns import NumberFormat
from fnn.core.points import is_fdata, spread_rows
from fnn.core.saved import saved
from fnn.core.tables import group_labels

Keys = list[Any] | None  # column labels, column positions or array names; None is all of X
KINDS = {pd.DataFrame: "a DataFrame", Inputs: "named arrays", np.ndarray: "an array"}


class SingleInput(Inputs):
    """One table, array or set of curves as ``Inputs``. Components choose among its columns."""

    @property
    def source(self) -> Any:
        return self.arrays["X"]


def as_inputs(X: Any) -> Inputs:
    """Anything that a user may pass as ``X``, with at least one row."""
    X = as_source(X, "X")
    if isinstance(X, np.ndarray):
        X = check_array(X, dtype=None, ensure_all_finite=False, allow_nd=True, input_name="X")
    if not len(X):
        raise ValueError("X must have at least one row; got none.")
    return X if isinstance(X, Inputs) else SingleInput(X=X)


def labels(X: Inputs) -> Keys:
    """Everything that ``X`` offers by name, if it has names."""
    if not isinstance(X, SingleInput):
        return list(X.arrays)
    return X.source.columns.tolist() if isinstance(X.source, pd.DataFrame) else None


@saved("composite.input_schema")
@dataclass
class InputSchema:
    """The form that ``X`` had in ``fit``; ``tables`` has the columns of each named DataFrame."""

    kind: str
    shape: tuple[int, ...] | None
    tables: dict[str, list[Any]]

    @classmethod
    def of(cls, X: Inputs) -> Self:
        own, named = (X.source, {}) if isinstance(X, SingleInput) else (X, X.arrays)
        kind = next((text for type_, text in KINDS.items() if isinstance(own, type_)), "curves")
        tables = {k: t.columns.tolist() for k, t in named.items() if isinstance(t, pd.DataFrame)}
        return cls(kind, own.shape[1:] if isinstance(own, np.ndarray) else None, tables)

    def align(self, name: Any, outputs: list[Any]) -> None:
        """If a named table has the target's columns in another order, read it in the target's."""
        if set(self.tables.get(name, ())) == set(outputs):
            self.tables[name] = outputs

    def read(self, X: Any, model: str) -> Inputs:
        """``X`` in this form."""
        X = as_source(X, "X")
        X = as_inputs(X.to_numpy() if self.shape and isinstance(X, pd.DataFrame) else X)
        found = self.of(X)
        if found.kind != self.kind:
            raise ValueError(
                f"{model} was fitted on {self.kind}, so X must be that too; got {found.kind}."
            )
        if found.shape != self.shape:
            got, wanted = (" × ".join(map(str, s or ())) for s in (found.shape, self.shape))
            raise ValueError(
                f"X has {got} features, but {model} is expecting {wanted} features as input."
            )
        ordered = {
            name: _in_order(X[name], columns, f"Input {name!r}")
            for name, columns in self.tables.items()
            if found.tables.get(name, columns) != columns
        }
        return Inputs(**X.arrays | ordered) if ordered else X


def _in_order(table: pd.DataFrame, columns: list[Any], what: str) -> pd.DataFrame:
    """The columns that a table had in ``fit``, in that order. A lone column may be renamed."""
    if len(columns) == table.shape[1] == 1:
        return table.set_axis(columns, axis=1)
    if missing := [label for label in columns if label not in table.columns]:
        raise ValueError(f"{what} lacks {listing(missing)}, which it had in fit.")
    return table[columns]


@saved("composite.input_selection")
@dataclass(frozen=True)
class InputSelection:
    """The inputs of component ``owner``, and the number ``formats`` of each source's text."""

    owner: str
    keys: Keys
    formats: list[dict[Any, NumberFormat]] = field(default_factory=list)

    def as_numbers(self, X: Inputs) -> Self:
        """This selection with its text read as numbers, in the formats that ``X`` shows."""
        sources = self._sources(X)
        tables = (dict(own.items()) if isinstance(own, pd.DataFrame) else {} for own in sources)
        formats = [
            {
                label: NumberFormat.learn(column, label)
                for label, column in table.items()
                if not is_numeric_dtype(column) and not is_fdata(column.array)
            }
            for table in tables
        ]
        return replace(self, formats=formats)

    def read(self, X: Inputs, upper: Mapping[str, Floats] | None = None) -> ComponentData:
        """The component's data, given the outputs of any parts beneath it."""
        sources = self._sources(X)
        for at, formats in enumerate(self.formats):
            if formats and isinstance(sources[at], pd.DataFrame):
                table = sources[at] = sources[at].copy()
                for label, form in formats.items():
                    table[label] = form.read(table[label], label)
        names = None if isinstance(X, SingleInput) else self.keys
        return ComponentData(sources, names, dict(upper or {}))

    def _sources(self, X: Inputs) -> list[Any]:
        keys, known = self.keys, labels(X)
        if not keys:
            return list(X.arrays.values()) if keys is None else []
        if known is None:
            return [X["X"][:, keys]]
        if missing := sorted(set(keys).difference(known), key=keys.index):
            raise ValueError(
                f"Component {self.owner!r} needs {listing(missing)}, which X lacks."
                f"{suggestion(missing[0], set(known).difference(keys))}"
            )
        if not isinstance(X, SingleInput):
            return [X[key] for key in keys]
        if repeated := set(X.source.columns[X.source.columns.duplicated()]).intersection(keys):
            raise ValueError(
                f"Component {self.owner!r} needs {listing(repeated)}, which X has more than once. "
                "Give each column its own name."
            )
        return [X.source if keys == known else X.source[keys]]


@saved("composite.input_ranges")
@dataclass(frozen=True, eq=False)
class InputRanges:
    """The training range of each numeric input, and how steeply each output moves along it."""

    inputs: InputSelection
    ends: Floats  # (2, inputs)
    slopes: Floats  # (inputs, outputs)
    trusted: float = 0.25  # this far beyond a range, as a share of it, the allowance is in full
    steeper: float = 1.5  # how much steeper a trend may be out there

    @classmethod
    def of(cls, X: Inputs, y: Floats, keys: Keys) -> Self:
        """A slope is the range of the mean target over an input's fifths, for a unit of it."""
        inputs = InputSelection("composite", keys)
        x, some = _numeric_cells(inputs.read(X)), spread_rows(len(y), 2000)
        ends = np.stack([np.fmin.reduce(x), np.fmax.reduce(x)]).astype(float)
        x, y, seen = x[some], np.nan_to_num(y[some]), ~np.isnan(y[some])
        fifths = np.ceil(5 * pd.DataFrame(x).rank(pct=True).to_numpy())
        parts = [fifths == k for k in range(1, 6)]
        with np.errstate(invalid="ignore", divide="ignore"):
            along = _spread([np.where(part, x, 0).sum(0, float) / part.sum(0) for part in parts])
            rise = _spread([part.T @ y / (part.T @ seen.astype(float)) for part in parts])
            return cls(inputs, ends, np.nan_to_num(rise / along[:, None], posinf=0))

    def allowance(self, X: Inputs) -> Floats:
        """How far each output, (n, outputs), might move on the way out to a row's inputs."""
        x, (low, high) = _numeric_cells(self.inputs.read(X)), self.ends
        excess = np.nan_to_num(np.maximum(low - x, x - high).clip(0))
        reach = np.where(high > low, self.trusted * (high - low), np.inf)
        excess *= (2 * excess / reach - 1).clip(0, 1)
        allowance = np.zeros((len(x), self.slopes.shape[1]))
        for at in np.flatnonzero(excess.any(axis=0)):
            allowance = np.maximum(allowance, excess[:, [at]] * self.slopes[at])
        return self.steeper * allowance


def _spread(values: list[Floats]) -> Floats:
    return np.fmax.reduce(values) - np.fmin.reduce(values)


def _numeric_cells(data: ComponentData) -> Floats:
    """The tables and arrays side by side, with NaN for whatever is not a finite number."""
    blocks: list[Any] = [np.full(len(data), np.nan, np.float32)]
    for source in data.sources:
        for own in (c for _, c in source.items()) if isinstance(source, pd.DataFrame) else [source]:
            if isinstance(own, pd.Series | np.ndarray):
                blocks.append(own if own.dtype.kind in "fiub" else np.full(own.shape, np.nan))
    cells = side_by_side(blocks, "X")
    return np.where(np.isinf(cells), np.nan, cells)


def find_keys(X: Inputs, selectors: Sequence[Any], owner: str) -> list[Any]:
    """The keys that a component's ``inputs`` stand for.

    As in pandas, whole numbers are labels if ``X`` has such labels. Otherwise they are positions.
    """
    known = labels(X)
    given: Any = X.source if isinstance(X, SingleInput) else X
    if known is None and not isinstance(given, np.ndarray) and selectors:
        raise ValueError(f"Component {owner!r} selects inputs, but X has no columns or names.")
    known = list(range(given.shape[1])) if known is None and selectors else known or []
    present, keys = set(known), []
    numbered = any(isinstance(k, numbers.Integral) and k != at for at, k in enumerate(known))
    for selector in selectors:
        whole = isinstance(selector, numbers.Integral)
        if isinstance(selector, bool | np.bool_):
            raise ValueError(f"Component {owner!r} has a mask as inputs; name the columns instead.")
        if isinstance(selector, slice):
            by_label = isinstance(selector.start, str) or isinstance(selector.stop, str)
            keys += _between(known, selector, owner) if by_label else known[selector]
        elif callable(selector):
            keys += find_keys(X, list(selector(given)), owner)
        elif not is_hashable(selector):
            raise TypeError(
                f"Component {owner!r} needs names or positions in X as inputs; got a "
                f"{type(selector).__name__}. Data goes in X, and inputs= says where."
            )
        elif selector in present:
            keys.append(selector.item() if isinstance(selector, np.generic) else selector)
        elif whole and numbered:
            raise ValueError(
                f"Component {owner!r} asks for column {selector}, but X's columns are labelled "
                f"{listing(known)}. Use those labels, or X.columns[positions]."
            )
        elif whole and -len(known) <= selector < len(known):
            keys.append(known[selector])
        else:
            points = [known[at] for at in group_labels(known).get(str(selector), ())]
            if not points:
                raise ValueError(
                    f"Component {owner!r} asks for input {selector!r}, but X has only "
                    f"{listing(known)}.{suggestion(selector, known)}"
                )
            keys += points
    return keys


def _between(known: list[Any], ends: slice, owner: str) -> list[Any]:
    """The labels from one name to another, both included, as pandas slices them."""
    if missing := [end for end in (ends.start, ends.stop) if end is not None and end not in known]:
        raise ValueError(
            f"Component {owner!r} slices at {missing[0]!r}, which X lacks."
            f"{suggestion(missing[0], known)}"
        )
    return known[pd.Index(known).slice_indexer(ends.start, ends.stop, ends.step)]
