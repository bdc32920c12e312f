"""Lets a fitted composite recognise its training rows, and give held-out outputs for them."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array, hash_pandas_object
from scipy.spatial import KDTree

from composite.graph.inputs import (
    BATCH,
    ComponentData,
    Floats,
    Indices,
    Inputs,
    Lazy,
    as_source,
    side_by_side,
)
from composite.graph.schema import InputSelection, Keys
from fnn.core.linalg import Scaler
from fnn.core.points import from_fdata, is_fdata
from fnn.core.saved import saved

Hashes = NDArray[np.uint64]
FEWEST_PAIRS = 10  # fewer could agree by chance
PROJECTIONS = 4  # of a row's inputs; its targets get one more
NEAR, RATIO = 0.1, 0.2  # a match is this near in standard units, and this share of the next nearest


@saved("composite.row_memory")
@dataclass(frozen=True, eq=False)
class RowMemory:
    """The held-out ``values`` of some parts, where they are ``honest``, and rows' signatures.

    A row's hash finds it if it is unchanged. Its sketch, a few random projections of its inputs and
    targets in standard ``units``, finds it after rounding or a revision of its targets. After a
    larger edit, its index label, its position or its target may still tell which row it is.
    """

    keys: Keys
    hashes: Hashes
    honest: NDArray[np.bool_]
    values: dict[str, Floats]
    units: tuple[Scaler, Scaler] | None = None
    sketches: Floats | None = None
    labels: Hashes | None = None

    @classmethod
    def of(
        cls, X: Inputs, y: Floats, keys: Keys, honest: NDArray, values: dict[str, Floats]
    ) -> Self:
        data = InputSelection("previous", keys).read(X)
        some = data[:: -(-len(data) // BATCH)]
        units = Scaler.fit(_cells(some)), Scaler.fit(y)
        sketches = _sketch(data, y, units)
        return cls(keys, _hash_rows(data, y), honest, values, units, sketches, _labels(data))

    def recall(self, X: Inputs, y: Floats) -> tuple[dict[str, Floats], NDArray[np.bool_]]:
        """The remembered outputs (NaN for new rows), and the training rows that have none."""
        rows = self._find(InputSelection("previous", self.keys).read(X), y)
        seen = rows >= 0
        values = {k: np.where(seen[:, None], v[rows], np.nan) for k, v in self.values.items()}
        return values, seen & ~self.honest[rows]

    def _find(self, data: ComponentData, y: Floats) -> Indices:
        """Each row's place among the training rows, or −1.

        To mistake a new row for its near twin does no harm: the twin's output is held out too.
        """
        rows = _look_up(_hash_rows(data, y), self.hashes)
        if self.units is None or self.sketches is None or self.labels is None or rows.min() >= 0:
            return rows
        new, old = _sketch(data, y, self.units), self.sketches
        pairings = [(_labels(data), self.labels), (np.arange(len(new)), np.arange(len(old)))]
        if len(np.unique(old[:, -1])) >= 0.99 * len(old):  # targets that hardly ever repeat
            pairings.append((new[:, -1], old[:, -1]))
        for pairing in pairings:
            rows = np.where(rows < 0, _confirmed(_look_up(*pairing), new, old), rows)
        # Equal inputs first; then near inputs and targets; then near inputs alone.
        for columns, near in ((slice(-1), 1e-6), (slice(None), NEAR), (slice(-1), NEAR)):
            left = np.flatnonzero(rows < 0)
            tree = KDTree(old[:, columns])
            gaps, nearest = tree.query(new[left, columns], 2, distance_upper_bound=near / RATIO)
            match = gaps[:, 0] < np.minimum(near, RATIO * gaps[:, 1])
            rows[left[match]] = nearest[match, 0]
        return rows


def _look_up(values: NDArray, among: NDArray) -> Indices:
    """The first place of each value, or −1."""
    distinct, first = np.unique(among, return_index=True)
    found = pd.Index(distinct).get_indexer(values)
    return np.where(found >= 0, first[found], -1)


def _confirmed(rows: Indices, new: Floats, old: Floats) -> Indices:
    """A pairing of new rows with old ones, kept only where their sketches bear it out.

    All pairs must have nearly the same inputs, or else the same targets, in any unit, and inputs
    that are clearly related. Other rows that merely share their labels have neither.
    """
    paired = np.flatnonzero(rows >= 0)
    new, old, rows = new[paired], old[rows[paired]], rows.copy()
    if len(paired) < FEWEST_PAIRS:
        rows[:] = -1
    elif np.abs(new - old)[:, :-1].max() >= NEAR:
        new, old = (Scaler.fit(each).transform(each) for each in (new, old))
        inputs, targets = np.split(np.mean(new * old, axis=0), [-1])  # their correlations
        related = targets[0] > 0.99 and inputs.sum() > 0.5 * old[:, :-1].any(0).sum()
        rows[paired[~(related & (np.abs(new - old)[:, -1] < 3 * NEAR))]] = -1
    return rows


def _labels(data: ComponentData) -> Hashes:
    tables = (source for source in data.sources if isinstance(source, pd.DataFrame))
    index = next((table.index for table in tables), pd.RangeIndex(len(data)))
    return hash_pandas_object(index).to_numpy()


def _sketch(data: ComponentData, y: Floats, units: tuple[Scaler, Scaler]) -> Floats:
    def project(values: Floats, scaler: Scaler, count: int) -> Floats:
        width = np.size(scaler.center)  # a lazy source may pad each batch to a width of its own
        values = np.pad(values[:, :width], ((0, 0), (0, max(width - values.shape[1], 0))))
        weights = (_uniform(np.arange(1, width * count + 1)) - 0.5) * np.sqrt(12 / width / count)
        standard = np.nan_to_num(scaler.transform(values), posinf=0, neginf=0).clip(-1e6, 1e6)
        return standard @ (weights.reshape(width, count) if width > 1 else np.eye(1, count))

    lazy = any(isinstance(source, Lazy) for source in data.sources)
    step = BATCH if lazy else max(BATCH, 2**17 // np.size(units[0].center))
    batches = (_cells(data[at : at + step]) for at in range(0, len(data), step))
    inputs = np.vstack([project(batch, units[0], PROJECTIONS) for batch in batches])
    return np.hstack([inputs, project(y, units[1], 1)], dtype=np.float32)


def _cells(data: ComponentData) -> Floats:
    """Any inputs as numbers, (n, width). Text is hashed, and a curve gives its mean and range."""

    def numbers(source: Any) -> Floats:
        if isinstance(source, Inputs):
            return _cells(ComponentData(list(source.arrays.values())))
        if isinstance(source, pd.DataFrame):
            return np.hstack([numbers(column) for _, column in source.items()])
        if is_fdata(curves := source.array if isinstance(source, pd.Series) else source):
            grids = [curves] if curves.dim_domain > 1 else from_fdata(curves, "X")
            values = side_by_side([getattr(each, "values", each) for each in grids], "X")
            seen = np.ma.masked_invalid(values)
            return np.ma.column_stack([seen.mean(1), seen.min(1), seen.max(1)]).filled(np.nan)
        if source.dtype.kind not in "biuf":
            return _uniform(_text(source).ravel()).reshape(len(source), -1)
        return side_by_side([source], "X")

    cells = np.hstack([numbers(as_source(array, "X")) for array in data.arrays()], dtype=float)
    return np.where(np.isfinite(cells), cells, np.nan)


def _uniform(values: NDArray) -> Floats:
    """A number from 0 to 1 for each value, the same on every machine."""
    return hash_array(values) / 2.0**64


def _text(source: Any) -> NDArray:
    return np.frompyfunc(str, 1, 1)(np.asarray(source, object).reshape(len(source), -1))


def _hash_rows(data: ComponentData, y: Floats) -> Hashes:
    return _combined(map(_hash, [y, *data.sources]))


def _hash(source: Any) -> Hashes:
    if isinstance(source, Lazy):
        data = ComponentData([source])
        batches = (data[at : at + BATCH].arrays() for at in range(0, len(source), BATCH))
        return np.concatenate([_combined(_hash(as_source(a, "X")) for a in own) for own in batches])
    if isinstance(source, Inputs):
        return _combined(map(_hash, source.arrays.values()))
    if isinstance(source, pd.DataFrame):
        return _combined(_hash(column) for _, column in source.items())
    if isinstance(source, pd.Series) and is_fdata(source.array):
        source = source.array
    if is_fdata(source):
        if source.dim_domain > 1:
            return _hash(side_by_side([source], "X"))
        return _combined(_hash(points.values) for points in from_fdata(source, "X"))
    if source.dtype.kind not in "biuf":
        return _combined(map(hash_array, _text(source).T))
    with np.errstate(over="ignore"):  # single precision lets a row survive a trip through a file
        values = np.nan_to_num(side_by_side([source], "X").astype(np.float32), copy=False)
    values += 0.0  # −0 becomes 0
    factors = hash_array(np.arange(1, values.shape[1] + 1)) | np.uint64(1)
    return np.einsum("nk,k->n", values.view(np.uint32), factors)


def _combined(parts: Iterable[Hashes]) -> Hashes:
    return functools.reduce(lambda total, part: hash_array(total) + part, parts)
