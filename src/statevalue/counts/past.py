"""The evidence as it was at an earlier time, from the sample of whole episodes."""

from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support.arrays import first_of_runs
from statevalue.counts.counter import Counter
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.logs.episodes.last_steps import Current, as_known
from statevalue.logs.kinds.gaps import GapClock, Gaps, with_next_times
from statevalue.logs.kinds.silence import Silence
from statevalue.logs.steps import CENSORED, ENDED, SURVIVED, Steps, ends_or_enters, rewarded


def as_it_was(evidence: Evidence, time: float) -> Evidence:
    """Keep what the rows up to then showed. An open episode's id is the place of its last step in the whole sample."""
    sample = evidence.sample
    assert sample is not None
    assert sample.steps.time is not None
    place = np.flatnonzero(sample.steps.time <= time)
    steps = sample.steps.take(place)
    is_first = first_of_runs(steps.episode)
    episodes = steps.episode[is_first]
    steps = _unfinished(replace(steps, episode=np.cumsum(is_first, dtype=np.int32) - 1), evidence, time)
    gaps, last = None, steps
    if evidence.gaps is not None:
        steps, gaps = _judged_by_silence(steps, evidence, evidence.gaps.clock, time)
        last = as_known(steps, infers_endings=evidence.time_spec.infers_endings)
    is_open = np.roll(is_first, -1) & ~ends_or_enters(last.outcome, evidence.states.absorbing.is_terminal)
    if evidence.time_spec.has_marks and steps.elapsed is not None and steps.time is not None:  # some were lost by then
        is_open &= (steps.outcome < ENDED) & (steps.elapsed >= evidence.time_spec.between(steps.time, time))
    counter = Counter(is_timed=steps.elapsed is not None)
    counter.add(steps)
    first_states = sample.first_states[episodes]
    return replace(
        evidence,
        transitions=counter.transitions(),
        first_states=first_states,
        all_first_states=None,
        sample=Sample(replace(steps, segment=None, action=None), first_states, 1.0, np.arange(len(episodes))),
        current=Current(last.take(is_open), pl.Series(place[is_open])),
        gaps=gaps,
        log=None,
        is_of_the_past=True,
        as_changes=None,
        time_spec=replace(evidence.time_spec, end=time),
    )


def _judged_by_silence(steps: Steps, evidence: Evidence, clock: GapClock, time: float) -> tuple[Steps, Gaps]:
    time_spec, states = evidence.time_spec, evidence.states
    if time_spec.ends_after:
        return steps, Gaps.within(time_spec.ends_after, steps, len(states), clock, time)
    known = as_known(steps, infers_endings=False)
    is_silent = np.roll(first_of_runs(steps.episode), -1) & ~steps.closes
    steps = with_next_times(replace(known, outcome=np.where(is_silent, SURVIVED, known.outcome)))
    silence = Silence.of([steps], len(states), clock, time, are_plans=time_spec.is_of_payments)
    return silence.resolved(steps, states.absorbing.is_terminal), silence.gaps


def _unfinished(steps: Steps, evidence: Evidence, time: float) -> Steps:
    """Take back what only later rows showed."""
    time_spec = evidence.time_spec
    assert steps.time is not None
    is_last = np.roll(first_of_runs(steps.episode), -1)
    outcome, elapsed = steps.outcome.copy(), steps.elapsed
    is_cut = is_last & (outcome >= 0) & ("next_state" not in evidence.provenance.header.roles)
    if time_spec.is_of_changes and elapsed is not None:
        watched = time_spec.between(steps.time, time)
        is_cut = is_last & (elapsed - time_spec.overhang * (outcome < ENDED) > watched)
        elapsed = np.where(is_cut, watched + time_spec.overhang, elapsed)
    elif elapsed is not None:
        elapsed = np.where(is_cut, np.nan, elapsed)
    shows_no_endings = evidence.current is not None and (evidence.current.steps.outcome == CENSORED).any()
    outcome[is_cut] = CENSORED if shows_no_endings and not time_spec.ends_after else SURVIVED
    if time_spec.ends_after:  # it takes that long to tell an ending from a pause
        is_terminal = evidence.states.absorbing.is_terminal[steps.state]
        outcome[(steps.time > time - time_spec.ends_after) & ~is_terminal] = CENSORED
    steps = replace(steps, outcome=outcome, elapsed=elapsed)
    if not time_spec.pays_on_arrival:
        return steps
    has_reward = rewarded(steps.has_reward, len(steps)) & (outcome >= 0)
    return replace(steps, reward=steps.reward * has_reward, has_reward=has_reward)
