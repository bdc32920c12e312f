"""The training loop: any number of stacked members, each clipped and stopped on its own."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import trange

from fnn.core.saved import saved
from fnn.training.optimizers import Adam, Optimizer

Batches = Callable[[], Iterable[Tensor]]  # each call yields one epoch's row indices
WARM_UP = 1  # eager steps per batch shape, in which cuBLAS and cuDNN settle on their kernels


@saved("fnn.schedule")
@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. A sequence gives one value per member.

    The rate at an epoch is ``learning_rate / (1 + decay * epoch)``, times a half cosine that
    falls to zero if ``anneal``. Validation runs every ``check_every`` epochs, and a member
    stops after ``patience`` epochs without a new best.
    """

    epochs: int
    learning_rate: float | Sequence[float] = 1e-3
    weight_decay: float | Sequence[float] = 0.0
    decay: float = 0.0
    anneal: bool = False
    clip: float = 1.0
    patience: int | None = None
    check_every: int = 1

    def factor(self, epoch: int) -> float:
        """The share of the learning rate in force at ``epoch``, counted from 0."""
        cosine = (1 + math.cos(math.pi * epoch / self.epochs)) / 2 if self.anneal else 1.0
        return cosine / (1 + self.decay * epoch)


@saved("fnn.history")
@dataclass(frozen=True)
class History:
    """Losses at each check, (checks, members), and the epoch whose weights each member kept."""

    epochs: NDArray[np.int64]
    training: NDArray[np.float32]
    validation: NDArray[np.float32]
    kept: NDArray[np.int64]


