"""Logs and known models from Gymnasium and Minari."""

from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.extras import need
from statevalue._support.graphs import can_reach
from statevalue.errors import InputError, check_whole
from statevalue.tables.typed import to_series

_COLUMNS = ("episode", "state", "action", "reward", "next_state", "terminated", "truncated")


def _flat(value: Any) -> Any:
    """Return an observation or action as one plain value or a flat list. Environments reuse their arrays."""
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value))
    if isinstance(value, tuple):
        return [number for part in map(_flat, value) for number in (part if isinstance(part, list) else [part])]
    return value.ravel().tolist() if np.ndim(value) else np.asarray(value).item()


def _table(rows: list[list[Any]]) -> pl.DataFrame:
    if not rows:
        raise InputError("There are no steps to make a log of.")
    log = pl.DataFrame(
        [to_series(name, column) for name, column in zip(_COLUMNS, zip(*rows, strict=True), strict=True)]
    )
    log = log.sort("episode", maintain_order=True)
    return log.with_columns(
        truncated=pl.col("truncated") | (pl.col("episode").is_last_distinct() & ~pl.col("terminated"))
    )


def _row(
    episode: int, state: Any, action: Any, reward: Any, following: Any, terminated: Any, truncated: Any
) -> list[Any]:
    return [episode, state, _flat(action), float(reward), _flat(following), bool(terminated), bool(truncated)]


def record(
    env: Any,
    policy: Callable[[Any], Any] | None = None,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Run a Gymnasium environment, a vector environment or an id, and return its log.

    `policy` takes one observation and returns one action, with vector environments too. By default it is random.
    """
    gymnasium = need("gymnasium", "Recording")
    if (steps is None) == (episodes is None):
        raise InputError("Give the length of the log as `steps` or as `episodes`, and not both.")
    most_steps = np.inf if steps is None else check_whole("steps", steps)
    most_episodes = np.inf if episodes is None else check_whole("episodes", episodes)
    if isinstance(env, str):
        with closing(gymnasium.make(env)) as made:
            return record(made, policy, steps=steps, episodes=episodes, seed=seed)
    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    space = env.single_action_space if is_vector else env.action_space
    space.seed(seed + 1_000_003)  # with the environment's own seed, actions and chance would move together
    run = _run_many if is_vector else _run_one
    return _table(run(env, policy or (lambda _: space.sample()), most_steps, most_episodes, seed))


def _run_one(env: Any, policy: Any, most_steps: float, most_episodes: float, seed: int) -> list[list[Any]]:
    rows: list[list[Any]] = []
    episode, (observation, _) = 0, env.reset(seed=seed)
    while len(rows) < most_steps and episode < most_episodes:
        state, action = _flat(observation), policy(observation)
        observation, reward, terminated, truncated, _ = env.step(action)
        rows.append(_row(episode, state, action, reward, observation, terminated, truncated))
        if terminated or truncated:
            episode, (observation, _) = episode + 1, env.reset()
    return rows


def _run_many(env: Any, policy: Any, most_steps: float, most_episodes: float, seed: int) -> list[list[Any]]:
    """Episodes are kept in the order in which they start. Keeping the first to finish would favour short ones."""
    from gymnasium.vector import AutoresetMode, utils

    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", None) or env.metadata["autoreset_mode"])
    rows: list[list[Any]] = []
    numbers, (batch, _) = count(), env.reset(seed=seed)
    episode, resetting = [next(numbers) for _ in range(env.num_envs)], np.zeros(env.num_envs, bool)
    while len(rows) < most_steps and min(episode) < most_episodes:
        observations = list(utils.iterate(env.observation_space, batch))
        states, actions = list(map(_flat, observations)), list(map(policy, observations))
        blank = utils.create_empty_array(env.single_action_space, env.num_envs)
        batch, reward, terminated, truncated, info = env.step(
            utils.concatenate(env.single_action_space, actions, blank)
        )
        is_over = terminated | truncated
        for i, following in enumerate(utils.iterate(env.observation_space, batch)):
            if not resetting[i] and episode[i] < most_episodes and len(rows) < most_steps:
                following = info["final_obs"][i] if is_over[i] and mode == AutoresetMode.SAME_STEP else following
                rows.append(_row(episode[i], states[i], actions[i], reward[i], following, terminated[i], truncated[i]))
            episode[i] = next(numbers) if is_over[i] else episode[i]
        resetting = is_over & (mode == AutoresetMode.NEXT_STEP)  # there, the next step only resets
        if mode == AutoresetMode.DISABLED and is_over.any():
            batch, _ = env.reset(options={"reset_mask": is_over})
    return rows


def model_of(env: Any) -> pl.DataFrame:
    """Return the known model of a toy-text environment or its id, as a table for `solve`."""
    if isinstance(env, str):
        with closing(need("gymnasium", "A model by id").make(env)) as made:
            return model_of(made)
    if not hasattr(inner := env.unwrapped, "P"):
        raise InputError("This environment has no table P of its transitions. Use `record` and `estimate`.")
    rows = [
        (int(state), int(action), int(following), float(chance), float(reward), bool(terminated))
        for state, actions in inner.P.items()
        for action, outcomes in actions.items()
        for chance, following, reward, terminated in outcomes
    ]
    table = pl.DataFrame(rows, ["state", "action", "next_state", "probability", "reward", "terminated"], orient="row")
    # A state that walks only ever end in may still have rows, as CliffWalking's goal does. It is worth nothing.
    size, going = max(inner.P) + 1, table.filter(~pl.col("terminated"), pl.col("probability") > 0)
    backward = sp.csr_array((np.ones(going.height), (going["next_state"], going["state"])), (size, size))
    is_live = can_reach(backward, np.asarray(getattr(inner, "initial_state_distrib", np.ones(size))) > 0)
    ends = table.filter("terminated")["next_state"].unique()
    is_final = pl.col("state").is_in(ends.filter(~is_live[ends]).implode())
    return table.with_columns(
        reward=pl.when(is_final).then(0.0).otherwise("reward"), terminated=is_final | pl.col("terminated")
    )


def read_minari(dataset: Any) -> pl.DataFrame:
    """Return the log of a Minari dataset, or of the local one with this id."""
    if isinstance(dataset, str):
        dataset = need("minari", "Reading a dataset by id").load_dataset(dataset)

    def at(values: Any, step: int) -> Any:
        if isinstance(values, Mapping):
            return {key: at(part, step) for key, part in values.items()}
        return tuple(at(part, step) for part in values) if isinstance(values, tuple) else values[step]

    return _table(
        [  # an episode has one more observation than it has rewards
            _row(
                int(each.id),
                _flat(at(each.observations, t)),
                at(each.actions, t),
                reward,
                at(each.observations, t + 1),
                *flags,
            )
            for each in dataset
            for t, (reward, *flags) in enumerate(zip(each.rewards, each.terminations, each.truncations, strict=True))
        ]
    )
