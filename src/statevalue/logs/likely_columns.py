"""What a column's name suggests that it holds. A guess only ever leads to a question."""

import re
from collections.abc import Sequence

_WHO = (
    "episode|trajectory|traj|rollout|user|customer|cust|client|subscriber|subscription|member|account|visitor|"
    "session|visit|patient|subject|participant|person|case|loan|borrower|obligor|game|match|journey|lead|email"
)
_WHO_OR_THEIR_ID = rf"(.* )?({_WHO})( (\w+ )?(id|no|nr|num|number|key|uuid|code|name|index|idx)|id)?"
_SOME_ID = r"(.* )?(id|uid|uuid|guid)"
_TIME = (
    r"(.* )?(time|timestamp|date|datetime|ts|at|utc)|(timestamp|date|datetime) .*|(event|order|created)(time|date)|"
    r"(billing |order |report )?(day|week|month|quarter|year|period)|t|dt|when|created|(time ?)?step|seq|sequence"
)
_ENDING = (
    r"(is |has |episode |customer )?(done|dones|terminal|terminate|ended|end|last|final|finished|over|game over|"
    r"churn|churned|cancell?ed|closed|exited|left|dead|died|death|deceased|absorbed)( flag)?"
)
_STATE = (
    r"(.* )?(state|status|stage|plan|tier|page|screen|url|event|activity|rating|grade|channel|phase|level|segment|"
    r"category|observation|obs)( (name|type|path))?"
)
_REWARD = (
    r"(.* )?(reward|rew|amount|revenue|mrr|value|price|payment|paid|profit|margin|cost|sales|spend|fee|points|"
    r"runs|score|usd|eur|gbp)( .*)?|r|(.* )?total"
)
_PATH = r"(.* )?(path|paths|journey|sequence)"


def words_of(name: str) -> str:
    """Turn "CustomerID" and "customer_id" into "customer id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.sub(r"[\W_]+", " ", spaced).strip().casefold()


def _named(pattern: str, columns: Sequence[str]) -> list[str]:
    return [column for column in columns if re.fullmatch(pattern, words_of(column))]


def likely_owners(columns: Sequence[str]) -> list[str]:
    """Columns that say whose row it is."""
    return _named(_WHO_OR_THEIR_ID, columns)


def likely_ids(columns: Sequence[str]) -> list[str]:
    """Those, and then ids of anything else, which may be of the row itself."""
    return list(dict.fromkeys(likely_owners(columns) + _named(_SOME_ID, columns)))


def likely_times(columns: Sequence[str]) -> list[str]:
    return _named(_TIME, columns)


def likely_endings(columns: Sequence[str]) -> list[str]:
    return _named(_ENDING, columns)


def likely_states(columns: Sequence[str]) -> list[str]:
    return _named(_STATE, columns)


def likely_rewards(columns: Sequence[str]) -> list[str]:
    return _named(_REWARD, columns)


def likely_paths(columns: Sequence[str]) -> list[str]:
    return _named(_PATH, columns)
