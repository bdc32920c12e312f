"""Newton's method for a node's bias and gains, where the loss's derivatives are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from composite.graph.inputs import Floats

TOLERANCE = 1e-8  # of the loss that a further step promises to remove
MOST_STEPS = 100


class Derivatives(NamedTuple):
    """A summed loss, and its derivatives in the outputs, each (outputs, n).

    The second derivatives within a row are diag(d) − vvᵀ, for its ``diagonal`` d and ``vector`` v.
    """

    loss: float
    slope: Floats
    diagonal: Floats
    vector: Floats


@dataclass
class GainsProblem:
    """The outputs are ``before`` plus each term of ``design``, (terms, outputs, n), times weights.

    The weights x are the biases, then each parent's gains: one if they are ``shared`` by the
    outputs. They add ``penalty`` · Σx² to the loss.
    """

    derivatives: Callable[[Floats], Derivatives]
    before: Floats
    design: Floats
    shared: bool
    penalty: float

    def __post_init__(self) -> None:
        terms, outputs, _ = self.design.shape
        width = 1 if self.shared else outputs
        gains = outputs + np.arange((terms - 1) * width).reshape(-1, width)
        # The place in x of each term's weight for each output.
        self.places = np.vstack([np.arange(outputs), np.broadcast_to(gains, (terms - 1, outputs))])

    def solve(self, start: Floats, lowest: Floats) -> Floats:
        """The x ≥ ``lowest`` of least loss. A step is halved until it keeps part of its promise."""
        x = np.maximum(start, lowest)
        now = self._at(x)
        for _ in range(MOST_STEPS):
            along = np.einsum("tmn,mn->tm", self.design, now.slope)
            slope = np.bincount(self.places.ravel(), along.ravel()) + 2 * self.penalty * x
            squares, axes = np.linalg.eigh(self._hessian(now))
            roots = np.sqrt(squares.clip(0) + 2 * self.penalty)
            target = -slope @ axes / roots  # the quadratic model, written as least squares
            step = lsq_linear((axes * roots).T, target, (lowest - x, np.inf), "bvls").x
            while (promise := -slope @ step) > TOLERANCE:
                if (trial := self._at(x + step)).loss < now.loss - promise / 10:
                    break
                step /= 2
            else:
                break
            x, now = x + step, trial
        return np.where(x - lowest < 1e-9, lowest, x)  # a parent of no weight need not be run

    def _at(self, x: Floats) -> Derivatives:
        found = self.derivatives(self.before + np.einsum("tm,tmn->mn", x[self.places], self.design))
        return found._replace(loss=found.loss + self.penalty * (x @ x))

    def _hessian(self, now: Derivatives) -> Floats:
        bias, *gains = self.design * now.vector
        along = np.vstack([bias, *(each.sum(axis=0) if self.shared else each for each in gains)])
        hessian, places = -(along @ along.T), self.places.T
        blocks = (self.design * now.diagonal).transpose(1, 0, 2) @ self.design.transpose(1, 2, 0)
        np.add.at(hessian, (places[:, :, None], places[:, None]), blocks)
        return hessian
