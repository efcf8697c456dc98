"""The peers: what a good analyst writes, with no error bars and no checks. Usage: scripts.py pandas|polars LOG DISCOUNT

Each loads only the libraries that it uses. Episodes end at their last row.
"""

import sys

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab


def values_of(episode, state, reward, discount):
    visits = np.bincount(state)
    goes_on = episode[:-1] == episode[1:]
    source = state[:-1][goes_on]
    chances = sp.csr_array((1 / visits[source], (source, state[1:][goes_on])), shape=(len(visits),) * 2)
    system = sp.eye_array(len(visits)) - discount * chances
    return bicgstab(system, np.bincount(state, reward) / visits, rtol=1e-10)[0]


def with_pandas(path, discount):
    import pandas as pd

    if path.endswith(".parquet"):
        log = pd.read_parquet(path)
    else:
        log = pd.read_csv(path, engine="pyarrow")
    state, labels = pd.factorize(log["state"])
    columns = [pd.factorize(log["episode"])[0], state, log["reward"].to_numpy()]
    if "time" in log:
        order = np.lexsort((log["time"].to_numpy(), columns[0]))
        columns = [column[order] for column in columns]
    pd.DataFrame({"state": labels, "value": values_of(*columns, discount)}).to_csv(sys.stdout, index=False)


def with_polars(path, discount):
    import polars as pl

    if path.endswith(".parquet"):
        query = pl.scan_parquet(path)
    else:
        query = pl.scan_csv(path, try_parse_dates=True)
    query = query.cast({"state": pl.Categorical})
    if "time" in query.collect_schema():
        query = query.with_columns(pl.col("episode").hash()).sort("episode", "time")
    log = query.select("episode", "state", "reward").collect()
    values = values_of(*(column.to_physical().to_numpy() for column in log), discount)
    labels = log["state"].unique()
    pl.DataFrame({"state": labels, "value": values[labels.to_physical()]}).write_csv(sys.stdout)


if __name__ == "__main__":
    library, path, discount = sys.argv[1:]
    {"pandas": with_pandas, "polars": with_polars}[library](path, float(discount))
