"""The model of check-ups. Usage: checkups.py speed, or checkups.py coverage

`speed` needs Rscript on the path, with the package msm, whose data set `cav` it uses. Set OPENBLAS_NUM_THREADS=1.
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import HERE, best_time, print_header, print_row

import statevalue
from statevalue.api.sources import with_settings
from statevalue.counts.evidence import gather_evidence
from statevalue.logs.schema.options import LogOptions
from statevalue.questions.checkups.inquiry import CheckupInquiry

sys.path.insert(0, str(HERE.parent))
from tests.common.checkups import ILLNESS, STATES, checkup_log

MOVES = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]
HEART = {"rows": "checkups", "terminal": 4, "exact": 4, "move": MOVES, "measure": "time"}
COVARIATES = {"none": None, "dage, ihd": ["dage", "ihd"]}
RUNS = 400

# It writes the visits, and then prints each model's best time of three, and its −2 log likelihood.
# msm is quickest with its default scaling, but with covariates that overflows, so it gets the one from its manual.
MSM = """
library(msm)
visits <- with(cav, data.frame(episode = PTNUM, time = years, state, dage, ihd = as.numeric(pdiag %in% "IHD")))
write.csv(visits, commandArgs(TRUE)[1], row.names = FALSE)
allowed <- rbind(c(0, 1, 0, 1), c(1, 0, 1, 1), c(0, 1, 0, 1), 0)
for (covariates in list(NULL, ~ dage + ihd)) {
  seconds <- Inf
  for (run in 1:3) seconds <- min(seconds, system.time(
    fit <- msm(state ~ time, episode, data = visits, qmatrix = allowed, gen.inits = TRUE, deathexact = 4,
               covariates = covariates,
               control = list(fnscale = if (is.null(covariates)) 1 else 4000, maxit = 10000))
  )[["elapsed"]])
  cat(seconds, sprintf("%.4f", fit$minus2loglik), "\\n")
}
"""


def fitted(evidence):
    """The same work as msm's: the rates and their covariance, from rows that are in memory."""
    model = CheckupInquiry(evidence, 0.95).model
    return -2 * model.fit.log_likelihood, model.directions


def speed():
    if not shutil.which("Rscript"):
        print("Skipped: Rscript is not on the path. Install R and its package msm.")
        return
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "fit.R"), Path(folder, "visits.csv")
        script.write_text(MSM)
        done = subprocess.run(["Rscript", script, table], capture_output=True, text=True, check=False)
        if done.returncode:
            print(f"Skipped: R could not fit the model with msm.\n{done.stderr}")
            return
        visits = pl.read_csv(table, infer_schema_length=None)
    print_header("Covariates", "msm", "Our fit", "Whole `estimate`", "Fit, times as fast", "−2 log L, msm", "Ours")
    for (name, columns), line in zip(COVARIATES.items(), done.stdout.splitlines(), strict=True):
        theirs, their_deviance = map(float, line.split())
        evidence = with_settings(gather_evidence(visits, LogOptions(**HEART, covariate=columns)), {"ridge": 0})
        ours, (deviance, _) = best_time(partial(fitted, evidence), 10)
        whole, _ = best_time(partial(statevalue.estimate, visits, discount=1, covariate=columns, ridge=0, **HEART), 10)
        seconds = [f"{each:.3f} s" for each in (theirs, ours, whole)]
        print_row(name, *seconds, f"{theirs / ours:.0f}", their_deviance, f"{deviance:.4f}")


def bounds_of(model, truth, **at):
    """Yield each figure's name, and whether its interval holds the truth."""
    rates = model.transitions(**at).to_polars().drop_nulls("next_state").fill_null(np.inf)
    for state, target, lower, upper in rates["state", "next_state", "lower", "upper"].rows():
        yield f"rate, {state} to {target}", lower <= truth[STATES.index(state), STATES.index(target)] <= upper
    exact = statevalue.solve(truth - np.diag(truth.sum(axis=1)), terminal=2, measure="time", horizon=10).values
    found = model.values(horizon=10, **at)
    for state, value in zip(STATES[:2], exact, strict=False):
        yield f"time, {state}", found.interval(state).lower <= value <= found.interval(state).upper


def coverage():
    """How often 95% intervals hold the truth."""
    rare = np.where(ILLNESS == 0.05, 0.005, ILLNESS)
    scenarios = {
        "300 episodes": (ILLNESS, {"episodes": 300}),
        "30 episodes": (ILLNESS, {"episodes": 30}),
        "100, one rare move": (rare, {"episodes": 100}),
        "100, visits far apart": (ILLNESS, {"episodes": 100, "gap": 3.0}),
        "200, at a covariate of 1": (ILLNESS, {"episodes": 200, "effect": 0.4}),
    }
    moves = [(STATES[source], STATES[target]) for source, target in np.argwhere(ILLNESS)]
    options = {"rows": "checkups", "terminal": "dead", "exact": "dead", "move": moves, "measure": "time"}
    rows = []
    for name, (rates, shape) in scenarios.items():
        effect = shape.get("effect", 0.0)
        covariate, at = ("x", {"at": {"x": 1}}) if effect else (None, {})
        for seed in range(RUNS):
            model = statevalue.fit(checkup_log(rates, seed=seed, **shape), covariate=covariate, **options)
            rows += [(name, *each) for each in bounds_of(model, rates * np.exp(effect), **at)]
    held = pl.DataFrame(rows, ["log", "figure", "holds"], orient="row")
    table = held.pivot("figure", index="log", values="holds", aggregate_function="mean")
    print_header(*table.columns)
    for name, *shares in table.rows():
        print_row(name, *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    {"speed": speed, "coverage": coverage}[sys.argv[1] if len(sys.argv) > 1 else "speed"]()
