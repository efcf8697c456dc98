"""Simulated businesses whose true values are known. The tests and `benchmarks/defaults.py` judge defaults on them.

Each scenario takes a random generator, and returns one `Answer` or several.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

import statevalue

PLANS = ["trial", "basic", "plus", "team", "paused"]
PRICES = [0, 10, 25, 60, 0]
CHURN = np.array([0.45, 0.08, 0.04, 0.17, 0.3])
SUCCESSORS = np.array(  # of those who do not leave
    [
        [0, 0.64, 0.27, 0.09, 0],
        [0, 0.92, 0.05, 0, 0.03],
        [0, 0.02, 0.94, 0.02, 0.02],
        [0, 0, 0.04, 0.96, 0],
        [0, 0.2, 0.1, 0, 0.7],
    ]
)


class Answer(NamedTuple):
    truth: float
    value: float
    lower: float
    upper: float
    types: int


class Business(NamedTuple):
    churn: np.ndarray  # by customer and plan
    successors: np.ndarray
    prices: list
    names: list

    def values(self):
        """By customer and plan."""
        churn, kind = np.unique(self.churn, axis=0, return_inverse=True)
        systems = np.eye(len(self.prices)) - (1 - churn)[:, :, None] * self.successors
        return (np.linalg.inv(systems) @ self.prices)[kind.ravel()]

    def log(self, random, months=None, first_plan=0):
        """Customers join evenly over `months`, when the log stops. With none, each is followed until they leave."""
        customer = np.arange(len(self.churn))
        plan = np.broadcast_to(first_plan, customer.shape)
        month = random.integers(months or 1, size=len(customer))
        bounds = self.successors.cumsum(axis=1)[:, :-1]
        rows = []
        while len(customer):
            leaves = random.random(len(customer)) < self.churn[customer, plan]
            rows.append((customer, month, plan, leaves))
            stays = ~leaves & (month + 1 != months)
            plan = (random.random((len(plan), 1)) >= bounds[plan]).sum(axis=1)[stays]
            customer = customer[stays]
            month = month[stays] + 1
        customer, month, plan, leaves = map(np.concatenate, zip(*rows, strict=True))
        state = pl.Series(self.names).gather(plan)
        reward = np.take(self.prices, plan).astype(float)
        return pl.DataFrame(
            {"episode": customer, "time": month, "state": state, "reward": reward, "terminated": leaves}
        )


def five_plans(factors):
    """Each customer's chances of leaving after the trial are multiplied by their own factor."""
    churn = np.outer(factors, CHURN)
    churn[:, 0] = CHURN[0]
    return Business(churn, SUCCESSORS, PRICES, PLANS)


def one_plan(churn):
    return Business(np.asarray(churn)[:, None], np.ones((1, 1)), [10], ["paid"])


def new_episode(log, truth):
    try:
        result = statevalue.estimate(log, discount=1)
    except statevalue.InputError as refusal:
        if "cannot say how long the most loyal will stay" not in str(refusal):
            raise
        return [Answer(truth, np.nan, np.nan, np.nan, 1)]  # which does not cover
    found = result.new_episode()
    return [Answer(truth, found.value, found.lower, found.upper, len(result.types))]


def by_state(result, truths):
    table = result.to_polars().filter(pl.col("state").is_in(list(truths)))
    rows = table.select("state", "value", "lower", "upper").rows()
    return [Answer(truths[state], *figures, len(result.types)) for state, *figures in rows]


def alike_customers(random, customers, months):
    business = five_plans(np.ones(customers))
    return new_episode(business.log(random, months), business.values()[0, 0])


def two_kinds(random, customers, months, churn):
    log = one_plan(random.choice(churn, customers)).log(random, months)
    return new_episode(log, np.mean(10 / np.array(churn)))


def two_kinds_on_five_plans(random, customers, months, factors):
    log = five_plans(random.choice(factors, customers)).log(random, months)
    return new_episode(log, five_plans(factors).values()[:, 0].mean())


def all_different(random, customers, months, a, b):
    """Chances of leaving follow Beta(a, b), under which the mean of 1/p is (a + b − 1)/(a − 1)."""
    log = one_plan(random.beta(a, b, customers)).log(random, months)
    return new_episode(log, 10 * (a + b - 1) / (a - 1))


def extract(random, customers, months, by_day=False):
    """The last months of a business that is four years old. `by_day` bills each customer on a day of their own."""
    business = five_plans(np.ones(customers))
    log = business.log(random, 48).filter(pl.col("time") >= 48 - months)
    if by_day:
        log = log.with_columns(time=30 * pl.col("time") + pl.col("episode") % 30)
    return new_episode(log, business.values()[0, 0])


def rare_purchases(random, visits, chance, price=None):
    """200 pages convert alike. Those with 30 visits are judged, by their chance or by what they earn."""
    page = random.choice(200, visits, p=(1 / np.arange(5, 205)) / (1 / np.arange(5, 205)).sum())
    bought = random.random(visits) < chance
    log = {"episode": np.arange(visits), "state": page.astype(str)}
    busy = np.flatnonzero(np.bincount(page) >= 30).astype(str)
    if price is None:
        log["next_state"] = np.where(bought, "buy", "left")
        result = statevalue.estimate(log, discount=1, goal="buy", terminal="left")
    else:
        log["reward"] = bought * random.gamma(4, price / 4, visits)
        result = statevalue.estimate(log, discount=1, last_row="ends")
    return by_state(result, dict.fromkeys(busy, chance * (price or 1)))


def dear_plan(random, customers, churn, basic_price=10):
    plan = np.repeat([0, 1], [1000, customers])
    business = Business(np.tile([0.08, churn], (len(plan), 1)), np.eye(2), [basic_price, 500], ["basic", "dear"])
    return by_state(statevalue.estimate(business.log(random, 12, plan), discount=1), {"dear": 500 / churn})


def few_customers(random, customers):
    business = five_plans(np.ones(customers))
    return by_state(statevalue.estimate(business.log(random), discount=1), {"trial": business.values()[0, 0]})


def quiet_state(random, steps, noise):
    reward = np.append(random.normal(2 * noise, noise, 1000), random.normal(5, 1, steps))
    log = {"episode": range(len(reward)), "state": ["noisy"] * 1000 + ["quiet"] * steps, "reward": reward}
    return by_state(statevalue.estimate(log, discount=1, last_row="ends"), {"quiet": 5})


def spenders(random, customers, spread, months=None):
    """Each customer has their own level of spending, whose mean is 1."""
    business = five_plans(np.ones(customers))
    level = random.lognormal(-(spread**2) / 2, spread, customers)
    log = business.log(random, months)
    return log.with_columns(log["reward"] * level[log["episode"]]), business.values()[0]


def counted_spenders(random, customers, spread):
    log, values = spenders(random, customers, spread)
    return by_state(statevalue.estimate(statevalue.count(log), discount=1), {"basic": values[1], "plus": values[2]})


class Verdict(NamedTuple):
    coverage: float  # a missing interval does not cover
    bias: float  # of the median value
    width: float  # of the median interval, over the truth
    with_types: float  # the share of answers that hidden types gave


def judge(scenario, logs, **shape):
    answers = [answer for seed in range(logs) for answer in scenario(np.random.default_rng(seed), **shape)]
    truth, value, lower, upper, types = np.array(answers, float).T
    covers = (lower <= truth) & (truth <= upper)
    width = np.nanmedian((upper - lower) / truth)
    return Verdict(covers.mean(), np.nanmedian(value / truth) - 1, width, (types > 0).mean())
