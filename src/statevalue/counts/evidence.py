"""All that a model is fitted to: a log's counts with every last row resolved, and the log itself if there is one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, sum_by
from statevalue._support.labels import Label, sort_order
from statevalue._support.summary import Summary
from statevalue.counts.counter import Counter, count_with_spread
from statevalue.counts.counts import Counts, counter_with, log_columns_of, open_request
from statevalue.counts.episodes import Sample
from statevalue.counts.transitions import Transitions
from statevalue.errors import InputError, needs_rows
from statevalue.logs.coding.covariates import Covariates
from statevalue.logs.coding.segments import SegmentCoder
from statevalue.logs.episodes.first_states import NO_STATE, FirstStates, Starts
from statevalue.logs.episodes.last_steps import Current, LastSteps
from statevalue.logs.episodes.left_truncation import left_truncated_until
from statevalue.logs.episodes.walks import Walks, in_order, walk_starts
from statevalue.logs.inputs import LogHeader, Wants
from statevalue.logs.kinds.gaps import Gaps
from statevalue.logs.kinds.purchases import Purchases
from statevalue.logs.log import Log, Origin, finished_log
from statevalue.logs.overview import Overview
from statevalue.logs.reader import Reader, read
from statevalue.logs.schema.options import LogOptions
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.logs.spool import Spool
from statevalue.logs.states import States
from statevalue.logs.steps import Steps, recoded
from statevalue.tables.cells.times import Clock

_WITH_A_SAMPLE = Wants(sample="always")


class Episodes(NamedTuple):
    batches: Iterable[Steps]
    first_states: Ints
    share: float  # of the log
    copies: Floats | None = None  # how many each stands for, if they are counted paths
    noun: str = "episode"


@dataclass(frozen=True, eq=False)
class Provenance:
    """What was read, and how. Messages and labels need it, and no model does."""

    header: LogHeader = field(default_factory=lambda: LogHeader({}, [], lost_types=False))
    clock: Clock = field(default_factory=Clock)
    history: int = 1  # how many of the rows' states make one state
    counts_name: str = "the counts"
    refusal_without_features: str | None = None
    overview: Overview | None = None  # like `origin`, only if something was read
    origin: Origin | None = None
    segment: tuple[str, Label] | None = None  # its column and label, if this is one segment of a log


@dataclass(frozen=True, eq=False)
class Evidence:
    states: States
    transitions: Transitions
    summary: Summary
    first_states: Ints | None = None  # by episode, if the log shows them
    all_first_states: Ints | None = None  # the same with none marked as left-truncated, if some are
    shows_last_steps: bool = False  # every walk's last step is in the counts, so they show where walks start
    is_in_no_order: bool = False  # the rows do not form episodes
    sample: Sample | None = None
    current: Current | None = None  # if they were asked for, and the log shows them

    gaps: Gaps | None = None  # if a silence says something of whether an episode has ended
    purchases: Purchases | None = None  # if the rows are those; there may then be no transitions

    log: Log | None = None  # None if the steps were not kept, or came as counts
    code_of_logged: Ints | None = None  # each of the log's codes among `states`, if they differ
    retimed: Callable[[Steps], Steps] | None = None  # does to the log's steps what was done to the transitions

    time_spec: TimeSpec = field(default_factory=TimeSpec)
    as_changes: "Evidence | None" = None  # the same rows read as changes of status, where they may be those
    segments: SegmentCoder | None = None
    covariates: Covariates | None = None
    actions: pl.Series | None = None  # their labels, if the transitions have them
    is_known: bool = False  # it is no log but a model, whose counts are chances
    is_of_the_past: bool = False  # it was cut for a backtest, which shows no summary of it
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def listed(self) -> Flags:
        return self.states.absorbing.listed(self.transitions.state, self.transitions.outcome)

    def whole_log(self) -> Log:
        if self.is_known:
            raise InputError("This needs a log's rows, and a known model has none. Use `fit` on a log.")
        if self.log is None:
            raise needs_rows(self.provenance.counts_name)
        return self.log

    def episodes(self) -> Episodes | None:
        """Return the log's episodes if they were kept, or else the sample's if those are enough to go by."""
        if self.log is not None and self.first_states is not None:
            return Episodes(self.replayed(), self.first_states, 1.0)
        if self.log is not None and self.is_in_no_order:  # as one episode, which leaves the errors by step
            return Episodes(self.replayed(), np.zeros(1, np.int32), 1.0)
        if self.log is not None and self.log.has_counted_paths:
            return Episodes(_numbered_walks(self.replayed()), *self._paths, noun="path")
        sample = self.sample
        if sample is not None and (sample.is_whole or sample.episodes > 1):
            return Episodes([sample.steps], sample.first_states, sample.share)
        return None

    @cached_property
    def _paths(self) -> tuple[Ints, float, Floats]:
        firsts = Steps.concatenate([steps.take(walk_starts(steps)) for steps in _numbered_walks(self.replayed())])
        firsts = firsts.take(first_of_runs(firsts.episode))
        assert firsts.weight is not None
        return np.where(firsts.weight > 0, firsts.state, NO_STATE), 1.0, firsts.weight

    def walks(self, *, follows_order: bool) -> Walks:
        """Return all the log's steps in memory, with the codes of these states."""
        walks = self.whole_log().walks(follows_order=follows_order)
        if self.code_of_logged is None:
            return walks
        return replace(walks, states=self.states, steps=walks.steps.recoded(self.code_of_logged))

    def replayed(self) -> Iterator[Steps]:
        """Yield the log's steps as the transitions have them."""
        for steps in self.whole_log().by_episode():
            if self.code_of_logged is not None:
                steps = steps.recoded(self.code_of_logged)
            if self.retimed is not None:
                steps = self.retimed(steps)
            yield steps

    def starts(self) -> Starts | None:
        size = len(self.states)
        if self.first_states is not None:
            return Starts.of(self.first_states, size)
        if not self.shows_last_steps:
            return None
        # Counts may have no episodes, but whatever leaves a state more often than it arrives started there.
        moves = self.transitions.take(self.transitions.outcome >= 0)
        leaving = sum_by(self.transitions.state, self.transitions.count, size)
        surplus = np.where(leaving > 0, leaving - sum_by(moves.outcome, moves.count, size), 0.0)
        if surplus.min() < -1e-9 * leaving.max():
            return None
        return Starts(np.maximum(surplus, 0))

    def with_every_episode_as_new(self) -> Self:
        """Count every episode as new, even a left-truncated one."""
        if self.all_first_states is None:
            return self
        sample = self.sample
        if sample is not None:
            sample = replace(sample, first_states=sample.steps.state[first_of_runs(sample.steps.episode)])
        return replace(self, first_states=self.all_first_states, all_first_states=None, sample=sample)

    def of_sample(self) -> Self:
        """Return the evidence of a log that holds the sample alone."""
        assert self.sample is not None
        sample = replace(self.sample, share=1.0)
        transitions = count_with_spread(sample.steps)
        return replace(
            self,
            transitions=transitions,
            first_states=sample.first_states,
            all_first_states=None,
            log=None,
            sample=sample,
        )

    def with_own_covariates(self) -> Self:
        """Drop any `--at`, since what happened in the log did so with each episode's own."""
        if self.covariates is None or not self.covariates.at:
            return self
        return replace(self, covariates=replace(self.covariates, at={}))

    def without_context(self) -> Self:
        """Add up the transitions that differ only in their segment or action."""
        if self.transitions.segment is None and self.transitions.action is None:
            return self
        counter = Counter(is_timed=self.transitions.elapsed is not None)
        counter.add_transitions(self.transitions)
        return replace(self, transitions=counter.transitions())

    def in_label_order(self, also: Flags | bool = False) -> Self:
        """Keep the listed states and any marked, by label. A solver's work is then the same in any order of the log."""
        codes = np.flatnonzero(self.listed | also)
        codes = codes[sort_order(self.states.labels[codes])]
        new_code = np.full(len(self.states), NO_STATE, np.int32)
        new_code[codes] = np.arange(len(codes))
        first_states = self.first_states
        if first_states is not None:
            first_states = recoded(first_states, new_code)
        sample = self.sample
        if sample is not None:
            sample = sample.recoded(new_code)
        return replace(
            self,
            sample=sample,
            current=self.current and self.current._replace(steps=self.current.steps.recoded(new_code)),
            states=self.states.take(codes),
            gaps=self.gaps and self.gaps.take(codes),
            transitions=self.transitions.recoded(new_code),
            first_states=first_states,
            all_first_states=None if self.all_first_states is None else recoded(self.all_first_states, new_code),
            code_of_logged=new_code,
        )


