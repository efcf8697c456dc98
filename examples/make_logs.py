"""Write the simulated exports that the manual's worked pages start from."""

import csv
import math
import random
from datetime import date, datetime, timedelta
from pathlib import Path


def pick(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


def payments(chance):
    """A billing table. Customers just stop appearing, and those in the south leave sooner."""
    price = {"Starter": 9, "Standard": 29, "Business": 99}
    leaves = {"Starter": 0.14, "Standard": 0.07, "Business": 0.05}
    moves = {
        "Starter": {"Starter": 0.93, "Standard": 0.07},
        "Standard": {"Standard": 0.95, "Starter": 0.02, "Business": 0.03},
        "Business": {"Business": 0.96, "Standard": 0.04},
    }
    yield ["Customer ID", "Invoice date", "Plan", "Amount", "Region"]
    for customer in range(1001, 2001):
        region = chance.choice(["North", "West", "South"])
        plan = pick(chance, {"Starter": 0.6, "Standard": 0.35, "Business": 0.05})
        day = chance.randint(1, 28)
        for month in range(chance.randrange(24), 24):
            yield [customer, date(2024 + month // 12, month % 12 + 1, day), plan, f"${price[plan]}.00", region]
            if chance.random() < leaves[plan] * (1.8 if region == "South" else 1):
                break
            plan = pick(chance, moves[plan])


def orders(chance):
    """A shop's orders over two years. Each customer has their own pace and basket, and some drift away."""
    yield ["Customer", "Date", "Total"]
    for customer in range(1, 801):
        day, days_between, basket = (
            chance.uniform(0, 730),
            chance.lognormvariate(4, 0.9),
            chance.lognormvariate(3.5, 0.5),
        )
        leaves = min(day + chance.expovariate(1 / 450), 731)
        while day < leaves:
            yield [
                f"C{customer}",
                date(2024, 1, 1) + timedelta(int(day)),
                f"{basket * chance.gammavariate(5, 0.2):.2f}",
            ]
            day += chance.expovariate(1 / days_between)


def clicks(chance):
    """A shop's page views."""
    moves = {
        "/": {"/search": 0.3, "/product": 0.2, None: 0.5},
        "/blog": {"/": 0.1, "/product": 0.08, None: 0.82},
        "/search": {"/search": 0.15, "/product": 0.5, None: 0.35},
        "/product": {"/product": 0.15, "/search": 0.2, "/cart": 0.2, None: 0.45},
        "/cart": {"/product": 0.15, "/payment": 0.5, None: 0.35},
        "/payment": {"/cart": 0.05, "/thanks": 0.6, None: 0.35},
        "/thanks": {None: 1},
    }
    yield ["visitor_id", "timestamp", "page"]
    for visitor in range(2500):
        time = datetime(2025, 3, 1) + timedelta(seconds=chance.randrange(28 * 86400))
        page = pick(chance, {"/": 0.45, "/blog": 0.25, "/product": 0.3})
        while page:
            yield [f"v{visitor}", time, page]
            time += timedelta(seconds=chance.randint(5, 180))
            page = pick(chance, moves[page])


def ratings(chance):
    """A row for each change of rating. The rates are for a year."""
    rates = {
        "A": {"BBB": 0.12, "BB": 0.01},
        "BBB": {"A": 0.06, "BB": 0.1, "D": 0.003},
        "BB": {"BBB": 0.1, "B": 0.14, "D": 0.012},
        "B": {"BB": 0.12, "CCC": 0.14, "D": 0.04},
        "CCC": {"B": 0.2, "D": 0.3},
    }
    yield ["Borrower", "Rated on", "Rating"]
    for borrower in range(1, 1501):
        day = date(2015, 1, 1) + timedelta(chance.randrange(2500))
        rating = pick(chance, {"A": 0.2, "BBB": 0.3, "BB": 0.25, "B": 0.2, "CCC": 0.05})
        while day.year < 2025:
            yield [f"B{borrower:04}", f"{day:%d/%m/%Y}", rating]
            if rating == "D":
                break
            day += timedelta(1 + int(365 * chance.expovariate(sum(rates[rating].values()))))
            rating = pick(chance, rates[rating])


def tickets(chance):
    """A help desk's changes of status, up to a day on which some are still open."""
    days = {"New": 0.3, "In progress": 1.5, "Waiting on customer": 4, "Escalated": 9}
    moves = {
        "New": {"In progress": 0.85, "Closed": 0.15},
        "In progress": {"Waiting on customer": 0.35, "Escalated": 0.1, "Closed": 0.55},
        "Waiting on customer": {"In progress": 0.7, "Closed": 0.3},
        "Escalated": {"In progress": 0.4, "Closed": 0.6},
    }
    yield ["Ticket No.", "Changed at", "Status"]
    for ticket in range(1, 1201):
        time = datetime(2025, 1, 1) + timedelta(minutes=chance.randrange(90 * 1440))
        status = "New"
        while time < datetime(2025, 4, 1):
            yield [ticket, f"{time:%Y-%m-%d %H:%M}", status]
            if status == "Closed":
                break
            time += timedelta(minutes=1 + int(1440 * chance.expovariate(1 / days[status])))
            status = pick(chance, moves[status])


def offers(chance):
    """A coupon costs 3. It keeps wavering subscribers, and is wasted on settled ones."""
    yield ["customer", "mood", "offer", "paid", "cancelled"]
    for customer in range(1, 1201):
        mood, left = "settled", False
        while not left:
            offer = pick(chance, {"none": 0.7, "coupon": 0.3})
            left = chance.random() < {"settled": 0.05, "wavering": 0.15 if offer == "coupon" else 0.4}[mood]
            yield [customer, mood, offer, 7 if offer == "coupon" else 10, "yes" if left else "no"]
            mood = pick(chance, {"settled": 0.8, "wavering": 0.2})


def accounts(chance):
    """A row for each customer. Yearly contracts and many seats go with staying, and the region with nothing."""
    yield ["customer", "months", "churned", "contract", "seats", "region", "price"]
    for customer in range(1, 2001):
        contract, seats = pick(chance, {"monthly": 0.65, "yearly": 0.35}), 1 + int(chance.expovariate(0.3))
        rate = 0.08 * math.exp(-0.9 * (contract == "yearly") - 0.08 * seats)
        lasts, watched = math.ceil(chance.expovariate(rate)), chance.randint(1, 48)
        churned = "yes" if lasts <= watched else "no"
        yield [customer, min(lasts, watched), churned, contract, seats, chance.choice(["North", "South"]), 8 * seats]


if __name__ == "__main__":
    for rows in (payments, orders, clicks, ratings, tickets, offers, accounts):
        with Path(__file__).with_name(f"{rows.__name__}.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows(random.Random(1)))
