"""Where a `Model` gets its evidence. A question says what it needs only once it has checked its own arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from statevalue._support.forks import check_polars_works
from statevalue._support.keywords import given
from statevalue.counts.cluster import count_on_cluster
from statevalue.counts.evidence import Evidence, gather_evidence
from statevalue.errors import InputError, option_of, quoted
from statevalue.logs.inputs import Wants
from statevalue.logs.log import Log, Origin, read_log, spool_log
from statevalue.logs.schema.options import LogOptions
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.options.known_models import ModelKeywords
from statevalue.options.reading import LogKeywords


class EvidenceSource(Protocol):
    """Gives a `Model` its evidence or its log, on demand."""

    def evidence(self, wants: Wants, by: Sequence[str] = (), *, keeps_steps: bool = True) -> Evidence: ...

    def log(self, wants: Wants, job: str | None, *, in_memory: bool = False) -> Log:
        """Name the `job` if it counts time in steps, and so cannot take rewards that are times."""


def without_covariates(evidence: Evidence, job: str | None) -> Evidence:
    """Refuse a job that would ignore them."""
    if evidence.covariates is not None:
        raise _takes_no_covariates(job)
    return evidence


def _takes_no_covariates(job: str | None) -> InputError:
    return InputError(
        f"{job or 'This'} knows only the states, so it takes no `--covariate`. Leave that out, or make a category part "
        "of the state with a second `--state`."
    )


def with_settings(evidence: Evidence, keywords: Mapping[str, Any]) -> Evidence:
    """Have the covariates used as a question's `at` and `ridge` say."""
    at, ridge = keywords.get("at"), keywords.get("ridge")
    if evidence.covariates is None:
        if at or ridge:
            raise InputError(f"`--{'at' if at else 'ridge'}` is for covariates. Name them with `--covariate COLUMN`.")
        return evidence
    if not at and ridge is None:
        return evidence
    covariates = evidence.covariates.with_settings(at, ridge)
    return replace(
        evidence,
        covariates=covariates,
        as_changes=evidence.as_changes and replace(evidence.as_changes, covariates=covariates),
    )


@dataclass(frozen=True, eq=False)
class Held:
    """Evidence that has been read with all that any question may need."""

    held: Evidence

    def evidence(self, wants: Wants, by: Sequence[str] = (), *, keeps_steps: bool = True) -> Evidence:
        check_polars_works()
        evidence = self.held
        if wants.needs_rewards and evidence.time_spec.lacks_rewards:
            unused = ", ".join(map(quoted, evidence.provenance.header.unused[:8]))
            advice = f"Name their column in `fit` with `--reward` (there are {unused})" if unused else "Give it some"
            raise InputError(f"This model has no rewards. {advice}, or give a `--goal` or `--measure steps`.")
        # A log whose states never recur can be fitted, but only a method with features can value it.
        if evidence.provenance.refusal_without_features and not wants.has_features:
            raise InputError(evidence.provenance.refusal_without_features)
        if wants.actions is not None:
            from statevalue.counts.actions import with_actions

            evidence = with_actions(evidence, wants.actions)
        if by:
            from statevalue.counts.splitting import segmented

            evidence = segmented(evidence, list(by))
        return evidence

    def log(self, wants: Wants, job: str | None, *, in_memory: bool = False) -> Log:
        return without_covariates(self.evidence(wants), job).whole_log()


@dataclass(frozen=True, eq=False)
class Unread:
    """A log that is read for one question, which keeps only what that needs."""

    table: Any
    keywords: Mapping[str, Any]  # of the call, among which are those that say how to read it
    may_be_known: bool = False  # with `probability`, the table is a known model

    def evidence(self, wants: Wants, by: Sequence[str] = (), *, keeps_steps: bool = True) -> Evidence:
        probability = self.keywords.get("probability")
        if probability:
            return self._known(needs_rewards=wants.needs_rewards)
        options = LogOptions.of({**self.keywords, "by": list(by) or self.keywords.get("by")})
        # Each open episode is scored from its own rows, so workers then hand those back.
        of_workers = Wants(wants.actions, every_row=wants.current)
        source = count_on_cluster(self.table, options, self.keywords.get("cluster"), of_workers) or self.table
        wants = replace(wants, refuses_models=self.may_be_known and probability is None)
        evidence = gather_evidence(source, options, wants, keeps_steps=keeps_steps)
        origin = Origin.of(self.table, options)  # the log's, even if a cluster counted it
        return replace(evidence, provenance=replace(evidence.provenance, origin=origin))

    def log(self, wants: Wants, job: str | None, *, in_memory: bool = False) -> Log:
        if self.keywords.get("covariate"):
            raise _takes_no_covariates(job)
        if job is not None:  # before the reading, which would first ask for a unit of time
            TimeSpec(
                measure=self.keywords.get("measure"), is_of_checkups=self.keywords.get("rows") == "checkups"
            ).check_steps_are_alike(job)
        return (read_log if in_memory else spool_log)(self.table, LogOptions.of(self.keywords), wants)

    def _known(self, *, needs_rewards: bool) -> Evidence:
        from statevalue.mdp.as_evidence import evidence_of
        from statevalue.mdp.known_model import ModelOptions
        from statevalue.mdp.solve import known_model

        reading = given(self.keywords, ModelKeywords)
        for name in given(self.keywords, LogKeywords).keys() - reading.keys():
            raise InputError(f"With `--probability` the table is a known model, which takes no `{option_of(name)}`.")
        options = ModelOptions(**reading)
        return evidence_of(known_model(self.table, None, options, needs_rewards=needs_rewards), options.measure)
