"""The labels under which tables add themselves up."""

import re

_TOTAL = r"(grand |row |column )?(totals?|totaal|totale|summe|gesamt(summe|ergebnis)?|total général)"
_ALSO_PLAIN_WORDS = ("all", "overall", "sum")


def names_a_total(label: object) -> bool:
    """pandas calls its margins All, and R calls them Sum. In other spellings, those may well be states."""
    text = str(label).strip().removesuffix(":")
    return text in ("All", "Sum") or re.fullmatch(_TOTAL, text.casefold()) is not None


def may_name_a_total(label: object) -> bool:
    """For callers that have other evidence too."""
    return names_a_total(label) or str(label).strip().removesuffix(":").casefold() in _ALSO_PLAIN_WORDS
