"""Tables from any library: their labels, their missing values, and taking their rows."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from fnn.core.points import is_fdata

POSITION = r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?"
LABEL = re.compile(rf"\s*(?:(?P<name>.+)_)?(?P<position>{POSITION})\s*", re.DOTALL)


def as_pandas(data: Any) -> Any:
    """A table or column of polars or Arrow as one of pandas. Anything else is left as it is."""
    if isinstance(data, np.ndarray | pd.DataFrame | pd.Series):
        return data
    found = nw.from_native(data, pass_through=True, allow_series=True)
    found = found.collect() if isinstance(found, nw.LazyFrame) else found
    if isinstance(found, nw.DataFrame):
        return _as_table(found)
    return _as_series(found) if isinstance(found, nw.Series) else data


def _as_table(table: nw.DataFrame) -> pd.DataFrame:
    """Floats of one type convert as one block: a curve may have thousands of columns."""
    groups: dict[Any, list[str]] = {}
    for name, dtype in table.schema.items():
        groups.setdefault(type(dtype) if dtype.is_float() else None, []).append(name)
    blocks = [pd.DataFrame({name: _as_series(table[name]) for name in groups.pop(None, ())})]
    blocks += [pd.DataFrame(table[:, own].to_numpy(), columns=own) for own in groups.values()]
    return pd.concat(blocks, axis=1)[table.columns]


def _as_series(column: nw.Series) -> pd.Series:
    """By way of NumPy, since polars' own conversion needs pyarrow."""
    name, dtype = column.name or None, column.dtype
    if dtype in (nw.Categorical, nw.Enum):
        return pd.Series(column.to_list(), name=name, dtype="category")
    if dtype.is_nested():
        return pd.Series(column.to_list(), name=name, dtype=object)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.Series(utc, name=name).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return pd.Series(column.to_numpy(), name=name)


def take_rows(data: Any, rows: Any) -> Any:
    """Some rows of an array, list, table or scikit-fda object."""
    if not isinstance(data, pd.DataFrame):
        return data[rows] if is_fdata(data) else _safe_indexing(data, rows)
    # pandas cannot take rows of an FDataIrregular, so columns of curves are cut apart.
    objects = (at for at, dtype in enumerate(data.dtypes) if dtype.kind == "O")
    curves = [at for at in objects if is_fdata(data.iloc[:, at].array)]
    if not curves:
        return data.iloc[rows]
    table = data.drop(columns=data.columns[curves]).iloc[rows]
    for at in curves:
        table.insert(at, data.columns[at], pd.Series(data.iloc[:, at].array[rows], table.index))
    return table


def unmasked(values: Any) -> Any:
    """``values`` with NaN for a masked array's masked entries, and for pandas' NA in an array."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    if isinstance(values, np.ndarray) and values.dtype == object:
        return np.where(pd.isna(values), np.nan, values)
    return values


def group_labels(labels: Iterable[Hashable]) -> dict[str | None, dict[int, str]]:
    """For each prefix (None for bare numbers), its columns' indices and position texts."""
    groups: dict[str | None, dict[int, str]] = {}
    for index, label in enumerate(labels):
        text = "_".join(map(str, label)) if isinstance(label, tuple) else str(label)  # as in pivots
        if match := LABEL.fullmatch(text):
            groups.setdefault(match["name"], {})[index] = match["position"]
    return groups
