"""Chains that were not made for the solver: those fitted to logs, and those that Storm builds from its examples."""

import sys
import tempfile
from pathlib import Path

import inputs
import numpy as np
import polars as pl
import scipy.sparse as sp
import stormpy
from common import HERE
from stormpy.examples.files import testfile_dir

import statevalue

SHARED = HERE.parent.parent / "shared"
STORM_EXAMPLES = {  # each with its constants raised
    "Storm: retransmission": ("brp.pm", {"int N;": "int N = 1024;", "int MAX;": "int MAX = 8;"}),
    "Storm: NAND multiplexing": ("nand-5-2.pm", {"int N = 5;": "int N = 20;"}),
    "Storm: Crowds": ("crowds5_5.pm", {"TotalRuns = 5;": "TotalRuns = 10;"}),
    "Storm: leader election": ("leader3_5.pm", {}),
}


def of_a_table(table):
    moves = table.filter(~pl.col("terminated").cast(pl.Boolean))
    labels = pl.concat([table["state"], moves["next_state"]]).unique(maintain_order=True)

    def places(column):
        return column.replace_strict(labels, np.arange(len(labels))).to_numpy()

    entries = moves["probability"].to_numpy(), (places(moves["state"]), places(moves["next_state"]))
    rewards = np.bincount(places(table["state"]), table["probability"] * table["reward"], len(labels))
    return sp.csr_array(entries, (len(labels), len(labels))), rewards


def fitted(log, **options):
    return of_a_table(statevalue.transitions(log, **options).to_polars())


def built_by_storm(file, constants):
    """The rewards are random, since most of these examples ask for a chance."""
    text = (Path(testfile_dir) / "dtmc" / file).read_text()
    for old, new in constants.items():
        text = text.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / file).write_text(text)
        model = stormpy.build_model(stormpy.parse_prism_program(str(Path(folder) / file)))
    moves = model.transition_matrix  # it lives only as long as the model does
    size = moves.nr_rows
    entries = [(entry.value, row, entry.column) for row in range(size) for entry in moves.get_row(row)]
    chances, *places = zip(*entries, strict=True)
    return sp.csr_array((chances, places), (size, size)), np.random.default_rng(0).random(size)


def chains():
    """Yield a name, P and r."""
    if SHARED.exists():
        sys.path.append(str(SHARED))
        import race

        data = SHARED / "data"
        yield "Baseball", *fitted(data / "baseball_2016" / "transitions.csv.gz")
        yield "Soccer", *fitted(data / "soccer_xt_wc2018" / "transitions.csv.gz")
        yield "Sepsis", *of_a_table(pl.read_csv(data / "icu_sepsis" / "model.csv.gz"))
        yield "Clicks, 1M rows", *fitted(race.clicks(1_000_000, 20_000), last_row="cut")
        yield "Clicks, 10M rows", *fitted(race.clicks(10_000_000, 100_000), last_row="cut")
    yield "A logged 2-D walk", *fitted(inputs.flat_walk())
    for name, example in STORM_EXAMPLES.items():
        yield name, *built_by_storm(*example)
