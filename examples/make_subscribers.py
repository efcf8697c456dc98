"""Write subscribers.csv: two years of a simulated subscription business, one row for each customer and month."""

import csv
import random
from pathlib import Path

PRICE = {"trial": 0, "basic": 10, "plus": 25, "team": 60, "paused": 0}
# Each month's chances. None is cancelling.
NEXT = {
    "trial": {"basic": 0.35, "plus": 0.15, "team": 0.05, None: 0.45},
    "basic": {"basic": 0.85, "plus": 0.04, "paused": 0.03, None: 0.08},
    "plus": {"plus": 0.90, "basic": 0.02, "team": 0.02, "paused": 0.02, None: 0.04},
    "team": {"team": 0.80, "plus": 0.03, None: 0.17},
    "paused": {"paused": 0.50, "basic": 0.15, "plus": 0.05, None: 0.30},
}
MONTHS = [f"{year}-{month:02}" for year in (2024, 2025) for month in range(1, 13)]


def rows(customers=1500, seed=1):
    chance = random.Random(seed)
    for customer in range(1, customers + 1):
        plan = "trial"
        for month in MONTHS[chance.randrange(len(MONTHS)) :]:
            (following,) = chance.choices(list(NEXT[plan]), list(NEXT[plan].values()))
            yield f"c{customer:04}", month, plan, PRICE[plan], str(following is None).lower()
            if (plan := following) is None:
                break


if __name__ == "__main__":
    with Path(__file__).with_name("subscribers.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["episode", "time", "state", "reward", "terminated"])
        writer.writerows(rows())
