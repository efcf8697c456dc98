"""The peers: what a good analyst writes, with no error bars and no checks. Usage: scripts.py FUNCTION FILE DISCOUNT

Each loads only the libraries that it uses. Episodes end at their last row.
"""

import sys

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab


def solved(chances, reward, discount):
    return bicgstab(sp.eye_array(len(reward)) - discount * chances, reward, rtol=1e-10)[0]


def values_of(episode, state, reward, discount):
    visits = np.bincount(state)
    goes_on = episode[:-1] == episode[1:]
    source = state[:-1][goes_on]
    chances = sp.csr_array((1 / visits[source], (source, state[1:][goes_on])), shape=(len(visits),) * 2)
    return solved(chances, np.bincount(state, reward) / visits, discount)


def of_pandas(log, discount):
    import pandas as pd

    state, labels = pd.factorize(log["state"])
    columns = [pd.factorize(log["episode"])[0], state, log["reward"].to_numpy()]
    if "time" in log:
        order = np.lexsort((log["time"].to_numpy(), columns[0]))
        columns = [column[order] for column in columns]
    return pd.DataFrame({"state": labels, "value": values_of(*columns, discount)})


def of_polars(log, discount):
    import polars as pl

    query = log.lazy().cast({"state": pl.Categorical(pl.Categories.random())})
    if "time" in query.collect_schema():
        query = query.with_columns(pl.col("episode").hash()).sort("episode", "time")
    log = query.select("episode", "state", "reward").collect()
    values = values_of(*(column.to_physical().to_numpy() for column in log), discount)
    labels = log["state"].unique()
    return pl.DataFrame({"state": labels, "value": values[labels.to_physical()]})


def with_pandas(path, discount):
    import pandas as pd

    log = pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path, engine="pyarrow")
    of_pandas(log, discount).to_csv(sys.stdout, index=False)


def with_polars(path, discount):
    import polars as pl

    log = pl.scan_parquet(path) if path.endswith(".parquet") else pl.scan_csv(path, try_parse_dates=True)
    of_polars(log, discount).write_csv(sys.stdout)


def credit(path, discount):
    import polars as pl

    log = pl.read_csv(path, schema_overrides={"state": pl.Categorical})
    episode, state, reward = (log[name].to_physical().to_numpy() for name in ("episode", "state", "reward"))
    value = values_of(episode, state, reward, discount)[state]
    following = np.append(value[1:] * (episode[:-1] == episode[1:]), 0)
    added = {"state_value": value, "next_value": following, "credit": reward + discount * following - value}
    log.with_columns(**added).write_csv(sys.stdout)


def channel_attribution(path, _):
    """With its default settings, on all cores. It gives no intervals."""
    import os
    from contextlib import redirect_stdout

    import pandas as pd

    log = pd.read_csv(path, sep=";" if path.endswith(".gz") else ",")
    with redirect_stdout(sys.stderr):
        from ChannelAttribution import markov_model

        found = markov_model(
            log,
            "path",
            "total_conversions",
            var_null="total_null",
            out_more=True,
            ncore=os.cpu_count(),
            verbose=False,
            flg_pro=False,
        )
    found["removal_effects"].to_csv(sys.stdout, index=False)


def solve(path, discount):
    import polars as pl

    model = pl.read_csv(path)
    state, following, chance, reward = (model[name].to_numpy() for name in model.columns)
    mean_reward = np.bincount(state, chance * reward)
    values = solved(sp.csr_array((chance, (state, following)), shape=(len(mean_reward),) * 2), mean_reward, discount)
    pl.DataFrame({"value": values}).with_row_index("state").write_csv(sys.stdout)


if __name__ == "__main__":
    name, path, discount = sys.argv[1:]
    globals()[name](path, float(discount))
