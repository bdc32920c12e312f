"""The cases: what each tool is asked to do. Every tool runs in a fresh process."""

import importlib
import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from benchmarks.speed.race import WINDOW, Batching, Race

MODULES = {"Keras": "with_keras", "PyTorch": "plain", "ours": "ours"}


class Course(NamedTuple):
    """A race's problem and goal, and the quickest batches of those tried.

    The goal is 15% above the lowest error that Keras reaches with ``--converge``.
    """

    city: tuple[int, int, int, int]  # the arguments of `ours.city`
    goal: float
    most_steps: int
    windows: Batching
    runs: Batching


COURSES = {
    # f1 learns each station apart, and converges in minutes only if they lie close together.
    "f1": Course(
        city=(30, 38, 576, 730),
        goal=0.085,
        most_steps=2000,
        windows=Batching(16, WINDOW - 1, 1, 1, 5e-4),
        runs=Batching(3, WINDOW - 1, 46, 3, 6e-4),
    ),
    "convlstm": Course(
        city=(10, 13, 18, 360),
        goal=0.105,
        most_steps=1500,
        windows=Batching(12, WINDOW - 1, 1, 1, 5e-3),
        runs=Batching(4, 12, 16, 1, 3e-3),
    ),
}


class Result(NamedTuple):
    tool: str
    seconds: list[float]
    note: str
    megabytes: float


@dataclass(frozen=True)
class Settings:
    """With ``converge``, races have no goal, and run to their last step."""

    device: str
    keras: bool
    seeds: int
    converge: bool

    @property
    def tools(self) -> list[str]:
        return list(MODULES)[not self.keras :]


def apart(module: str, function: str, *arguments: Any) -> tuple[Any, float]:
    """The function's result, and the peak memory in MB of the process that it had to itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, module, function, *arguments).result()


def _call(module: str, function: str, *arguments: Any) -> tuple[Any, float]:
    result = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def timed(tool: str, module: str, function: str, *arguments: Any) -> Result:
    """Run a function that gives a `Timing`."""
    timing, megabytes = apart(module, function, *arguments)
    return Result(tool, *timing, megabytes)


def race(model: str, settings: Settings) -> Iterator[Result]:
    """The first rival trains on windows, as is usual. PyTorch also trains on runs, as we do."""
    course, first = COURSES[model], settings.tools[0]
    city, _ = apart("ours", "city", *course.city)
    goal = 0.0 if settings.converge else course.goal
    for tool, batching in [
        (first, course.windows),
        ("PyTorch", course.runs._replace(rate=course.windows.rate)),  # Adam's rate
        ("ours", course.runs),
    ]:
        task = Race(model, city, batching, goal, course.most_steps, settings.seeds, settings.device)
        label = f"{tool}, {batching.runs} {'windows' if batching.length == 1 else 'runs'}"
        yield timed(label, MODULES[tool], "race", task)


def layer(settings: Settings) -> Iterator[Result]:
    for tool in settings.tools:
        yield timed(tool, MODULES[tool], "layer", 8, 7, settings.device)


def fnn_cv(settings: Settings) -> Iterator[Result]:
    days, _ = apart("curves", "days")
    for tool in settings.tools:
        module = "curves" if tool == "ours" else MODULES[tool]
        yield timed(tool, module, "fnn_cv", days, 100, settings.device)


def smoothing(settings: Settings) -> Iterator[Result]:
    yield timed("scikit-fda", "curves", "smooth_skfda", 100_000, 60)
    yield timed("NumPy loop", "curves", "smooth_numpy", 100_000)
    yield timed("ours", "curves", "smooth", 100_000)


def dbcn(settings: Settings) -> Iterator[Result]:
    for way, repeats in {"PyTorch, Adam": 3, "PyTorch, least squares": 15, "ours": 5}.items():
        yield timed(way, "frozen", "combine", way, repeats)


CASES: dict[str, Callable[[Settings], Iterator[Result]]] = {
    "f1": partial(race, "f1"),
    "convlstm": partial(race, "convlstm"),
    "layer": layer,
    "fnn-cv": fnn_cv,
    "smoothing": smoothing,
    "dbcn": dbcn,
}
ON_GPU = ("f1", "convlstm", "layer", "fnn-cv")
