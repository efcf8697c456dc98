"""The questions that check-ups cannot answer."""

from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError

_INSTEAD = {
    "attribute": "shares out the steps that episodes took. For the time in each state, use `visits`",
    "backtest": "needs to know what happened by each date. For what the model expects, use `score` or `forecast`",
    "check": (
        "tests a chain's own steps. To see whether episodes differ, add a `--covariate`, or compare parts of the log "
        "with `--by`"
    ),
    "what-if": (
        "changes the chances of steps. Write the rates to a file with `transitions --output FILE`, change them there, "
        "and pass the file to `solve`"
    ),
}


def refuse_checkups(evidence: Evidence, job: str) -> None:
    if evidence.time_spec.is_of_checkups:
        raise InputError(f"Between check-ups changes happen unseen, and `{job}` {_INSTEAD[job]}.")
