"""A fitting problem once it is only arrays, and the base class of the members that solve it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from fnn.core.linalg import Array, Scaler
from fnn.core.points import chunks, spread_rows
from fnn.curves.encoder import Encoder
from fnn.ensemble.options import Options
from fnn.ensemble.priors import DesignSVD
from fnn.losses import Loss
from fnn.training import Fold

T = TypeVar("T")
MOST_SAMPLED = 50_000


@dataclass(eq=False)
class Problem:
    """All that a member is fitted from.

    Attributes
    ----------
    encoder : Encoder
        What the columns of ``x`` are: each curve's values less the mean curve, then the scalars.
    x : array (n, width)
    y : array (n, outputs)
        NaN where it is missing. ``target`` is y in the standard ``units`` of the ``loss``.
    weight : array (n,)
        It sums to the number of independent rows that these rows are worth.
    folds : list of Fold
        The inner folds. There may be none, and a row may be in no fold's test rows.
    shuffled : bool
        Whether the folds were drawn row by row, so that leaving one row out is a fair test too.
    grid : array (outputs,), optional
        The outputs' positions, if together they are a curve.
    cutoff : float
        For a robust loss, the residual at which outliers begin. It is set before ``train``.
    proposed : list of modules
        Those of the members that earlier kinds have proposed.
    """

    encoder: Encoder
    x: Array
    y: Array
    weight: Array
    loss: Loss
    units: Scaler
    folds: list[Fold]
    shuffled: bool
    options: Options
    grid: Array | None = None
    cutoff: float = 0.5
    proposed: list[nn.Module] = field(default_factory=list, init=False, repr=False)
    _results: dict[Callable, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def kinds(self) -> list["MemberKind"]:
        """The kinds of member that are fitted: those the user chose, or else all that suit."""
        kinds = self.options.members
        unsuited = [kind for kind in kinds if not kind.suits(self)]
        if unsuited and self.options.members_chosen:
            raise ValueError(
                f"The member {unsuited[0].name!r} needs {unsuited[0].needs}. Take it out of "
                "members, or leave members at None for every kind that suits."
            )
        return [kind for kind in kinds if kind not in unsuited]

    @cached_property
    def seen(self) -> np.ndarray:
        """Where y is not missing."""
        return ~np.isnan(self.y)

    @cached_property
    def target(self) -> Array:
        """``y`` in standard units, and 0 where it is missing."""
        return np.nan_to_num(self.units.transform(self.y))

    @cached_property
    def sample(self) -> Any:
        """The rows that scalings, priors and explanations are estimated from."""
        return spread_rows(len(self.x), MOST_SAMPLED)

    @cached_property
    def sampled_x(self) -> Array:
        return self.x[self.sample].astype(float, copy=False)

    @cached_property
    def sampled_weight(self) -> Array:
        return self.weight[self.sample]

    @cached_property
    def design(self) -> DesignSVD:
        return DesignSVD.of(self.sampled_x, self.sampled_weight)

    @cached_property
    def entry_weight(self) -> Array:
        """(n, outputs): weights that make a sum over outputs and a mean over rows the loss."""
        weight = self.seen * self.weight[:, None]
        return weight / (weight.mean() if self.loss.categorical else weight.sum(1).mean())

    @cached_property
    def held_out(self) -> np.ndarray:
        """The row behind each held-out score: the folds' test rows, one after another."""
        return np.concatenate([fold.test for fold in self.folds] or [np.arange(0)])

    @property
    def copies(self) -> list[np.ndarray]:
        """The training rows of a member's copies: all rows, and then each fold's."""
        return [np.arange(len(self.x)), *(fold.train for fold in self.folds)]

    def once(self, function: Callable[["Problem"], T]) -> T:
        """``function(problem)``, computed once however many kinds of member ask for it."""
        if function not in self._results:
            self._results[function] = function(self)
        return self._results[function]

    @torch.no_grad()
    def run(self, module: Callable[..., torch.Tensor], rows: np.ndarray, *arguments: Any) -> Array:
        """``module(x[rows], *arguments)``, in float64 and a bounded number of rows at a time."""
        parts = (torch.from_numpy(self.x[rows[part]]).double() for part in chunks(len(rows), 1024))
        return torch.cat([module(part, *arguments) for part in parts]).numpy()

    def held_out_scores(self, module: nn.Module) -> Array:
        """Each fold's copy of a member on that fold's test rows, in the order of ``held_out``."""
        parts = [self.run(module, fold.test, k) for k, fold in enumerate(self.folds)]
        return np.concatenate(parts or [self.target[:0]])

    def out_of_fold_scores(self, module: nn.Module) -> Array:
        """Scores of every row: held out where a fold allows it, else from the fit to all rows."""
        scores = np.empty_like(self.target)
        scores[self.held_out] = self.held_out_scores(module)
        if len(rest := np.setdiff1d(np.arange(len(scores)), self.held_out)):
            scores[rest] = self.run(module, rest, None)
        return scores


@dataclass(eq=False)
class Member:
    """One model in the blend. ``kind`` and ``view`` are its labels in ``members_``.

    ``module(x, fold)`` takes encoded rows (n, width) to scores (n, outputs), in the dtype of
    ``x``. With ``fold=k`` it must answer as if it had never seen the targets outside
    ``problem.folds[k].train``. With ``fold=None`` it gives its best answer.

    ``held_out`` is ``problem.held_out_scores(module)``. Give it if that saves work.
    """

    kind: str
    view: str
    module: nn.Module
    held_out: Array | None = None
    odds: float = field(default=1.0, init=False)  # its part of its kind's odds


class MemberKind:
    """A family of models for the blend. A subclass defines `propose`.

    A member's module, or any module inside it, may also have these attributes:

    - ``n_weights``, its size in ``members_``. By default its parameters are counted.
    - ``neurons(encoder, curve, term)``, its weight functions for ``neuron_weights``.

    ``network_.offering(name)`` finds the modules that have an attribute, with their shares.
    """

    needs = "other data or options"  # completes the error "The member 'name' needs ..."
    odds = 1.0  # its prior weight against other kinds, which counts when rows are few

    @property
    def name(self) -> str:
        """What ``members_`` calls this kind. A subclass may simply set it."""
        return type(self).__name__

    def suits(self, problem: Problem) -> bool:
        """Whether this kind can be fitted to the problem, and is worth its cost."""
        return True

    def propose(self, problem: Problem) -> Iterable[Member]:
        """Fit any number of members. torch's random numbers have been seeded."""
        raise NotImplementedError

    @classmethod
    def train(cls, members: Sequence[Member]) -> None:
        """Finish members that `propose` left untrained. They may belong to several problems."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"
