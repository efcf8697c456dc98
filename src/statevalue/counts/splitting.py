"""Splits a log's evidence by segment, into what each segment's own rows would give."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Ints, first_of_runs
from statevalue._support.labels import BLANK, Label, sort_order, to_python
from statevalue._support.summary import Summary
from statevalue.counts.counter import Counter
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.coding.segments import SegmentCoder
from statevalue.logs.episodes.first_states import FirstStates
from statevalue.logs.episodes.last_steps import Current
from statevalue.logs.rows import by_episode
from statevalue.logs.schema.asking import OpenQuestions
from statevalue.logs.spool import Spool
from statevalue.logs.steps import Steps


def segmented(evidence: Evidence, names: list[str]) -> Evidence:
    """Return evidence that knows these segments. If the log was not read by them, its kept columns serve."""
    if evidence.segments is not None and evidence.segments.name.casefold() == "|".join(names).casefold():
        return evidence
    log = evidence.log
    if log is None or log.columns is None or log.origin.options.path:
        raise InputError(f"This model has not kept the column {quoted(names[0])}. Give `--by` to `fit` too.")
    coder = SegmentCoder(names)
    of_row = coder.encode(log.columns.labels(names).get_columns(), strip=False)
    counter = Counter.like(evidence.transitions, "segment")
    batches: Spool[Steps] = Spool()
    for batch in log.batches:
        steps = replace(batch, segment=of_row[log.rows_of(batch)])
        if log.has_ids:
            _check_stays(coder, steps)
        elif "next_state" not in log.overview.roles:
            coder.check_walks(of_row[log.rows_of(steps)], steps.closes)
        counter.add(steps)
        batches.add(steps)
    sample = evidence.sample
    if sample is not None:  # with no ids, it is the log's first rows
        own = coder.of_episode[sample.codes[sample.steps.episode]] if log.has_ids else of_row[log.rows_of(sample.steps)]
        sample = replace(sample, steps=replace(sample.steps, segment=own))
    log = replace(log, batches=batches)
    changes = evidence.as_changes and segmented(evidence.as_changes, names)
    return replace(
        evidence, transitions=counter.transitions(), log=log, sample=sample, segments=coder, as_changes=changes
    )


def _check_stays(coder: SegmentCoder, steps: Steps) -> None:
    try:
        coder.by_episode(steps)
    except OpenQuestions as asked:
        raise InputError(f"{asked.questions[0].text} Or give `--by` to `fit`, with `--segment-from first`.") from None


def split(evidence: Evidence) -> Iterator[tuple[Label, Evidence]]:
    """Yield the segments in order of label, with a blank one last as None."""
    coder = evidence.segments
    counted = evidence.transitions
    assert coder is not None
    purchases = evidence.purchases
    in_segment = counted.segment if purchases is None else purchases.segment
    assert in_segment is not None
    present = set(np.unique(in_segment).tolist())
    codes = [code for code in [*sort_order(coder.labels).tolist(), BLANK] if code in present]
    labels = [*to_python(coder.labels), None]
    has_ids = bool(len(coder.of_episode))
    number = _numbers_within(coder.of_episode) if has_ids else None
    spools = {} if evidence.log is None else _spools(evidence.log.batches, codes, number)
    as_changes = {}
    if evidence.as_changes is not None and evidence.as_changes.segments is not None:
        as_changes = dict(split(evidence.as_changes))
    for code in codes:
        transitions = replace(counted.take(np.asarray(counted.segment) == code), segment=None)
        steps = float(transitions.count.sum())
        size = plural(steps, "step") if purchases is None else plural(np.sum(in_segment == code), "customer")
        summary = Summary({"Segment": f"{coder.name} {quoted(labels[code])}, with {size}"})
        own = replace(evidence, transitions=transitions, summary=summary, segments=None, first_states=None)
        if purchases is not None:
            own = replace(own, purchases=purchases.of_customers(in_segment == code))
        own = replace(own, as_changes=as_changes.get(labels[code]))
        own = replace(own, provenance=replace(evidence.provenance, segment=(coder.name, labels[code])))
        own = replace(
            own, sample=evidence.sample and _sample_of(evidence.sample, code, coder.of_episode, number, steps)
        )
        if evidence.log is not None:
            own = replace(own, log=replace(evidence.log, batches=spools[code]))
        if evidence.current is not None and number is not None:
            last, ids = evidence.current
            is_own = coder.of_episode[last.episode] == code
            last = replace(last, episode=number[last.episode])
            own = replace(own, current=Current(last.take(is_own), ids.filter(is_own)))
        if evidence.first_states is not None and has_ids:
            is_own = coder.of_episode[: len(evidence.first_states)] == code
            own = replace(own, first_states=evidence.first_states[is_own])
            if evidence.all_first_states is not None:
                own = replace(own, all_first_states=evidence.all_first_states[is_own])
        elif evidence.first_states is not None:
            own = replace(own, first_states=_first_states_of_walks(own))
        yield labels[code], own


def _numbers_within(segment: Ints) -> Ints:
    """Number each segment's episodes from 0."""
    order = np.argsort(segment, kind="stable")
    place = np.arange(len(segment), dtype=np.int32)
    number = np.empty_like(place)
    number[order] = place - np.maximum.accumulate(place * first_of_runs(segment[order]))
    return number


def _spools(batches: Iterable[Steps], codes: list[int], number: Ints | None) -> dict[int, Spool[Steps]]:
    spools: dict[int, Spool[Steps]] = {code: Spool(one_of=len(codes)) for code in codes}
    for batch in batches:
        assert batch.segment is not None
        order = by_episode(batch.segment - BLANK)
        steps = batch if order is None else batch.take(order)
        assert steps.segment is not None
        first = np.flatnonzero(first_of_runs(steps.segment))
        in_batch = steps.segment[first].tolist()
        steps = replace(steps, segment=None, episode=steps.episode if number is None else number[steps.episode])
        for code, start, stop in zip(in_batch, first, [*first[1:], len(steps)], strict=True):
            spools[code].add(steps.take(slice(start, stop)))
    return spools


def _sample_of(sample: Sample, code: int, of_episode: Ints, number: Ints | None, steps_in_all: float) -> Sample | None:
    steps = sample.steps
    assert steps.segment is not None
    segment = steps.segment
    if number is not None:
        segment = of_episode[sample.codes[steps.episode]]
    steps = steps.take(segment == code)
    if not len(steps):
        return None
    is_first = first_of_runs(steps.episode)
    episodes = steps.episode[is_first]
    first_states = np.where(sample.first_states[episodes] < 0, sample.first_states[episodes], steps.state[is_first])
    steps = replace(steps, episode=np.cumsum(is_first, dtype=np.int32) - 1, segment=None)
    codes = np.arange(len(episodes)) if number is None else number[sample.codes[episodes]]
    ids = None if sample.ids is None else sample.ids.gather(episodes)
    return Sample(steps, first_states, len(steps) / steps_in_all, codes, ids)


def _first_states_of_walks(evidence: Evidence) -> Ints | None:
    if evidence.log is None:
        return evidence.sample.first_states if evidence.sample is not None and evidence.sample.is_whole else None
    first_states = FirstStates(has_ids=False)
    for steps in evidence.log.batches:
        first_states.add(steps)
    return first_states.states(-np.inf)
