"""A request about a log's actions, checked before any log is read."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast, get_args

from statevalue._support.keywords import given
from statevalue.api.request import check_difference, sample_for, with_difference
from statevalue.counts.evidence import Evidence
from statevalue.errors import NEEDS_DISCOUNT, InputError, check_choice, option_of
from statevalue.inference.intervals import check_level
from statevalue.learners.methods import Method, wants_of
from statevalue.logs.inputs import Wants
from statevalue.logs.schema.columns import ActionColumns
from statevalue.markov.criterion import Criterion, Discount
from statevalue.markov.solved import SolverOptions
from statevalue.mdp.reading.policy_tables import Policy
from statevalue.models.classes.heterogeneity import Types, check_types
from statevalue.offpolicy.by_action import action_values
from statevalue.offpolicy.chains import ActionClasses
from statevalue.offpolicy.decisions import Decisions
from statevalue.offpolicy.induced import InducedChain, Task
from statevalue.offpolicy.likelihood import policy_values
from statevalue.offpolicy.target import TargetPolicy, read_target
from statevalue.options.calls import PolicyKeywords
from statevalue.options.methods import MethodKeywords, SolverKeywords, WeighingMethod
from statevalue.output.policies import ActionValues, Improvement, PolicyEstimate
from statevalue.output.segments import BySegment, Improvements, Segments
from statevalue.questions.segments import segments_of

_WEIGHING = get_args(WeighingMethod)
_METHODS_THAT_USE = {
    **dict.fromkeys(["features", "tiles", "tilings", "ridge", "prior"], ("lstd",)),
    "action": ("ml", "lstd", *_WEIGHING),
    "propensity": _WEIGHING,
    "elsewhere": ("ml", *_WEIGHING),
    "horizon": ("ml",),
}


def _check_are_used(method: str, keywords: Mapping[str, object]) -> None:
    for name, setting in keywords.items():
        users = _METHODS_THAT_USE.get(name, ())
        if method not in users and setting is not None and not (name == "propensity" and setting == ""):
            advice = f" It is for {' and '.join(users)}." if users else ""
            raise InputError(f"For a log's actions, `--method {method}` does not use `{option_of(name)}`.{advice}")


@dataclass(frozen=True)
class ActingRequest:
    task: Task
    method: str
    types: Types
    lstd: Method | None
    level: float | None
    policy: Policy | None
    by_action: bool
    follows_log_elsewhere: bool
    columns: ActionColumns
    difference: Sequence[Hashable] | None

    @classmethod
    def checked(
        cls, criterion: Criterion, method: str | None, level: float | None, keywords: Mapping[str, object]
    ) -> Self:
        """`keywords` has all of the call's others."""
        own = given(keywords, PolicyKeywords)
        is_named = method is not None
        method = method or "ml"
        policy = cast("Policy | None", keywords["policy"])
        by_action = bool(keywords["by_action"])
        if policy is None and not by_action:
            name = f"method {method}" if method in _WEIGHING else next(iter(own))
            raise InputError(f"`--{name}` is for valuing another policy, so it needs `--policy FILE`.")
        if method not in ("ml", "lstd", *_WEIGHING):
            raise InputError(f"`--method {method}` cannot value actions. Use ml, dr, wis or, with features, lstd.")
        if by_action and method != "ml":
            raise InputError(f"`--by-action` counts and solves, so it takes no `--method {method}`.")
        check_choice("elsewhere", own.get("elsewhere"), (None, "logged"))
        settings = given(keywords, MethodKeywords)
        _check_are_used(method, settings | own | {"horizon": criterion.has_horizon or None})
        if keywords.get("quantile") is not None:
            raise InputError("`--quantile` is for the log's own episodes, so it takes no `--policy` or `--by-action`.")
        if "elsewhere" in own and policy is None:
            raise InputError("`--elsewhere` is for the states that a `--policy` leaves out.")
        types = check_types(keywords.get("types", "auto"))
        if is_named and types not in (1, "auto"):
            raise InputError(f"`--method {method}` takes all episodes as alike. Leave it out to use `--types`.")
        difference = check_difference(keywords.get("difference"))
        if by_action and difference:
            raise InputError("`--by-action` gives each action's advantage, and takes no `--difference`.")
        task = Task(criterion.single("Valuing actions"), SolverOptions(**given(keywords, SolverKeywords)))
        columns = ActionColumns(
            own.get("action"), own.get("propensity") if method in _WEIGHING else "", allows_blanks=True
        )
        lstd = Method("lstd", settings) if method == "lstd" else None
        return cls(
            task,
            method,
            1 if is_named else types,
            lstd,
            level,
            policy,
            by_action,
            "elsewhere" in own,
            columns,
            difference,
        )

    @property
    def settings(self) -> Mapping[str, object]:
        return {} if self.lstd is None else self.lstd.settings

    @property
    def wants(self) -> Wants:
        return Wants(self.columns, has_features=wants_of(self.settings).has_features, sample=sample_for(self.types))

    @property
    def needs_steps(self) -> bool:
        return self.level is not None or self.method != "ml"

    def by_segment(self, evidence: Evidence) -> Segments | BySegment[ActionValues]:
        def values_of(own: Evidence, types: Types) -> PolicyEstimate | ActionValues:
            return replace(self, types=types, difference=None).answer(own)

        if self.by_action:
            return segments_of(evidence, values_of, self.types, BySegment[ActionValues])
        return with_difference(segments_of(evidence, values_of, self.types, Segments), self.difference)

    def answer(self, evidence: Evidence) -> PolicyEstimate | ActionValues:
        if self.method != "ml":
            evidence.time_spec.check_steps_are_alike(f"`--method {self.method}`", "Use `--method ml`.")
        decisions = Decisions.of(evidence, self.task.criterion)
        if self.lstd is not None:
            from statevalue.offpolicy.linear import linear_values  # it loads every learner

            assert self.policy is not None
            return with_difference(
                linear_values(decisions, self.policy, self.task.criterion, self.lstd, self.level), self.difference
            )
        decisions.check_states_recur()
        target = TargetPolicy.logged(decisions)
        if self.policy is not None:
            target = read_target(self.policy, decisions, follows_log_elsewhere=self.follows_log_elsewhere)
        induced = InducedChain(decisions, target, self.task)
        if self.by_action:
            return action_values(induced, ActionClasses.of(decisions, self.task, self.types), self.level)
        if self.method == "ml":
            return with_difference(
                policy_values(induced, ActionClasses.of(decisions, self.task, self.types), self.level), self.difference
            )
        from statevalue.offpolicy.importance import weighted_values

        return with_difference(weighted_values(induced, self.method, self.level), self.difference)


@dataclass(frozen=True)
class ImprovingRequest:
    task: Task
    types: Types
    level: float
    columns: ActionColumns

    @classmethod
    def checked(
        cls,
        discount: Discount,
        types: Types,
        level: float,
        action: str | Sequence[str] | None,
        keywords: Mapping[str, object],
    ) -> Self:
        if discount is None:
            raise InputError(NEEDS_DISCOUNT)
        task = Task(Criterion.of(discount), SolverOptions(**given(keywords, SolverKeywords)))
        return cls(task, check_types(types), check_level(level), ActionColumns(action, allows_blanks=True))

    def by_segment(self, evidence: Evidence) -> Improvements:
        return segments_of(
            evidence, lambda own, types: replace(self, types=types).answer(own), self.types, Improvements
        )

    def answer(self, evidence: Evidence) -> Improvement:
        from statevalue.offpolicy.improve import improvement_of

        decisions = Decisions.of(evidence, self.task.criterion)
        decisions.check_states_recur()
        return improvement_of(decisions, self.task, self.types, self.level)
