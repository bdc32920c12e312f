"""AdamW for stacks of small networks, and Shampoo for one large one."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

EPSILON = 1e-8
AVERAGING = 5  # the latest weights count so many times more in the running mean than in a plain one


class Optimizer:
    """One row of weights per member, each with its own rate, decay and clipping.

    The members share each parameter tensor, and ``torch.optim`` has one rate for a whole tensor.
    A rate per member lets one run try several rates, and lets each member stop on its own.
    Parameters named ``*bias*`` are not decayed. ``estimate`` is the weights to validate and keep:
    the latest or, with ``average``, their running mean, in which step t counts about as t⁴.
    """

    MOMENTUM, SMOOTHING = 0.9, 0.999  # of the gradient's running mean and mean square

    def __init__(
        self,
        module: nn.Module,
        members: int,
        weight_decay: float | Sequence[float],
        clip: float,
        average: bool,
    ) -> None:
        named = [(name, p) for name, p in module.named_parameters() if p.requires_grad]
        self.parameters = [p for _, p in named]
        self.members, self.clip, self.steps = members, clip, 0
        self.weights = self._flatten([p.detach() for p in self.parameters])
        self.estimate = self.weights.clone() if average else self.weights
        self.share = self.weights.new_ones(()) if average else None
        self.views = self._unflatten(self.weights)
        self.gradient, self.momentum = (torch.zeros_like(self.weights) for _ in range(2))
        decays = self._flatten([torch.full_like(p, "bias" not in name) for name, p in named])
        self.decay = decays * self.weights.new_tensor(weight_decay).reshape(-1, 1)
        self.decays = bool(torch.tensor(weight_decay).any())
        self.rate = self.weights.new_zeros(members, 1)
        self.size = torch.zeros_like(self.rate)
        self._start()

    def _flatten(self, tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
        return torch.cat([t.reshape(self.members, -1) for t in tensors], dim=1, out=out)

    def _unflatten(self, rows: Tensor) -> list[Tensor]:
        parts = rows.split([p.numel() // self.members for p in self.parameters], dim=1)
        return [part.view(p.shape) for part, p in zip(parts, self.parameters, strict=True)]

    def _start(self) -> None:
        """Make the method's own state."""

    def _move(self) -> None:
        """Update ``weights`` from ``gradient`` and ``momentum``."""
        raise NotImplementedError

    def advance(self) -> None:
        """Count a step. This stays outside ``step`` so that a CUDA graph can replay that."""
        self.steps += 1
        unbias = math.sqrt(1 - self.SMOOTHING**self.steps) / (1 - self.MOMENTUM**self.steps)
        torch.mul(self.rate, -unbias, out=self.size)
        if self.share is not None:
            self.share.fill_(AVERAGING / (self.steps + AVERAGING - 1))

    def step(self, losses: Tensor) -> None:
        """Move every member down the gradient of its loss."""
        gradients = torch.autograd.grad(losses.sum(), self.parameters, materialize_grads=True)
        with torch.no_grad():
            gradient = self._flatten(gradients, out=self.gradient)
            if self.clip < math.inf:
                gradient /= (gradient.norm(dim=1, keepdim=True) / self.clip).clamp_(min=1)
            if self.decays:
                self.weights.addcmul_(self.weights * self.decay, self.rate, value=-1)
            self.momentum.lerp_(gradient, 1 - self.MOMENTUM)
            self._move()
            if self.share is not None:
                self.estimate.lerp_(self.weights, self.share)
            self.publish(self.weights)

    @torch.no_grad()
    def publish(self, rows: Tensor) -> None:
        """Copy ``rows``, the weights or the estimate, into the module."""
        views = self.views if rows is self.weights else self._unflatten(rows)
        for parameter, view in zip(self.parameters, views, strict=True):
            parameter.copy_(view)


