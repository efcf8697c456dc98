"""Models with actions whose values are known, and logs simulated from them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

import statevalue


@dataclass
class MDP:
    table: pl.DataFrame  # state,action,next_state,probability,reward,terminated
    start: pl.DataFrame
    logging: pl.DataFrame  # the policy that makes the logs
    discount: float
    time_limit: int = 10_000

    def value_of(self, policy):
        """In states that the policy leaves out, the logging one acts."""
        policy = policy.select(pl.col("state", "action").cast(pl.Int64), probability=pl.col("^probability$"))
        whole = pl.concat([policy, self.logging.join(policy, on="state", how="anti")])
        return statevalue.solve(self.table, discount=self.discount, policy=whole, start=self.start).start_value

    @cached_property
    def optimal(self):
        best = statevalue.solve(self.table, discount=self.discount, optimal=True).to_polars()
        return best.drop_nulls("action").select("state", "action", probability=1.0)

    @cached_property
    def _outcomes(self):
        policy = self.logging.rename({"probability": "propensity"})
        rows = self.table.join(policy, on=["state", "action"]).sort("state")
        chance = pl.col("probability") * pl.col("propensity")
        edges = rows.select(pl.col("state") + (chance.cum_sum() / chance.sum()).over("state")).to_series().to_numpy()
        return rows, edges

    def simulate(self, episodes, seed):
        random = np.random.default_rng(seed)
        rows, edges = self._outcomes
        following, ends = rows["next_state"].to_numpy(), rows["terminated"].to_numpy()
        chances = self.start["probability"].to_numpy()
        episode, state = np.arange(episodes), random.choice(self.start["state"], episodes, p=chances / chances.sum())
        taken = []
        while len(episode) and len(taken) < self.time_limit:
            row = edges.searchsorted(state + random.uniform(1e-12, 1 - 1e-12, len(state)))
            taken.append((episode, row))
            episode, state = episode[~ends[row]], following[row[~ends[row]]]
        episode, row = map(np.concatenate, zip(*taken, strict=True))
        return rows[row].drop("probability").with_columns(episode=episode).sort("episode", maintain_order=True)


def sepsis(folder):
    """`folder` has the tables of ICU-Sepsis, with its clinicians' policy."""
    return MDP(*(pl.read_csv(Path(folder) / name) for name in ("mdp.csv.gz", "start.csv", "expert_policy.csv")), 1.0)


def toy_text(name, discount, exploration, **options):
    """Its logs come from the best policy, which takes a random action with the chance `exploration`."""
    import gymnasium

    name = next(each for each in gymnasium.registry if each.startswith(f"{name}-"))
    env = gymnasium.make(name, **options)
    table = statevalue.model_of(env)
    chances = np.asarray(env.unwrapped.initial_state_distrib, float)
    start = pl.DataFrame({"state": np.flatnonzero(chances), "probability": chances[chances > 0]})
    mdp = MDP(table, start, table, discount, env.spec.max_episode_steps)
    pairs = table.select("state", "action").unique(maintain_order=True).join(mdp.optimal, ["state", "action"], "left")
    is_best = pl.col("probability").fill_null(0)
    greedy = is_best.sum().over("state") * (1 - exploration)
    mdp.logging = pairs.with_columns(probability=is_best * greedy + (1 - greedy) / pl.len().over("state"))
    return mdp
