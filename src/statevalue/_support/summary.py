"""The lines that go beside a result."""

from dataclasses import dataclass, field

from statevalue.errors import for_python


@dataclass
class Summary:
    """What was read and done: short facts by name, and sentences about anything unusual."""

    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def copy(self) -> "Summary":
        return Summary(dict(self.facts), list(self.notes))

    def lead_with(self, name: str, fact: str) -> None:
        self.facts = {name: fact, **self.facts}

    def add_before_reading(self, facts: dict[str, str]) -> None:
        """Put facts about the model after the answer, and before those about what was read."""
        listed = list(self.facts.items())
        place = [*self.facts, "Read"].index("Read")
        self.facts = dict(listed[:place]) | facts | dict(listed[place:])

    def __str__(self) -> str:
        lines = [f"{name}: {fact}" for name, fact in self.facts.items()]
        lines += [f"Note: {note}" for note in self.notes]
        return for_python("\n".join(lines))
