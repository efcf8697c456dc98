"""Quantiles of what a customer will spend, from seeded walks through the chain of buying rates."""

from collections.abc import Sequence

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue.models.purchases.model import BuyingModel
from statevalue.models.purchases.rates import Rates

# For speed. Customers who agree in age, chance of being active, rate and odds of leaving to within so much, on the
# scale of logarithms, share their walks. Each group gets as many as make so many steps in all, within these limits.
_ALIKE, _STEPS, _WALKS = (0.4, 0.1, 0.15, 0.5), 10_000_000, (400, 20_000)
_RARE = 0.02  # smaller chances and rates are all much the same
_WALKS_AT_ONCE = 1 << 17


def quantiles_of(model: BuyingModel, weights: Floats, levels: Sequence[float]) -> Floats:
    """Return a row for each customer, in multiples of their own amount. `weights` are by coming period."""
    customers = model.customers
    logs = np.log([customers.age + 1.0, customers.active + _RARE, customers.rate + _RARE])
    keys = np.vstack([logs, customers.leaving_shift]).T / _ALIKE
    _, first, group = np.unique(np.round(keys) @ [1e9, 1e6, 1e3, 1], return_index=True, return_inverse=True)
    order = np.argsort(-customers.age[first], kind="stable")
    typical = model.histories.take(first[order])
    rates = model.parameters.rates
    chances = np.empty((len(first), len(rates.weights)))
    for level, (of_nodes, _) in zip(typical.levels, rates.at(typical.kinds[0]).each_age(typical), strict=True):
        chances[order[level.ending : len(level.node)]] = of_nodes[level.node[level.ending :]]
    walks = int(np.clip(_STEPS / len(first) / len(weights), *_WALKS))
    random = np.random.default_rng(3)
    found = []
    for some in np.array_split(np.arange(len(first)), len(first) * walks // _WALKS_AT_ONCE + 1):
        own = rates.at(model.histories.terms[first[some]])
        totals = _totals(own, chances[some], customers.age[first[some]], weights, model.amounts.noise, walks, random)
        found.append(np.quantile(totals, levels, axis=1, method="inverted_cdf").T)
    return np.asarray(np.concatenate(found)[group] * (customers.active > 0)[:, None])


def _totals(
    rates: Rates, chances: Floats, age: Ints, weights: Floats, noise: float, walks: int, random: np.random.Generator
) -> Floats:
    node = ((np.arange(walks)[:, None] + 0.5) / walks > np.cumsum(chances, axis=1)[:, None]).sum(axis=2).ravel()
    totals, days = np.zeros((2, len(node)))
    walk = np.flatnonzero(node < len(rates.weights))
    node, customer = node[walk], walk // walks
    for coming, weight in enumerate(weights, 1):
        stays = random.random(len(walk)) >= (rates.first_leaving * rates.easing(age + float(coming)))[customer]
        walk, node, customer = walk[stays], node[stays], customer[stays]
        redrawn = np.flatnonzero(random.random(len(walk)) < rates.redrawn)
        node[redrawn] = random.choice(len(rates.weights), len(redrawn), p=rates.weights)
        bought = random.binomial(rates.most_days, rates.daily[customer, node] * min(weight, 1.0))
        totals[walk] += bought * max(weight, 1.0)
        days[walk] += bought
    shape = np.maximum(days, 1) / max(noise, 1e-9) ** 2
    return np.asarray((totals * random.gamma(shape) / shape).reshape(-1, walks))
