"""Write campaigns.csv: simulated paths through marketing channels, with how often each converted and for how much."""

import csv
import random
from collections import defaultdict
from pathlib import Path

FIRST = {"display": 0.4, "social": 0.3, "search": 0.3}
# The chances of each next touch. True is a conversion, and False is giving up.
NEXT = {
    "display": {"search": 0.15, "social": 0.1, True: 0.01, False: 0.74},
    "social": {"search": 0.15, "email": 0.15, True: 0.02, False: 0.68},
    "search": {"email": 0.2, "display": 0.05, True: 0.12, False: 0.63},
    "email": {"email": 0.15, "search": 0.1, True: 0.25, False: 0.5},
}
KEENNESS = {"desktop": 1.0, "mobile": 0.7}


def rows(journeys=20_000, seed=1):
    chance = random.Random(seed)
    outcomes = defaultdict(lambda: [0, 0, 0])
    for _ in range(journeys):
        device = chance.choice(list(KEENNESS))
        path = chance.choices(list(FIRST), list(FIRST.values()))
        while not isinstance(path[-1], bool):
            path += chance.choices(list(NEXT[path[-1]]), list(NEXT[path[-1]].values()))
        totals = outcomes[" > ".join(path[:-1]), device]
        if path[-1] and chance.random() < KEENNESS[device]:
            totals[0] += 1
            totals[2] += round(chance.lognormvariate(4, 0.5))
        else:
            totals[1] += 1
    return [(*key, *totals) for key, totals in outcomes.items()]


if __name__ == "__main__":
    with Path(__file__).with_name("campaigns.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["path", "device", "conversions", "failures", "revenue"])
        writer.writerows(rows())
