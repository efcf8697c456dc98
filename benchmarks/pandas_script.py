"""The peer: what a careful user writes with pandas and SciPy. Usage: pandas_script.py LOG DISCOUNT ENGINE"""

import sys

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab

path, discount, engine = sys.argv[1], float(sys.argv[2]), sys.argv[3]
log = pd.read_csv(path, dtype={"episode": str, "state": str, "reward": float}, keep_default_na=False, engine=engine)
if "time" in log:
    log = log.sort_values(["episode", "time"], kind="stable", ignore_index=True)
state, labels = pd.factorize(log["state"])
size = len(labels)

# Episodes may be interleaved, so shift within each.
following = pd.Series(state).groupby(log["episode"], sort=False).shift(-1, fill_value=-1).to_numpy()
moved = following >= 0
ended = log["terminated"].to_numpy() if "terminated" in log else ~moved

visits = np.bincount(state, minlength=size)
reward = np.bincount(state, log["reward"], size) / visits
going_on = 1 - np.bincount(state[ended], minlength=size) / visits
counts = sp.csr_array((np.ones(moved.sum()), (state[moved], following[moved])), (size, size))
chances = sp.diags_array(going_on / np.maximum(counts.sum(axis=1), 1)) @ counts
values, failed = bicgstab(sp.eye_array(size, format="csr") - discount * chances, reward, rtol=1e-10)
assert not failed
pd.DataFrame({"state": labels, "value": values, "visits": visits}).to_csv(sys.stdout, index=False)
