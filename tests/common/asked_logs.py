"""Simulated logs whose answers to the questions are known. Tests and `benchmarks/questions.py` share them."""

import numpy as np
import polars as pl

import statevalue

CHANNELS = ["display", "social", "search", "email", "buy"]
JOURNEY = np.array(
    [
        [0, 0.1, 0.15, 0, 0.01],
        [0, 0, 0.15, 0.15, 0.02],
        [0.05, 0, 0, 0.2, 0.12],
        [0, 0, 0.1, 0.15, 0.25],
        [0, 0, 0, 0, 0],
    ]
)
FIRST_TOUCH = np.array([0.4, 0.3, 0.3, 0, 0])
BOUGHT = np.array([0, 0, 0, 0, 1.0])

PLANS = ["basic", "plus", "team"]
SUBSCRIPTION = np.array([[0.8, 0.08, 0], [0.04, 0.87, 0.03], [0, 0.05, 0.8]])
FIRST_PLAN = np.array([0.7, 0.25, 0.05])
PRICE = np.array([10.0, 25, 60])
MONTHS = 18


def walks(random, moves, first, episodes, longest=None):
    """Return a log of numbered states. Episodes join evenly over `longest` steps, and are cut there."""
    episode = np.arange(episodes)
    state = random.choice(len(first), episodes, p=first)
    left = np.full(episodes, -1) if longest is None else random.integers(1, longest + 1, episodes)
    rows = []
    while len(episode):
        following = (random.random(len(state))[:, None] > moves.cumsum(axis=1)[state]).sum(axis=1)
        has_ended = following == len(first)
        rows.append(pl.DataFrame({"episode": episode, "state": state, "terminated": has_ended}))
        goes_on = ~has_ended & (left != 1)
        episode, state, left = episode[goes_on], following[goes_on], left[goes_on] - 1
    return pl.concat(rows).sort("episode", maintain_order=True)


def journeys(random, episodes, moves=JOURNEY):
    log = walks(random, moves, FIRST_TOUCH, episodes)
    return log.with_columns(state=pl.Series(CHANNELS).gather(log["state"]))


def subscribers(random, episodes, moves=SUBSCRIPTION):
    """Each has a level of spending of their own, so that their steps are not independent."""
    log = walks(random, moves, FIRST_PLAN, episodes, MONTHS)
    level = random.gamma(6, 1 / 6, episodes)[log["episode"]]
    return log.with_columns(state=pl.Series(PLANS).gather(log["state"]), reward=PRICE[log["state"]] * level)


def values(moves, rewards, discount=1.0, horizon=None):
    if horizon is None:
        return np.linalg.solve(np.eye(len(rewards)) - discount * moves, rewards)
    return sum(np.linalg.matrix_power(discount * moves, step) @ rewards for step in range(horizon))


def removal_effect(moves, rewards, first, states, **terms):
    alive = ~np.isin(np.arange(len(first)), states)
    return 1 - first @ values(moves * alive[:, None], rewards * alive, **terms) / (
        first @ values(moves, rewards, **terms)
    )


def with_ending(moves, state, times):
    changed = moves.copy()
    ending = 1 - moves[state].sum()
    changed[state] *= (1 - times * ending) / (1 - ending)
    return changed


def _holds(row, truth, name=""):
    return row[f"{name}lower"].item() <= truth <= row[f"{name}upper"].item()


def covered(seed, episodes=1500):
    """Say whether each question's 95% interval held the truth."""
    random = np.random.default_rng(seed)
    found = {}
    model = statevalue.fit(journeys(random, episodes), goal="buy")
    table = model.attribute().to_polars()
    for name in ("display", "email"):
        truth = removal_effect(JOURNEY, BOUGHT, FIRST_TOUCH, [CHANNELS.index(name)])
        found[f"The removal effect of {name}"] = _holds(table.filter(state=name), truth)
    changed = JOURNEY.copy()
    changed[2] *= (1 - 0.25) / (1 - 0.2)
    changed[2, 3] = 0.25
    truth = FIRST_TOUCH @ (values(changed, BOUGHT) - values(JOURNEY, BOUGHT))
    interval = model.what_if(discount=1, chance={("search", "email"): "+0.05"}).new_episode()
    found["`what-if --chance`"] = interval.lower <= truth <= interval.upper

    log = subscribers(random, episodes)
    model = statevalue.fit(log)
    for name, terms in (("", {"discount": 1}), (" --horizon 12", {"horizon": 12})):
        truth = values(with_ending(SUBSCRIPTION, 0, 0.8), PRICE, **terms) - values(SUBSCRIPTION, PRICE, **terms)
        table = model.what_if(ending={"basic": "-20%"}, **terms).to_polars()
        found[f"`what-if --ending{name}`"] = _holds(table.filter(state="basic"), truth[0])
    truth = FIRST_PLAN @ (values(with_ending(SUBSCRIPTION, 1, 1 - 1e-6), PRICE) - values(SUBSCRIPTION, PRICE)) * 1e4
    found["A lever"] = _holds(model.what_if(discount=1).to_polars().filter(lever="ending", state="plus"), truth)

    last = model.score(discount=1, stderr=False).to_polars()["state"]
    present = np.array([(last == plan).sum() for plan in PLANS]) @ (SUBSCRIPTION / SUBSCRIPTION.sum(axis=1)[:, None])
    forecast = model.forecast(steps=6)
    row = forecast.to_polars().filter(step=6, state="plus")
    found["`forecast`, one step and state"] = _holds(
        row, (present @ np.linalg.matrix_power(SUBSCRIPTION, 5))[1], "episodes_"
    )
    still_there = log.group_by("episode").last().filter(~pl.col("terminated"))
    levels = np.array([still_there.filter(state=plan)["reward"].sum() for plan in PLANS]) / PRICE
    truth = levels @ (SUBSCRIPTION / SUBSCRIPTION.sum(axis=1)[:, None]) @ values(SUBSCRIPTION, PRICE, horizon=6)
    found["`forecast`, the total"] = forecast.total.lower <= truth <= forecast.total.upper
    truth = np.linalg.solve(np.eye(3) - SUBSCRIPTION.T, FIRST_PLAN)[2]
    found["`visits`"] = _holds(model.visits().to_polars().filter(state="team"), truth, "steps_")
    found["`transitions`"] = _holds(model.transitions().to_polars().filter(state="plus", next_state="team"), 0.03)

    better = with_ending(SUBSCRIPTION, 0, 0.8)
    arms = [
        subscribers(random, episodes // 2, moves).with_columns(
            arm=pl.lit(arm), episode=pl.format(arm + "{}", "episode")
        )
        for arm, moves in (("A", SUBSCRIPTION), ("B", better))
    ]
    interval = statevalue.estimate(pl.concat(arms), discount=1, by="arm").difference("B", "A")
    truth = FIRST_PLAN @ (values(better, PRICE) - values(SUBSCRIPTION, PRICE))
    found["The difference of two segments"] = interval.lower <= truth <= interval.upper
    return found