class Adam(Optimizer):
    """AdamW, as a handful of operations on one matrix."""

    def _start(self) -> None:
        self.square = torch.zeros_like(self.weights)

    def _move(self) -> None:
        self.square.lerp_(self.gradient.square_(), 1 - self.SMOOTHING)
        spread = torch.add(self.square, EPSILON**2, out=self.gradient).sqrt_()
        self.weights.addcmul_(torch.div(self.momentum, spread, out=spread), self.size)


class Shampoo(Optimizer):
    """Shampoo (Gupta et al., 2018) on the inputs' side, of low rank, for one network.

    Neighbouring cells, hours and pollutants are so alike that a layer's gradient G points along a
    few mixtures of its inputs, and Adam learns the rest slowly. Here a layer with momentum M steps
    along M (C + λ)^(-1/2), where C is a running mean of GᵀG, known by its leading eigenvectors.
    The step is as long as Adam's would be if all the layer's weights were alike.
    """

    MOMENTUM, SMOOTHING = 0.8, 0.95
    REFRESH = 4  # steps between updates of C

    def _start(self) -> None:
        if self.members != 1:
            raise ValueError(f"Shampoo trains one network at a time; got {self.members} members.")
        self.square = self.weights.new_zeros(len(self.parameters))
        self.counts = self.weights.new_tensor([p.numel() for p in self.parameters])
        self.gradients = self._unflatten(self.gradient)
        self.momenta = self._unflatten(self.momentum)
        self.whiteners = {k: _Whitener(g) for k, g in enumerate(self.gradients) if g.ndim > 1}

    def advance(self) -> None:
        super().advance()
        if 1 < self.steps <= self.REFRESH or self.steps % self.REFRESH == 0:
            for whitener in self.whiteners.values():
                whitener.refresh()

    def _move(self) -> None:
        self.square.lerp_(_squares(self.gradients), 1 - self.SMOOTHING)
        steps = self.momenta.copy()
        for k, whitener in self.whiteners.items():
            steps[k] = whitener(steps[k])
        wanted = self.counts * _squares(self.momenta) / (self.square + EPSILON**2)
        sizes = (wanted / (_squares(steps) + EPSILON**2)).sqrt() * self.size[0]
        for weights, step, size in zip(self.views, steps, sizes, strict=True):
            weights.addcmul_(step, size)


def _squares(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack([torch.dot(t.view(-1), t.view(-1)) for t in tensors])


class _Whitener:
    """Multiplies by (C + λ)^(-1/2), up to a factor. It reads the live ``gradient`` of a layer."""

    RANK, DAMPING, MEMORY = 32, 3e-4, 0.8  # λ is a share of C's trace

    def __init__(self, gradient: Tensor) -> None:
        # Kernels read all but their first axis; matrices, stacked or not, read their last.
        width = gradient[0].numel() if gradient.ndim > 3 else gradient.shape[-1]
        self.gradient = gradient.view(-1, width)
        self.vectors = torch.linalg.qr(torch.randn(width, min(self.RANK, width))).Q.to(gradient)
        self.values, self.shrinkage = gradient.new_zeros(2, self.vectors.shape[1])
        self.trace = gradient.new_zeros(())

    def refresh(self) -> None:
        """Add the gradient to C, with one round of subspace iteration."""
        gradient, old = self.gradient, self.vectors
        self.trace = self.MEMORY * self.trace + _squares([gradient]) + EPSILON**2
        # A little more of the old vectors keeps them apart where C has no weight.
        kept = old * (self.MEMORY * self.values + 1e-6 * self.trace)
        vectors, triangle = torch.linalg.qr(kept.addmm_(gradient.T, gradient @ old) / self.trace)
        shares = triangle.diagonal().abs()
        self.values = shares * self.trace
        self.vectors.copy_(vectors)  # in place, for a CUDA graph reads these two
        self.shrinkage.copy_((1 + shares / self.DAMPING).rsqrt() - 1)

    def __call__(self, step: Tensor) -> Tensor:
        rows = step.view_as(self.gradient)
        return rows.addmm(rows @ self.vectors * self.shrinkage, self.vectors.T).view_as(step)
