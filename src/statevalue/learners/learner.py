"""A learner is a driver that can be saved, copied and shown."""

import inspect
from dataclasses import fields
from typing import ClassVar, Self

from statevalue.errors import plural
from statevalue.learners.driver import Driver, Reading
from statevalue.learners.features import Features
from statevalue.learners.saved_features import describe_features, rebuild_features
from statevalue.learners.spaces import Lookup
from statevalue.logs.open_ends import OpenEnds
from statevalue.storage.files import Storable
from statevalue.storage.packing import Fields, pack
from statevalue.storage.stored import LEARNER, Stored

_LONGEST_SETTING_SHOWN = 100


class Learner(Driver, Storable):
    """Learns the values of states from steps. A subclass takes its settings, and says which rule they make."""

    saved_as: ClassVar[str]

    def _reset(self) -> None:
        self._settings_in_use = self._settings()
        super()._reset()

    def _settings(self) -> Fields:
        """The constructor's keywords but the features, as they stand. They take effect at the next `fit`."""
        names = inspect.signature(_built_in_class(type(self))).parameters
        return {name: getattr(self, name) for name in names if name != "features"}

    def _state(self) -> Fields:
        reading = {each.name: getattr(self._reading, each.name) for each in fields(self._reading)}
        reading["next_state"] = self._expected_state()
        if self._reading.open_ends is not None:
            reading["open_ends"] = self._reading.open_ends.to_fields()
        return {"space": self._space.to_fields(), "reading": reading, "rule": self._rule.to_fields()}

    def _restore(self, state: Fields) -> None:
        self._space.restore(state["space"])
        self._rule.restore(state["rule"])
        reading = dict(state["reading"])
        self._expect(reading.pop("next_state"))
        reading["known_values"] = dict(reading["known_values"])
        if reading["open_ends"] is not None:
            reading["open_ends"] = OpenEnds.from_fields(reading["open_ends"])
        self._reading = Reading(**reading)
        self._reserve()

    def to_stored(self) -> Stored:
        features = describe_features(self._space.features)
        frame, described = pack({"settings": self._settings_in_use, "features": features, **self._state()})
        return Stored(LEARNER, frame, {"learner": self.saved_as, "fields": described}, "the learner")

    @classmethod
    def from_fields(cls, saved: Fields, own_features: Features | None, file_name: str) -> Self:
        learner = cls(**saved["settings"], features=rebuild_features(saved["features"], own_features, file_name))
        learner._restore(saved)
        return learner

    def __getstate__(self) -> Fields:
        attributes = {name: each for name, each in vars(self).items() if name not in _MADE_BY_RESET}
        return {"attributes": attributes | self._settings_in_use | {"features": self._space.features}, **self._state()}

    def __setstate__(self, state: Fields) -> None:
        vars(self).update(state["attributes"])
        self._reset()
        self._restore(state)

    def __repr__(self) -> str:
        defaults = inspect.signature(_built_in_class(type(self))).parameters
        shown = []
        for name, setting in (self._settings_in_use | {"features": self._space.features}).items():
            if repr(setting) != repr(defaults[name].default):
                shown.append(f"{name}={_in_short(setting)}")
        unit = "feature"
        if isinstance(self._space, Lookup):
            unit = "state"
        return f"<{type(self).__name__}({', '.join(shown)}) with {plural(self._space.size, unit)}>"


_MADE_BY_RESET = ("_settings_in_use", "_space", "_rule", "_reading", "_expected", "_guess")


def _built_in_class(kind: type[Learner]) -> type:
    """A user's subclass may take other keywords, so settings are those of the class that says how it is saved."""
    return next((base for base in kind.__mro__ if "saved_as" in vars(base)), kind)


def _in_short(setting: object) -> str:
    shape = getattr(setting, "shape", ())
    if shape:
        return f"<{' × '.join(map(str, shape))} array>"
    text = repr(setting)
    if len(text) > _LONGEST_SETTING_SHOWN:
        return f"<{type(setting).__name__}>"
    return text
