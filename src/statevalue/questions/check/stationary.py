"""`stationary`: do early and late data differ?"""

import numpy as np

from statevalue._support.clustered import Test
from statevalue._support.dependence import on_categories
from statevalue.questions.check.finding import FAILS_BELOW, Finding, judged, p_value_of
from statevalue.questions.check.sampled import FEWEST_EPISODES
from statevalue.questions.check.shift import shift_to_part
from statevalue.questions.check.subject import Subject


def stationary(subject: Subject) -> Finding:
    is_late = subject.sampled.when > subject.sampled.split(0.5)
    of_starts, by_starts = _change_in_starts(subject)
    tests = subject.tests_of(is_late.astype(np.int32), allows_for_age=True)
    p_value = p_value_of([*tests, of_starts], subject, has_groups=bool(is_late.any()))
    if p_value is None:
        return Finding("Too few states were seen often in both halves of the log.")
    order = "times"
    if subject.walks.steps.time is None:
        order = "rows"
    shift = shift_to_part(subject, is_late)
    difference = f"The earlier and later {order} of the log behave differently."
    if of_starts.p_value < min(test.p_value for test in tests):
        difference = "Later episodes start in other states than earlier ones."
    if shift is not None and of_starts.p_value < FAILS_BELOW:
        shift = shift._replace(new_episode=shift.new_episode + by_starts)
    return judged(
        p_value,
        shift,
        if_passed=f"No sign that the earlier and later {order} of the log behave differently.",
        if_failed=difference,
    )


def _change_in_starts(subject: Subject) -> tuple[Test, float]:
    """Test the first states of later episodes against earlier ones. Return, too, how much more the later are worth."""
    sampled = subject.sampled
    state = sampled.walks.steps.state[sampled.is_new]
    if len(state) < FEWEST_EPISODES:
        return Test(1.0, 0), 0.0
    when = sampled.when[sampled.is_new]
    is_late = when > np.median(when)
    found = on_categories(np.zeros(len(state), np.int32), is_late.astype(np.int32), state)
    if not found.steps:
        return Test(1.0, 0), 0.0
    values = subject.plain.values[state]
    return Test(found.p_value, found.steps), float(values[is_late].mean() - values.mean())
