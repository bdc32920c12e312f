"""What the search passes around: a graph under construction, and the options of one fit."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from composite.graph.adapters.scores import ClassScores
from composite.graph.descent import FitContext, Sampling
from composite.graph.edges import FORMS
from composite.graph.fitted import FittedComponent, FittedNode, Parts
from composite.graph.inputs import Floats, column_scaler
from composite.graph.objectives.base import EdgeTask, Objective, Parent
from fnn.core.checks import check_choice, check_integer, check_number
from fnn.training import Runner, resolve_device


@dataclass(frozen=True)
class CompositeSettings:
    """A composite's options, checked and with its seed drawn."""

    weights: str
    in_sample: bool
    bagging: bool
    context: FitContext
    runner: Runner
    scores: ClassScores | None = None  # in a classifier

    @classmethod
    def of(cls, model: Any, objective: Objective, scores: ClassScores | None) -> Self:
        if not isinstance(objective, Objective):
            raise TypeError(f"objective must be None or an Objective; got {objective!r}.")
        runner = Runner.of(model)
        context = FitContext(
            objective,
            runner.seed,
            check_integer("epochs", model.epochs),
            check_integer("batch_size", model.batch_size, 3),
            check_number("learning_rate", model.learning_rate, ends="()"),
        )
        return cls(
            check_choice("weights", model.weights, FORMS),
            check_choice("edges", model.edges, ("out_of_fold", "in_sample")) == "in_sample",
            bool(check_choice("bagging", model.bagging, (True, False))),
            context,
            runner,
            scores,
        )

    @property
    def device(self) -> torch.device:
        return resolve_device(self.runner.device)

    def with_rows(self, sampling: Sampling) -> Self:
        """These settings for rows with those groups and weights."""
        return replace(self, context=replace(self.context, sampling=sampling))


@dataclass
class Subgraph:
    """``root`` and the parts beneath it.

    ``values`` (n, width) are the root's held-out outputs, on which further nodes are judged.
    They learn from ``fitted``: the same, but through the closed-form edges that will predict.
    ``losses`` are per fold (an auxiliary or untrained component has none), and ``training`` is
    the training error. ``memory`` has the held-out outputs of the parts that cannot give them
    again, ``steps`` the rows of the steps table that built it, and ``sides`` what it merged.
    """

    root: str
    parts: Parts
    values: Floats
    fitted: Floats
    losses: Floats | None
    training: float
    memory: dict[str, Floats] = field(default_factory=dict)
    steps: frozenset[int] = frozenset()
    sides: tuple["Subgraph", ...] = ()

    @property
    def part(self) -> FittedComponent | FittedNode:
        return self.parts[self.root]

    @property
    def auxiliary(self) -> bool:
        return self.part.role == "auxiliary"

    @property
    def state(self) -> str:
        return self.part.state

    @property
    def loss(self) -> float:
        return np.inf if self.losses is None else float(self.losses.sum())

    @property
    def scores(self) -> Floats:
        """``losses``, for a subgraph that is known to predict the target."""
        assert self.losses is not None
        return self.losses

    @property
    def n_nodes(self) -> int:
        return sum(isinstance(part, FittedNode) for part in self.parts.values())

    @property
    def final_parts(self) -> Parts:
        """The parts that predict. A node in closed form keeps only its edge for all rows."""
        return {
            name: replace(p, edges=p.edges[-1:]) if isinstance(p, FittedNode) and not p.tuned else p
            for name, p in self.parts.items()
        }

    def as_parent(self) -> Parent:
        """What an edge needs to know of it."""
        leaves = (part for part in self.parts.values() if isinstance(part, FittedComponent))
        by_fold = any(leaf.paired or leaf.name in self.memory for leaf in leaves)
        return Parent(self.fitted, self.values, self.auxiliary, by_fold)

    @classmethod
    def of(
        cls, leaf: FittedComponent, values: Floats, task: EdgeTask, parts: Parts | None = None
    ) -> Self:
        """A component on its own; ``parts`` are those beneath it."""
        leaf = replace(leaf, width=values.shape[1])
        gaps = np.isnan(values)
        if gaps.any():  # the task leaves these cells out, so any finite value serves
            values = np.where(gaps, np.asarray(column_scaler(values).center, values.dtype), values)
        losses = task.losses(values) if leaf.role == "base" and leaf.state != "joint" else None
        learnt = leaf.trains_alone or leaf.adapter.remembers
        memory = {leaf.name: values} if learnt else {}
        return cls(
            leaf.name, {**(parts or {}), leaf.name: leaf}, values, values, losses, np.nan, memory
        )
