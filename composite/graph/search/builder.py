"""Fit nodes over subgraphs, and keep the record of every one that was tried."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from composite.graph.edges import Activation, Edge, ScaledActivation, label, straight
from composite.graph.fitted import FittedComponent, FittedNode, Parts, beneath
from composite.graph.inputs import Inputs, column_scaler
from composite.graph.objectives.base import CLEAR, EdgeTask
from composite.graph.out_of_fold import FoldModels
from composite.graph.search.gradient import train_fold
from composite.graph.search.subgraph import CompositeSettings, Subgraph
from fnn.training import stopping_split

# Gains that a change must show, as a share of the held-out loss and in standard errors.
REFIT = (0.02, 0.0)  # fitting all weights at once
MIXED_REFIT = (0.0, 2.0)  # the same with full mixing, which has cleared a hurdle of its own
MANY = 3.0  # the sum of a node's weights from which its parents' offsets by fold matter


class NodeBuilder:
    """Fits nodes for one task.

    While building, a node fitted in closed form holds an edge per fold and then the one for all
    rows. A node trained by gradient holds an edge per fold only.
    """

    def __init__(
        self, X: Inputs, task: EdgeTask, components: Iterable[Subgraph], settings: CompositeSettings
    ) -> None:
        self.X, self.task, self.settings = X, task, settings
        self.known = {candidate.root: candidate for candidate in components}
        self.steps: list[dict[str, Any]] = []
        self.reserved = set(self.known)

    def name(self, number: int) -> str:
        """The name of the ``number``-th node, clear of the user's names."""
        return next(
            n for i in itertools.count() if (n := f"g{number}" + "'" * i) not in self.reserved
        )

    def merge(
        self,
        name: str,
        sides: Sequence[Subgraph],
        activations: Sequence[Activation],
        openings: Sequence[Collection[str]] | None = None,
        form: str | None = None,
    ) -> Subgraph:
        """The best node over ``sides``, among the activations and the sets of sides to open."""
        if openings is None:
            openings = [[side.root for side in sides if side.state in ("finetune", "joint")]]
        best = None
        for opening in openings:
            linear, trained = self._opened(self.linear(name, sides, form), sides, opening)
            inside = ", ".join(side.root + "°" * (side.root in opening) for side in sides)
            for activation in activations:
                node = self.activate(linear, activation)
                node = self.record(node, f"{label(activation)}({inside})", trained)
                if best is None or self.task.better(node.scores, best.scores):
                    best = node
        assert best is not None
        self.steps[max(best.steps)]["winner"] = True
        return best

    def record(self, node: Subgraph, text: str, trained: Collection[str]) -> Subgraph:
        """Add a row to the steps table; ``trained`` names the parts whose weights were open."""
        self.steps.append(
            {
                "node": node.root,
                "candidate": text,
                "training": node.training,
                "held_out": np.nan if self.task.in_sample else self.task.error(node.scores),
                "trainable": sum(node.parts[name].n_weights for name in trained),
                "total": sum(part.n_weights for part in node.parts.values()),
                "winner": False,
                "trained": list(trained),
            }
        )
        return replace(node, steps=node.steps | {len(self.steps) - 1})

    def linear(self, name: str, sides: Sequence[Subgraph], form: str | None = None) -> Subgraph:
        """A linear node over ``sides``. Untrained components start with no weight.

        A fold's copy of a component leans away from that fold's mean target, which it never saw.
        Where weights add up to many times 1, so do those offsets, though the final model has none.
        The node is then also tried on outputs that have the same mean in every fold.
        """
        node, task = self._linear(name, sides, form), self.task
        assert isinstance(node.part, FittedNode)
        gains = [w.mean() for w in node.part.edges[-1].weights if w is not None and w.ndim == 1]
        if sum(gains) < MANY or task.in_sample or not any(side.memory for side in sides):
            return node

        def leveled(side: Subgraph) -> Subgraph:
            if not side.memory or side.n_nodes or side.losses is None:
                return side
            h, mean = side.values, side.values[task.rows].mean(axis=0)
            values = task.gather(lambda _, rows: h[rows] - h[rows].mean(axis=0) + mean, h)
            return replace(side, values=values, fitted=values)

        other = self._linear(name, [leveled(side) for side in sides], form)
        return other if task.better(other.scores, node.scores) else node

    def average(self, name: str, sides: Sequence[Subgraph], weights: Sequence[float]) -> Subgraph:
        """A linear node whose ``weights`` are given, not fitted."""
        ones = np.ones(self.task.y.shape[1])
        edges = [Edge([w * ones for w in weights], 0 * ones, "shared") for _ in self.task.trains]
        node = self._linear(name, sides, None, edges)
        node = self.record(node, f"hedge({', '.join(side.root for side in sides)})", [])
        self.steps[-1]["winner"] = True
        return node

    def _linear(
        self, name: str, sides: Sequence[Subgraph], form: str | None, edges: Sequence[Edge] = ()
    ) -> Subgraph:
        ready = [j for j, side in enumerate(sides) if side.state != "joint"]
        parents = [sides[j].as_parent() for j in ready]
        form = form or self.settings.weights
        edges = list(edges) or self.task.objective.fit_edges(parents, self.task, form)
        fitted = np.broadcast_to(edges[-1]([p.fitted for p in parents]), self.task.y.shape)
        held_out = self.task.held_out(edges, [p.held_out for p in parents], fitted)
        for edge in edges:
            by_side = dict(zip(ready, edge.weights, strict=True))
            edge.weights = [by_side.get(j) for j in range(len(sides))]
        count = edges[-1].count([s.part.width for s in sides], [s.auxiliary for s in sides])
        node = FittedNode(name, tuple(side.root for side in sides), edges, fitted.shape[1], count)
        parts = {key: part for side in sides for key, part in side.parts.items()}
        memory = {key: kept for side in sides for key, kept in side.memory.items()}
        mixes = any(weight is not None and weight.ndim == 2 for weight in edges[-1].weights)
        if memory or mixes:  # a few weights over fixed outputs cannot overfit, and keep nothing
            memory[name] = held_out
        steps = frozenset[int]().union(*(side.steps for side in sides))
        scores = self.task.losses(held_out), self.task.overall_error(fitted)
        parts[name] = node
        return Subgraph(name, parts, held_out, fitted, *scores, memory, steps, tuple(sides))

    def activate(self, linear: Subgraph, activation: Activation) -> Subgraph:
        """A linear node with an activation, which stays straight unless a curve pays."""
        if activation == "L":
            return linear
        task, node = self.task, linear.part
        assert isinstance(node, FittedNode)
        shapes = task.objective.fit_shapes(linear.fitted, activation, task)
        scaled = [ScaledActivation(activation, task.center, task.scale, shape) for shape in shapes]
        values = task.gather(lambda k, rows: scaled[k](linear.values[rows]), linear.fitted)
        losses, activated = task.losses(values), linear
        if task.better(losses, linear.scores, *CLEAR):
            fitted = scaled[-1](linear.fitted)
            values[task.times == 0] = fitted[task.times == 0]
            # A node trained by gradient keeps the training error that its networks reached.
            training = linear.training if node.tuned else task.overall_error(fitted)
            activated = replace(
                linear, values=values, fitted=fitted, losses=losses, training=training
            )
        else:
            scaled = [ScaledActivation(activation, task.center, task.scale, straight(activation))]
        edges = [replace(e, activation=scaled[k % len(scaled)]) for k, e in enumerate(node.edges)]
        node = replace(node, edges=edges, n_weights=node.n_weights + 2)
        memory = {
            key: activated.values if key == node.name else h for key, h in activated.memory.items()
        }
        return replace(activated, parts={**activated.parts, node.name: node}, memory=memory)

    def _opened(
        self, start: Subgraph, sides: Sequence[Subgraph], opening: Collection[str]
    ) -> tuple[Subgraph, list[str]]:
        """A linear node with the whole subtrees of some sides open, and the parts that trained."""
        inner = [part for side in sides if side.root in opening for part in side.parts.values()]
        trained = [*(p.name for p in inner if isinstance(p, FittedNode) or p.can_open)]
        trained.append(start.root)
        if len(trained) == 1:
            return start, trained
        nodes = [start.parts[key] for key in trained]
        if all(isinstance(n, FittedNode) and n.activation == "L" and not n.tuned for n in nodes):
            new = self._flattened(start, trained, sides)
        else:
            new = self.tune(start, trained, sides)
        untrained = any(side.state == "joint" for side in sides)
        return new if self.pays(new, start, untrained) else start, trained

    def pays(self, opened: Subgraph, closed: Subgraph, untrained: bool) -> bool:
        """Whether opening helped: clearly, or at all if an untrained network had to be opened."""
        hurdle = (0.0, 0.0) if untrained else CLEAR
        return self.task.better(opened.scores, closed.scores, *hurdle)

    def _flattened(
        self, start: Subgraph, nodes: list[str], sides: Sequence[Subgraph], form: str | None = None
    ) -> Subgraph:
        """A tree of linear nodes refitted at once: it is one linear node over what feeds it."""
        feeds = {**self.known, **{side.root: side for side in sides}}
        names = [p for node in nodes for p in start.parts[node].parents if p not in nodes]
        flat = self.linear(start.root, [feeds[name] for name in names], form)
        assert isinstance(flat.part, FittedNode)
        parts, ones = dict(start.parts), np.ones(flat.part.width)
        values = {name: feeds[name].values for name in names}
        for name in nodes:
            edges, node = [], parts[name]
            for edge in flat.part.edges:
                by_name = dict(zip(names, edge.weights, strict=True))
                weights = [by_name.get(parent, ones) for parent in node.parents]
                edges.append(Edge(weights, edge.bias * (name == start.root), edge.form))
            assert isinstance(node, FittedNode)
            own = [parts[parent] for parent in node.parents]
            count = edges[-1].count([p.width for p in own], [p.role == "auxiliary" for p in own])
            parts[name] = replace(node, edges=edges, n_weights=count)
            if start.root in flat.memory and name != start.root:  # `widen` builds on these
                inputs = [values[parent] for parent in node.parents]
                rest = np.broadcast_to(edges[-1](inputs), self.task.y.shape)
                values[name] = flat.memory[name] = self.task.held_out(edges, inputs, rest)
        return replace(flat, parts=parts, steps=start.steps)

    def refit(
        self, top: Subgraph, rival: Subgraph, activations: Sequence[Activation]
    ) -> Subgraph | None:
        """``top`` with the weights of all its nodes fitted at once, if that beats ``rival``.

        Each node sees only two sides, and each adds its own noise to the held-out error. Over many
        nodes, that hides the gain of components that each hold a small part of the signal.
        """
        feeds, queue = list[Subgraph](), [top]
        for each in queue:
            (queue if each.sides else feeds).extend(each.sides or [each])
        inside = {name for feed in feeds for name in feed.parts}
        nodes = [name for name in top.parts if name not in inside]
        if len(nodes) < 2 or any(feed.losses is None for feed in feeds):
            return None
        form = "auto" if self.settings.weights == "full" else None  # full might not fit
        linear = self._flattened(top, nodes, feeds, form)
        assert isinstance(linear.part, FittedNode)
        hurdle = MIXED_REFIT if linear.part.edges[-1].form == "full" else REFIT
        best, *others = (self.activate(linear, activation) for activation in activations)
        for node in others:
            best = node if self.task.better(node.scores, best.scores) else best
        if not self.task.better(best.scores, rival.scores, *hurdle):
            return None
        return self._supersede(self.record(best, "all weights at once", nodes))

    def _supersede(self, node: Subgraph) -> Subgraph:
        """Make the latest step the winner for its node, in place of the earlier one."""
        earlier = {k for k in node.steps if self.steps[k]["node"] == node.root} - {max(node.steps)}
        for k in [*earlier, max(node.steps)]:
            self.steps[k]["winner"] = k not in earlier
        return replace(node, steps=node.steps - earlier)

    def end_to_end(self, start: Subgraph) -> Subgraph:
        """Train every part that a gradient can reach, and keep the result if it does better."""
        parts, closed = start.parts, set[str]()
        leaves = [part for part in parts.values() if isinstance(part, FittedComponent)]
        for leaf in leaves:
            relays = leaf.parents and leaf.adapter.passes_gradients and leaf.state == "frozen"
            if leaf.state not in ("finetune", "joint") and not relays:
                closed.update(beneath(parts, leaf.name))
        names = [name for name in beneath(parts, start.root) if name not in closed]
        trained = [name for name in names if parts[name].state != "frozen"]
        alone = (
            isinstance(start.part, FittedNode) and start.part.activation == "L" and len(names) == 1
        )
        if alone or not trained:
            return start
        tuned = self.record(self.tune(start, names), "end to end", trained)
        joint = {name for name in names if parts[name].state == "joint"}
        # A node can do without an untrained parent, and a component cannot.
        needed = any(joint.intersection(leaf.parents) for leaf in leaves)
        return self._supersede(tuned) if needed or self.pays(tuned, start, bool(joint)) else start

    def tune(
        self, start: Subgraph, names: Collection[str], sides: Sequence[Subgraph] = ()
    ) -> Subgraph:
        """Train the named parts end to end. The rest are components, known nodes or ``sides``."""
        values = {each.root: each.values for each in [*self.known.values(), *sides]}
        task, settings = self.task, self.settings
        opened = {name: part for name, part in start.parts.items() if name in names}
        feeds = dict.fromkeys(parent for part in opened.values() for parent in part.parents)
        fixed = {name: values[name] for name in feeds if name not in opened}
        extra = [name for name in feeds if start.parts[name].role == "auxiliary"]
        columns = {name: column_scaler(values[name][task.rows]) for name in extra}
        data = {
            k: p.inputs.read(self.X) for k, p in opened.items() if isinstance(p, FittedComponent)
        }
        tests = [fold.test for fold in task.folds]
        unscored = np.flatnonzero(task.times == 0)
        # Copy k also predicts the fold before it, for a training error at the cost of one pass.
        jobs = [
            (
                _fold_copy(opened, k, task.origins[k]),
                *(data, fixed, columns, task.y),
                replace(
                    settings.context, stopping=stopping_split(task.folds, k, task.sampling.groups)
                ),
                [tests[k], tests[k - 1], unscored],
            )
            for k in range(len(tests))
        ]
        copies, outputs = zip(*settings.runner.run(train_fold, jobs, start.root), strict=True)
        rest = np.zeros_like(task.y)
        rest[unscored] = np.mean([out[2] for out in outputs], axis=0)
        held_out = task.gather(lambda k, _: outputs[k][0], rest)
        seen = task.gather(lambda k, _: outputs[(k + 1) % len(tests)][1], rest)
        parts = dict(start.parts)
        for name in copies[0]:
            part, trained = parts[name], [copy[name] for copy in copies]
            if isinstance(part, FittedNode):
                parts[name] = replace(part, edges=trained, tuned=True)
            else:
                parts[name] = replace(part, copies=FoldModels(trained), paired=True)
        memory = {name: kept for name, kept in start.memory.items() if name not in opened}
        memory[start.root] = held_out
        scores = task.losses(held_out), task.overall_error(seen)
        return Subgraph(start.root, parts, held_out, held_out, *scores, memory, start.steps)


def _fold_copy(parts: Parts, k: int, origin: int) -> Parts:
    """The parts with only the copies that never saw fold k's held-out rows."""
    copy: Parts = {}
    for name, part in parts.items():
        if isinstance(part, FittedComponent):
            at = k if part.paired else origin % len(part.copies.models)
            trained = part.paired or part.state == "pretrain"
            copy[name] = replace(part, copies=FoldModels([part.copies.models[at]]), paired=trained)
        else:
            copy[name] = replace(part, edges=[part.edges[k]])
    return copy
