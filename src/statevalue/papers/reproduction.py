"""`reproduce`: run an experiment, and write its table and picture."""

from os import PathLike
from pathlib import Path

import polars as pl

from statevalue._support.atomic import replacing
from statevalue._support.extras import need
from statevalue.errors import InputError, quoted
from statevalue.papers import cart_pole, fair, likelihood_paper, residual_paper
from statevalue.tables.output import write_table

EXPERIMENTS = likelihood_paper.EXPERIMENTS | residual_paper.EXPERIMENTS | fair.EXPERIMENTS | cart_pole.EXPERIMENTS


def reproduce(name: str, *, output: str | PathLike[str] | None = None, quick: bool = False) -> dict[str, pl.DataFrame]:
    """Run one experiment, or "all", and return the tables by name. `output` is a directory for NAME.csv and NAME.png.

    `quick` runs a small version. All but the timings are the same on every run.
    """
    if name != "all" and name not in EXPERIMENTS:
        raise InputError(f"There is no experiment {quoted(name)}. Choose from {', '.join(EXPERIMENTS)} or all.")
    if name in ("all", "cart-pole"):
        need("gymnasium", "The experiment cart-pole")
    if output is not None:
        try:
            Path(output).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot make the directory {output}: {error.strerror}. Choose another `--output`."
            ) from None
    tables = {}
    for each in EXPERIMENTS if name == "all" else [name]:
        tables[each] = EXPERIMENTS[each].run(quick)
        if output is not None:
            write_table(tables[each], Path(output, f"{each}.csv"))
            with replacing(Path(output, f"{each}.png")) as file:
                EXPERIMENTS[each].draw(tables[each]).savefig(file, format="png", dpi=110)
    return tables
