"""What the regressions for steps and for durations share: the sample's rows as a design matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Floats, first_of_runs
from statevalue._support.labels import as_text
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.logs.episodes.sample import MOST_ROWS
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import CENSORED, ENDED, Steps, ends_or_enters, rewarded
from statevalue.models.regression.blocks import Regression
from statevalue.models.regression.cells import Cells
from statevalue.models.regression.design import Design, Setting
from statevalue.models.regression.fitting import Coefficients, groups_of
from statevalue.models.regression.profiles import Population
from statevalue.models.regression.ratios import Ratios, describe_covariates
from statevalue.models.regression.rewards import RewardRegression
from statevalue.models.regression.scales import Response

OTHER_STATES = "(other states)"


class Moves(NamedTuple):
    """A regression for the ways to leave states."""

    regression: Regression
    cells: Cells


def design_of(evidence: Evidence) -> Design:
    assert evidence.covariates is not None
    if evidence.sample is None:
        raise InputError(
            f"`--covariate` needs whole episodes of up to {MOST_ROWS:,} rows, or the first rows of one long walk in "
            "order. Name the column that tells episodes apart with `--episode`."
        )
    steps = evidence.sample.steps
    assert steps.covariates is not None
    return Design.of(
        evidence.covariates,
        steps.covariates,
        first_of_runs(steps.episode),
        _responses(steps, evidence.states.absorbing),
    )


def _responses(steps: Steps, absorbing: Absorbing) -> list[Response]:
    """The reward, and the odds or hazard of each way to end."""
    is_known = (steps.outcome != CENSORED) & ~absorbing.is_terminal[steps.state]
    ends = ends_or_enters(steps.outcome, absorbing.is_terminal) & is_known
    exposure = 1.0 * (is_known & ~ends) if steps.elapsed is None else np.nan_to_num(steps.elapsed)
    wins = ends & ends_or_enters(steps.outcome, absorbing.is_goal) & (steps.outcome != ENDED)
    paid = rewarded(steps.has_reward, len(steps)).astype(np.float64)
    return [
        Response(steps.episode, steps.reward * paid, paid, may_add=True),
        *(Response(steps.episode, 1.0 * which, exposure) for which in (wins, ends & ~wins)),
    ]


class SampledRows:
    def __init__(self, evidence: Evidence) -> None:
        self.design = design_of(evidence)
        assert evidence.sample is not None
        self.evidence, self.sample, self.steps = evidence, evidence.sample, evidence.sample.steps
        assert self.steps.covariates is not None
        self.is_first = first_of_runs(self.steps.episode)
        self.matrix = self.design.matrix(self.steps.covariates)
        self.group = groups_of(self.steps, self.matrix)

    def rewards(self, weight: Floats) -> RewardRegression | None:
        size = len(self.evidence.states)
        return RewardRegression.of(
            self.design, self.matrix, self.group, self.steps.state, self.steps.reward, weight, size
        )

    def matrix_of(self, steps: Steps) -> Floats:
        """The rows of some other steps, under `--at`."""
        assert steps.covariates is not None
        return self.design.matrix(steps.covariates, self.design.at)

    def population(
        self,
        moves: Moves | None,
        parameters: Floats,
        rewards: RewardRegression | None,
        most: int,
        settings: Sequence[Setting],
    ) -> Population:
        """The ways to end matter as much as all other moves, and each by how common it is."""
        slopes = [np.zeros((0, len(self.design.terms)))]
        if moves is not None:
            events, ends = moves.cells.events, moves.cells.ends
            weight = np.sqrt(events / np.where(ends, events @ ends, events @ ~ends))
            slopes.append(moves.regression.by_cell(parameters)[:, : len(self.design.terms)] * weight[:, None])
        if rewards is not None:
            slopes.append(rewards.slopes)
        return Population(self.design, self.matrix, np.concatenate(slopes), most, settings)

    def ratios(self, kind: str, moves: Moves, coefficients: Coefficients) -> Ratios:
        labels = as_text(self.evidence.states.labels).to_list()
        state = [[*labels, OTHER_STATES][code] for code in moves.cells.state]
        next_state = [labels[code] if code >= 0 else None for code in moves.cells.outcome]
        return Ratios(kind, state, next_state, *moves.regression.slopes_and_stderr(coefficients))

    def describe(self, summary: Summary, moves: Moves | None, rewards: RewardRegression | None) -> None:
        if self.evidence.is_of_the_past:
            return
        gain = sum(each.regression.held_out_gain for each in (moves, rewards) if each is not None)
        describe_covariates(summary, self.design, gain, None if self.sample.is_whole else self.sample.episodes)