def _numbered_walks(batches: Iterable[Steps]) -> Iterator[Steps]:
    """A walk may go on from the end of one batch into the next."""
    last: Steps | None = None
    number = -1
    for steps in batches:
        starts = walk_starts(steps)
        if last is not None:
            starts[0] = walk_starts(Steps.concatenate([last, steps.take(slice(1))]))[1]
        episode = number + np.cumsum(starts)
        last, number = steps.take(slice(-1, None)), int(episode[-1])
        yield replace(steps, episode=episode)


def gather_evidence(
    source: object, options: LogOptions, wants: Wants = _WITH_A_SAMPLE, *, keeps_steps: bool = True
) -> Evidence:
    """Read logs, counts or both. Without the steps there are values, but no error bars and no other questions."""
    origin = Origin.of(source, options)
    with open_request(source, options, wants) as (request, stored):
        has_all_rows = request.options.period is not None or all(counts.has_every_row for counts in stored)

        def consume(reader: Reader) -> tuple[Evidence, LogOptions | None]:
            evidence = _gather(reader, stored, origin, keeps_steps=keeps_steps and has_all_rows)
            _judge_covariates(evidence, reader.inputs.options)
            return evidence, reader.inputs.read_as_changes()

        evidence, of_changes = read(request, consume)
        if of_changes is None or not wants.times_matter or not all(counts.has_every_row for counts in stored):
            return evidence
        again = replace(request, options=of_changes, wants=replace(request.wants, sample="always"))
        keeps_steps &= wants.columns is not None  # which only segments that are named later need
        try:
            changes = read(again, lambda reader: _gather(reader, stored, origin, keeps_steps=keeps_steps))
        except InputError:  # such as rows whose order within one time is not known, or a stream that is used up
            return evidence
        return replace(evidence, as_changes=changes)


