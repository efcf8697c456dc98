"""`stationary`: do early and late data differ?"""

import numpy as np

from statevalue.questions.check.finding import Finding, judged, p_value_of
from statevalue.questions.check.shift import shift_to_part
from statevalue.questions.check.subject import Subject


def stationary(subject: Subject) -> Finding:
    is_late = subject.sampled.when > subject.sampled.split(0.5)
    p_value = p_value_of(subject.tests_of(is_late.astype(np.int32)), subject, has_groups=bool(is_late.any()))
    if p_value is None:
        return Finding("Too few states were seen often in both halves of the log.")
    order = "times"
    if subject.walks.steps.time is None:
        order = "rows"
    return judged(
        p_value,
        shift_to_part(subject, is_late),
        if_passed=f"No sign that the earlier and later {order} of the log behave differently.",
        if_failed=f"The earlier and later {order} of the log behave differently.",
    )