def shuffled_batches(rows: Tensor, size: int, per_epoch: int | None = None) -> Batches:
    """Batches of at most ``size`` of ``rows`` (n,), in a new order on every pass.

    An epoch is one pass, or ``per_epoch`` batches, which carry on where the last epoch ended.
    Batches differ in length by one at most, so none is a noisy remnant. The order is drawn on
    the CPU, and so is the same on every device.
    """
    per_pass = -(-len(rows) // size)
    waiting: list[Tensor] = []

    def epoch() -> Iterable[Tensor]:
        for _ in range(per_epoch or per_pass):
            if not waiting:
                order = torch.randperm(len(rows)).to(rows.device, non_blocking=True)
                waiting.extend(rows[order].tensor_split(per_pass))
            yield waiting.pop()

    return epoch


class _Best:
    """Each member's lowest validation loss so far, with the weights and buffers that gave it."""

    def __init__(self, module: nn.Module, weights: Tensor, loss: Tensor) -> None:
        members = len(weights)
        own = [b for b in module.buffers() if members == 1 or b.shape[:1] == (members,)]
        self.live = [weights, *own]
        self.copies = [tensor.clone() for tensor in self.live]
        self.loss, self.epoch = loss, torch.zeros_like(loss, dtype=torch.int64)

    def update(self, loss: Tensor, epoch: int, active: Tensor) -> None:
        better = (loss < self.loss) & active
        self.loss = torch.where(better, loss, self.loss)
        self.epoch.masked_fill_(better, epoch)
        for live, copy in zip(self.live, self.copies, strict=True):
            mask = better.reshape((-1, *[1] * (live.ndim - 1)) if live.ndim else ())
            torch.where(mask, live, copy, out=copy)

    def restore(self) -> None:
        for live, copy in zip(self.live, self.copies, strict=True):
            live.copy_(copy)


def train(
    module: nn.Module,
    loss: Callable[[Tensor], Tensor],
    batches: Batches,
    schedule: Schedule,
    *,
    validate: Callable[[], Tensor] | None = None,
    members: int = 1,
    method: type[Optimizer] = Adam,
    average: bool = False,
    capture: bool = False,
    on_check: Callable[[int], None] | None = None,
    name: str = "the network",
    verbose: bool = False,
) -> History:
    """Train ``module`` in place, and leave it in evaluation mode with its best weights.

    Parameters
    ----------
    module
        With several ``members``, every trainable parameter has them on its first axis.
    loss
        From a batch, a tensor of row indices, to each member's loss, (members,) or a scalar.
    batches
        Yields one epoch's batches each time it is called.
    validate
        Each member's held-out loss. The starting weights compete too, so training never
        makes it worse. Without it, the last weights are kept.
    method
        `Adam`, or `Shampoo` for one network with wide and collinear inputs.
    average
        Validate and keep a running mean of the weights, which removes most of the batches' noise.
    capture
        On CUDA, replay steps as graphs. ``loss`` must then keep no state between calls, never
        wait for the device, and use shapes that depend on the batch's shape alone.
    on_check
        Called with the epoch at every check, in evaluation mode and without gradients.
    name
        Shown in the progress bar, and in the error if the loss stops being finite.
    """
    optimizer = method(module, members, schedule.weight_decay, schedule.clip, average)
    device = optimizer.weights.device
    rates = optimizer.weights.new_tensor(schedule.learning_rate).expand(members)
    total, count = optimizer.weights.new_zeros(members), 0
    active = torch.ones(members, dtype=torch.bool, device=device)

    def eager_step(batch: Tensor) -> None:
        losses = loss(batch).reshape(members)
        optimizer.step(losses)
        total.add_(losses.detach())

    @torch.no_grad()
    def check(epoch: int) -> Tensor:
        module.eval()
        optimizer.publish(optimizer.estimate)
        if on_check:
            on_check(epoch)
        found = validate().reshape(members) if validate else torch.full_like(total, math.nan)
        optimizer.publish(optimizer.weights)
        return found

    step = _Captured(eager_step, device) if capture and device.type == "cuda" else eager_step
    best = _Best(module, optimizer.estimate, check(0))
    epochs, training, validation = [0], [torch.full_like(total, math.nan)], [best.loss]
    for epoch in trange(1, schedule.epochs + 1, desc=name, disable=not verbose, leave=False):
        if not module.training:
            module.train()
        torch.mul(rates * active, schedule.factor(epoch - 1), out=optimizer.rate[:, 0])
        for batch in batches():
            optimizer.advance()
            step(batch)
            count += 1
        if epoch % schedule.check_every and epoch < schedule.epochs:
            continue
        epochs.append(epoch)
        training.append(total / count)
        validation.append(check(epoch))
        total.zero_()
        count = 0
        if not (training[-1] + (validation[-1] if validate else 0)).isfinite().all():
            raise FloatingPointError(
                f"The loss of {name} stopped being finite by epoch {epoch}. "
                "Lower its learning rate, and check its inputs for extreme values."
            )
        if validate:
            best.update(validation[-1], epoch, active)
            if schedule.patience is not None:
                active &= epoch - best.epoch < schedule.patience
                if not active.any():
                    break
    if validate:
        best.restore()
    optimizer.publish(optimizer.estimate)
    module.eval()
    kept = best.epoch.cpu().numpy() if validate else np.full(members, epochs[-1])
    losses = torch.stack([torch.stack(training), torch.stack(validation)]).float().cpu().numpy()
    return History(np.array(epochs), losses[0], losses[1], kept)


class _Captured:
    """``step(batch)``, recorded as a CUDA graph once per batch shape and replayed from then on.

    This saves launching each kernel from Python.
    """

    def __init__(self, step: Callable[[Tensor], None], device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device)
        self.calls: Counter[torch.Size] = Counter()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, batch: Tensor) -> None:
        if batch.shape not in self.graphs:
            self.calls[batch.shape] += 1
            caller = torch.cuda.current_stream(self.device)
            self.stream.wait_stream(caller)
            with torch.cuda.stream(self.stream):
                if self.calls[batch.shape] <= WARM_UP:
                    self.step(batch)
                else:
                    self._record(batch.clone())
            caller.wait_stream(self.stream)
        if batch.shape in self.graphs:
            graph, slot = self.graphs[batch.shape]
            slot.copy_(batch)
            graph.replay()

    def _record(self, slot: Tensor) -> None:
        graph = torch.cuda.CUDAGraph()
        # In the default mode, CUDA work in any other thread would abort the recording.
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            self.step(slot)
        self.graphs[slot.shape] = graph, slot