def _gather(reader: Reader, stored: list[Counts], origin: Origin, *, keeps_steps: bool) -> Evidence:
    inputs = reader.inputs
    rows_have_counts = "count" in inputs.roles
    counter = counter_with(stored, reader)
    first_states = None
    if not rows_have_counts and (inputs.has_ids or not stored):
        first_states = FirstStates(has_ids=inputs.has_ids)
    spool: Spool[Steps] = Spool()
    last_steps = None
    if inputs.wants.current and inputs.has_ids and not rows_have_counts and (inputs.needs_order or not stored):
        last_steps = LastSteps()
    for steps in reader.all_steps([follower for follower in (first_states, last_steps) if follower is not None]):
        counter.add(steps)
        if keeps_steps:
            spool.add(replace(steps, covariates=None))
    overview = reader.validate(is_whole=True)
    header = inputs.header
    if stored:
        columns = log_columns_of(stored, reader)
        header = header._replace(roles=columns)
        time_spec = replace(overview.time_spec, reward=" + ".join(columns.get("reward", [overview.time_spec.reward])))
        overview = replace(overview, columns_used=columns, time_spec=time_spec)

    counts_name = stored[0].ends.name if stored else Provenance.counts_name
    provenance = Provenance(
        header, reader.clock, overview.history, counts_name, overview.refusal_without_features, overview, origin
    )

    states = reader.states.states()
    transitions = counter.transitions()
    listed = states.absorbing.listed(transitions.state, transitions.outcome)
    evidence = Evidence(
        states,
        transitions,
        overview.summary(int(listed.sum())),
        shows_last_steps=not {"next_state", "truncated"} <= inputs.roles.keys(),
        time_spec=overview.time_spec,
        segments=reader.parser.segments,
        covariates=reader.parser.covariates.described() if "covariate" in inputs.roles else None,
        provenance=provenance,
        actions=reader.parser.actions.series if "action" in inputs.roles else None,
    )
    evidence = _with_purchases(evidence, reader)
    if inputs.is_of_purchases and not all(counts.has_every_row for counts in stored):
        evidence.summary.notes.append("These counts lack the orders within each period. Count again for a closer fit.")
    if inputs.makes_no_steps:
        return evidence
    if last_steps is not None:
        unended = last_steps.unended(states.absorbing, infers_endings=overview.time_spec.infers_endings)
        if "amount" in inputs.roles:
            unended.amount = reader.parser.amounts.of(unended.episode)
        _, ids = reader.parser.episodes.identify(unended.episode)
        assert ids is not None
        if overview.time_spec.is_of_changes and first_states is not None and unended.time is not None:
            unended.age = overview.time_spec.between(first_states.first_times(unended.episode), unended.time)
        evidence = replace(evidence, current=Current(unended, ids))
    evidence = _with_gaps(_with_episodes(evidence, reader, first_states), reader)
    if keeps_steps:
        evidence = replace(evidence, log=finished_log(reader, spool, overview, origin))
    return evidence


