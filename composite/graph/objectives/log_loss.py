"""The log loss, which classifiers minimise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from composite.graph.inputs import Floats
from composite.graph.objectives.base import Objective
from composite.graph.objectives.newton import Derivatives
from fnn.core.linalg import Scaler, moments
from fnn.core.saved import saved


@saved("composite.log_loss")
@dataclass(frozen=True)
class LogLoss(Objective):
    """Minus the log probability of a row's class. The outputs are scores, before a softmax."""

    metric = "log_loss"

    def loss(self, values: Tensor, y: Tensor) -> Tensor:
        logs = values.T.log_softmax(dim=0).T  # several times as fast as along a few columns
        return -y.shape[1] * y * logs  # so that a row's cells average to it

    def derivatives(self, y: Floats, weights: Floats) -> Callable[[Floats], Derivatives] | None:
        if type(self).loss is not LogLoss.loss:  # a subclass with a loss of its own
            return None
        target = len(y) * y * weights
        weights = target.sum(axis=0)
        roots = np.sqrt(weights)

        def at(values: Floats) -> Derivatives:
            values = values - values.max(axis=0)
            chances = np.exp(values)
            chances /= (total := chances.sum(axis=0))
            loss, expected = np.log(total) @ weights - np.vdot(target, values), chances * weights
            return Derivatives(loss, expected - target, expected, chances * roots)

        return at

    def units(self, y: Floats, weights: Floats | None = None) -> Scaler:
        prior = np.log(moments(y, weights)[0].clip(1e-6))
        return Scaler(prior - prior.mean(), np.ones(len(prior)))

    def softened(self, y: Floats, count: float) -> Floats:
        """As if one more row were shared among all classes. Without errors, weights would soar."""
        return (count * y + 1 / y.shape[1]) / (count + 1)

    def second_metric(self, values: Floats, y: Floats) -> tuple[str, Floats]:
        return "accuracy", 1.0 * (values.argmax(axis=1) == y.argmax(axis=1))[:, None]
