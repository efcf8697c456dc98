"""Logs of check-ups from a chain in continuous time whose rates are known."""

import numpy as np
import polars as pl

# The rates of 'well', 'ill' and 'dead', in that order.
ILLNESS = np.array([[0, 0.3, 0.05], [0.2, 0, 0.4], [0, 0, 0]])
STATES = ("well", "ill", "dead")


def generator_of(rates):
    return rates - np.diag(rates.sum(axis=1))


def checkup_log(rates=ILLNESS, episodes=300, seed=0, *, states=STATES, exact=("dead",), years=6.0, gap=1.0, effect=0.0):
    """All start in the first state. Visits are `gap` apart on average, and the last state ends an episode.

    Every entry into an `exact` state has a row. The column `x` multiplies each rate by exp(effect · x).
    """
    random, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        x, state, time, visit = random.normal(), 0, 0.0, 0.0
        while visit <= years:
            leaving = rates[state].sum() * np.exp(effect * x)
            time += random.exponential(1 / leaving) if leaving else np.inf
            while visit < time and visit <= years:
                rows.append((episode, visit, states[state], x))
                visit = np.inf if state == len(states) - 1 else visit + gap * random.uniform(0.5, 1.5)
            if visit <= years:
                state = random.choice(len(states), p=rates[state] / rates[state].sum())
                if states[state] in exact:
                    rows.append((episode, time, states[state], x))
                    visit = np.inf if state == len(states) - 1 else visit
    return pl.DataFrame(rows, ["episode", "time", "state", "x"], orient="row")