def _judge_covariates(evidence: Evidence, options: LogOptions) -> None:
    rows, overview = evidence.purchases or evidence.sample, evidence.provenance.overview
    if evidence.covariates is not None and rows is not None and overview is not None:
        from statevalue.counts.covariates.judging import judge_covariates  # most runs never need it

        trusted = options.column_names("trust") or []
        judge_covariates(evidence.covariates, rows, evidence.states.absorbing, overview.columns_used, trusted)


def _with_purchases(evidence: Evidence, reader: Reader) -> Evidence:
    found = reader.purchases()
    if found is None:
        return evidence
    purchases, codes = found
    segment = None if evidence.segments is None else evidence.segments.of_episode[codes]
    return replace(evidence, purchases=replace(purchases, segment=segment))


def _with_gaps(evidence: Evidence, reader: Reader) -> Evidence:
    """Under `--ends-after` the gaps decide no ending, so they come from the sample, and only where they are used."""
    time_spec, gaps = evidence.time_spec, reader.silence.gaps if reader.silence else None
    is_used = evidence.current is not None or time_spec.is_of_payments
    if time_spec.ends_after and is_used and evidence.sample and "next_state" not in reader.inputs.roles:
        gaps = Gaps.within(time_spec.ends_after, evidence.sample.steps, len(evidence.states), *reader.gap_clock)
    if gaps and time_spec.is_of_payments:
        time_spec = replace(
            time_spec,
            billing_unit=gaps.common_interval(
                sum_by(evidence.transitions.state, evidence.transitions.count, len(evidence.states))
            ),
        )
    return replace(evidence, gaps=gaps, time_spec=time_spec)


def _loose_steps(evidence: Evidence, steps: Steps) -> Sample | None:
    """Steps in no order show nothing of episodes, but covariates can be fitted to each by itself."""
    if evidence.covariates is None:
        return None
    number, share = np.arange(len(steps), dtype=np.int32), len(steps) / evidence.transitions.count.sum()
    return Sample(replace(steps, episode=number), np.full(len(steps), NO_STATE), share, number)


def _with_episodes(evidence: Evidence, reader: Reader, first_states: FirstStates | None) -> Evidence:
    until = -np.inf
    steps = reader.sampled_steps()
    if steps is not None:
        walks = Walks.of(evidence.states, in_order(steps), has_ids=reader.inputs.has_ids)
        if walks.are_in_no_order():
            return replace(evidence, is_in_no_order=True, sample=_loose_steps(evidence, steps))
        if first_states is not None:
            until = left_truncated_until(walks, first_states.first_time)
        sample = Sample.of(walks, until, float(evidence.transitions.count.sum()))
        if evidence.time_spec.is_of_changes:
            sample = sample.with_ages(evidence.time_spec)
        if evidence.time_spec.is_of_checkups and reader.inputs.has_ids:
            sample = replace(sample, ids=reader.parser.episodes.identify(sample.codes)[1])
        evidence = replace(evidence, sample=sample)
        if sample.is_whole and sample.episodes == sample.codes[-1] + 1:
            evidence = replace(evidence, first_states=sample.first_states)
    if first_states is None:
        return evidence
    if until > -np.inf:
        evidence = replace(evidence, all_first_states=first_states.states(-np.inf))
    return replace(evidence, first_states=first_states.states(until))
