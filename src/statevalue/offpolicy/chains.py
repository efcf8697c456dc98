"""The `Chain` that a policy makes of a log's actions, with latent classes where the log shows them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.errors import InputError
from statevalue.inference.errors import ChainErrors
from statevalue.inference.perturbations import Backup
from statevalue.inference.reweighting import RowMix
from statevalue.inference.untried import Guesses
from statevalue.models.chain import Chain, Step
from statevalue.models.classes.choice import choice_among
from statevalue.models.classes.heterogeneity import Types, are_worth_fitting
from statevalue.models.classes.latent import LatentClasses
from statevalue.models.fit import Fit, can_judge_classes
from statevalue.models.tabular import TabularModel, backup_of, level_of_tails, replicates_to_solve
from statevalue.offpolicy.decisions import Decisions
from statevalue.offpolicy.induced import InducedChain, Task
from statevalue.offpolicy.support import where_it_starts
from statevalue.offpolicy.target import TargetPolicy


def chain_of(induced: InducedChain, starts: Floats | None, level: float | None, *, by_action: bool = False) -> Chain:
    """Return the policy's chain. Its errors come from resampling the pairs, and from what had to be imputed."""
    decisions, solved = induced.decisions, induced.solved
    if level is None:
        return Chain(
            solved, ChainErrors, starts, actions=Step(decisions.matrix, solved.discount) if by_action else None
        )
    pairs = decisions.pairs
    replicates = replicates_to_solve(solved, len(pairs) * by_action)
    rounding = float(np.max(solved.rounding))

    def errors() -> ChainErrors:
        resampling = decisions.resampling(replicates)
        share = induced.share * ~solved.matrix.is_exact[pairs.state]
        mix = RowMix(pairs.state, share, induced.target.follows_log)
        tails = level_of_tails(solved, level)
        found = resampling.errors(backup_of(solved), rounding=rounding, level=tails, mix=mix, guesses=_guesses(induced))
        are_of_episodes = decisions.part_of_log is None and where_it_starts(decisions)[1]
        found.start_draws = partial(resampling.start_draws, are_of_episodes=are_of_episodes)
        return found

    def errors_of_actions() -> ChainErrors:
        backup = Backup(decisions.matrix, solved.next_values, solved.discount)
        return decisions.resampling(replicates).errors(backup, rounding=rounding)

    return Chain(
        solved,
        errors,
        starts,
        actions=Step(decisions.matrix, solved.discount, errors_of_actions) if by_action else None,
    )


def _guesses(induced: InducedChain) -> Guesses | None:
    if not (induced.guessed.any() or induced.matrix.is_unknown.any()):
        return None
    advantage = induced.decisions.pairs.by_state(induced.own * induced.advantages)
    return Guesses(induced.untried, induced.prior_exit, advantage)


@dataclass(frozen=True)
class ActionClasses:
    """Latent classes that are fitted given the actions, so that an action's effect is not mistaken for a class."""

    classes: LatentClasses | None = None

    @classmethod
    def of(cls, decisions: Decisions, task: Task, types: Types) -> Self:
        """The same classes serve under every policy."""
        sample = decisions.evidence.sample
        by_pair = sample and replace(sample, steps=decisions.by_pair(sample.steps))
        if not are_worth_fitting(decisions.evidence, types, by_pair.steps.state if by_pair else None):
            return cls()
        evidence = decisions.timed.evidence
        try:
            logged = InducedChain(decisions, TargetPolicy.logged(decisions), task)
            as_logged = chain_of(logged, TabularModel(evidence, logged.matrix, decisions.discount).started, None)
        except InputError:  # the logged policy has no values
            return cls()
        if not can_judge_classes(as_logged, types):
            return cls()
        return cls(LatentClasses(evidence, decisions.matrix, types, by_pair, decisions.pairs.state))

    def fit(self, induced: InducedChain, starts: Floats | None, level: float | None, *, by_action: bool = False) -> Fit:
        plain = chain_of(induced, starts, level, by_action=by_action)
        if self.classes is None:
            return Fit(plain, level)
        return Fit(plain, level, choice_among(self.classes, plain, induced.mixed))
