"""The labels under which tables add themselves up."""

import re


def names_a_total(label: object) -> bool:
    """pandas calls its margins All, and R calls them Sum. In other spellings, those may well be states."""
    text = str(label).strip()
    return text in ("All", "Sum") or re.fullmatch(r"(?i)(grand |row |column )?totals?:?", text) is not None
