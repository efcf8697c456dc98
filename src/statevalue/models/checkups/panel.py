"""Panel data: a log's pairs of visits, and the moves that have to explain them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.labels import to_python
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.steps import ENDED, Steps
from statevalue.models.checkups.likelihood import Pairs
from statevalue.models.checkups.moves import Moves

# For speed. Each pair of visits takes time in proportion to the states times the moves.
MOST_STATES, MOST_MOVES = 30, 150

_NEARLY_ALL_GAPS = 0.95
_AN_INSTANT = 1e-6  # of the mean gap


@dataclass(frozen=True, eq=False)
class Panel:
    sample: Sample
    rows: Ints  # of the sample, at which the pairs start
    pairs: Pairs
    moves: Moves
    simultaneous: int  # how many changes had both their visits at one time

    @classmethod
    def of(cls, evidence: Evidence, allowed: Moves | None, is_exact: Flags) -> Self:
        """With no moves `allowed`, they are the changes that were seen."""
        sample = evidence.sample
        if sample is None or sample.steps.elapsed is None or sample.steps.are_aggregated:
            raise InputError("Check-ups need a row for each visit, with its `--episode` and `--time`, and no counts.")
        steps, gaps = sample.steps, sample.steps.elapsed
        ended = np.flatnonzero((steps.outcome == ENDED) & ~evidence.states.absorbing.is_terminal[steps.state])
        if ended.size:
            raise InputError(
                f"{_where(evidence, ended[0])} ends in {_named(evidence, steps.state[ended[0]])}, and a check-up does "
                "not say when. Give each ending a row with a state of its own, and name that with `--terminal`. To "
                "ignore the flags, pass `--terminated ''`."
            )
        is_pair = (steps.outcome >= 0) & np.isfinite(gaps)
        if not (gaps[is_pair] > 0).any():
            raise InputError(
                "No episode has visits at two times, so the log shows no rates. Check that `--episode` says whose "
                "visit it is, and `--time` when."
            )
        is_pair &= (gaps > 0) | (steps.state != steps.outcome)
        silence = _silences(evidence, steps, gaps[is_pair]) if is_exact.any() else np.zeros(len(steps))
        rows = np.flatnonzero(is_pair | (silence > 0))
        # A change in no time is the limit of one in a short time: it counts as an event, and adds no exposure.
        gap = np.where(is_pair, np.maximum(gaps, _AN_INSTANT * gaps[is_pair].mean() * (gaps == 0)), silence)[rows]
        first, second = steps.state[rows], np.where(is_pair, steps.outcome, steps.state)[rows]
        pairs = Pairs(first.astype(np.intp), second.astype(np.intp), gap, is_pair[rows])
        moves = _usual_moves(pairs, evidence.states.absorbing.is_terminal) if allowed is None else allowed
        if not len(moves):
            raise InputError(
                "No episode was seen to change its state. To learn how rare a change must be, name it with "
                "`--move FROM TO`."
            )
        if len(moves) > MOST_MOVES:
            raise InputError(
                f"Check-ups take at most {MOST_MOVES} direct moves, and there are {len(moves)}. Name those that are "
                "possible with `--move FROM TO`, or merge some states."
            )
        panel = cls(sample, rows, pairs, moves.avoiding(is_exact), int((gaps[is_pair] == 0).sum()))
        panel._check_is_explained(evidence)
        return panel

    def _check_is_explained(self, evidence: Evidence) -> None:
        moves, pairs = self.moves, self.pairs
        enters = moves.reaches[:, moves.source] @ np.eye(moves.size)[moves.target] > 0
        is_possible = np.where(
            pairs.are_exact(moves), *(can[pairs.first, pairs.second] for can in (enters, moves.reaches))
        )
        if is_possible.all():
            return
        pair = int(is_possible.argmin())
        first, second = (_named(evidence, states[pair]) for states in (pairs.first, pairs.second))
        cause = "no allowed moves lead there"
        if moves.avoiding(np.zeros(moves.size, bool)).reaches[pairs.first[pair], pairs.second[pair]]:
            cause = "the allowed moves lead there only through an `--exact` state, which would have a row"
        raise InputError(
            f"{_where(evidence, self.rows[pair])} is in {first}, and at its next visit in {second}, but {cause}. That "
            f"holds for {plural(np.count_nonzero(~is_possible), 'pair')} of visits. Add a `--move` from {first} to "
            f"{second}, leave out `--move` to allow every change that was seen, or mend the rows."
        )


def _silences(evidence: Evidence, steps: Steps, gaps: Floats) -> Floats:
    """The time from each last visit until `--as-of`. Without it, those who died in it would count, and no others.

    An episode whose next visit is long overdue has been lost from sight, and nothing is known of it since.
    """
    time_spec = evidence.time_spec
    assert steps.time is not None
    if time_spec.end is None:
        return np.zeros(len(steps))
    silence = time_spec.between(steps.time, min(time_spec.end, steps.time.max()))
    is_watched = (steps.outcome < ENDED) & ~steps.closes & (silence <= np.quantile(gaps, _NEARLY_ALL_GAPS))
    return np.where(is_watched, silence, 0.0)


def _usual_moves(pairs: Pairs, is_terminal: Flags) -> Moves:
    """Those that were seen. A state that was never left may still end, which gives its values an interval."""
    seen = Moves.among(pairs.first, pairs.second, len(is_terminal))
    if not len(seen):
        return seen
    source, target = np.nonzero(np.outer(~seen.leaves.any(axis=1) & ~is_terminal, is_terminal))
    return Moves.among(np.append(seen.source, source), np.append(seen.target, target), len(is_terminal))


def check_states_are_few(states: int) -> None:
    if states > MOST_STATES:
        raise InputError(
            f"Check-ups take at most {MOST_STATES} states, and there are {states:,}. Merge some or, if every change "
            "has a row, use `--rows changes`."
        )


def _named(evidence: Evidence, state: int) -> str:
    return quoted(to_python(evidence.states.labels.slice(int(state), 1))[0])


def _where(evidence: Evidence, row: int) -> str:
    sample = evidence.sample
    assert sample is not None
    assert sample.steps.time is not None
    episode = "the episode"
    if sample.ids is not None:
        episode = f"episode {quoted(to_python(sample.ids.slice(int(sample.steps.episode[row]), 1))[0])}"
    return f"At the time {evidence.provenance.clock.spelled(sample.steps.time[row])}, {episode}"
