"""`simulate`: a log with known values."""

import inspect
from typing import Any

import polars as pl

from statevalue._support.summary import Summary
from statevalue.errors import InputError, check_whole, quoted
from statevalue.output.result import Result
from statevalue.problems import PROBLEMS, Problem


def make_problem(problem: str, *, seed: int = 0, **shape: Any) -> Problem:
    if problem not in PROBLEMS:
        raise InputError(f"There is no problem {quoted(problem)}. Choose from {', '.join(PROBLEMS)}.")
    known = inspect.signature(PROBLEMS[problem]).parameters
    for name in shape.keys() - known.keys():
        raise InputError(f"The problem {problem!r} does not use `--{name}`.")
    made: Problem = PROBLEMS[problem](**shape, **({"seed": check_whole("seed", seed, 0)} if "seed" in known else {}))
    return made


def simulate(
    problem: str,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    time_limit: int | None = None,
    seed: int = 0,
    **shape: Any,
) -> pl.DataFrame:
    """Return a log of "ring", "torus", "random", "sd" or "boyan": 1,000 steps, unless a length is given.

    `seed` decides both the problem and the walk. Other keywords shape the problem; see `statevalue.problems`.
    """
    steps = 1000 if steps is None and episodes is None else steps
    made = make_problem(problem, seed=seed, **shape)
    return made.simulate(steps=steps, episodes=episodes, time_limit=time_limit, seed=seed)


def exact_values(problem: str, *, discount: float, **options: Any) -> Result:
    """Return the values of the problem that `simulate` makes from the same keywords."""
    shape = {name: value for name, value in options.items() if name not in ("steps", "episodes", "time_limit")}
    values = make_problem(problem, **shape).values(discount)
    return Result(pl.Series(range(len(values))), {"value": values}, Summary(), f"Exact value at discount {discount:g}")
