"""The one training loop, with its devices, seeds, folds and batches."""

from fnn.core.devices import draw_seed, resolve_device, seeded, to_tensor, torch_defaults
from fnn.training import migrations  # noqa: F401
from fnn.training.folds import (
    Fold,
    TimeBlocks,
    hold_out,
    make_folds,
    split_again,
    stopping_blocks,
    stopping_split,
)
from fnn.training.jobs import Runner
from fnn.training.loop import History, Schedule, shuffled_batches, train
from fnn.training.optimizers import Adam, Shampoo

__all__ = [
    "Adam",
    "Fold",
    "History",
    "Runner",
    "Schedule",
    "Shampoo",
    "TimeBlocks",
    "draw_seed",
    "hold_out",
    "make_folds",
    "resolve_device",
    "seeded",
    "shuffled_batches",
    "split_again",
    "stopping_blocks",
    "stopping_split",
    "to_tensor",
    "torch_defaults",
    "train",
]
