"""What the questions about check-ups share: the fit, whom it is averaged over, and the words for it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from statevalue._support.arrays import Flags, Floats, first_of_runs, sum_by
from statevalue._support.labels import as_text
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import CHANCE, NOT_NEGATIVE, UNBOUNDED, Figures, Limits
from statevalue.markov.criterion import Criterion
from statevalue.models.checkups.chain import ContinuousChains
from statevalue.models.checkups.drift import rates_drift
from statevalue.models.checkups.model import Audience, CheckupModel, Question
from statevalue.models.checkups.moves import Moves
from statevalue.models.checkups.panel import Panel, check_states_are_few
from statevalue.models.classes.heterogeneity import Types
from statevalue.models.durations.chain import Terms
from statevalue.models.regression.design import Design, Setting
from statevalue.models.regression.profiles import Population
from statevalue.models.regression.ratios import Ratios, describe_covariates
from statevalue.models.timing import rate_of
from statevalue.output.titles import title_for
from statevalue.questions.naming import Names, Start

# For speed. There are as many profiles as make so much work, within these limits.
_WORK, _PROFILES = 2_000_000, (8, 64)
_NAMED = 4


class CheckupInquiry:
    def __init__(self, evidence: Evidence, level: float | None, start: Start = None, types: Types = "auto") -> None:
        self.time_spec, self.level = evidence.time_spec, level
        if types not in (1, "auto"):
            raise InputError("Check-ups have no hidden `--types`. To tell episodes apart, use `--covariate` or `--by`.")
        if self.time_spec.measure == "steps":
            raise InputError("The visits are no steps of the process, so use `--measure time` with check-ups.")
        check_states_are_few(int(evidence.listed.sum()))
        logged = _codes_of_names(evidence)
        # A segment may lack some of the states that were named, and still pass through them unseen.
        is_named = np.isin(np.arange(len(evidence.states)), list(logged.values()))
        self.evidence = evidence = evidence.without_context().in_label_order(is_named)
        self.names, self.absorbing, self.size = Names(evidence), evidence.states.absorbing, len(evidence.states)
        assert evidence.code_of_logged is not None
        self._code_of = {name: evidence.code_of_logged[code] for name, code in logged.items()}
        self.is_exact = np.isin(np.arange(self.size), [self._code_of[name] for name in self.time_spec.exact or ()])
        self._given_starts = None if start is None else self.names.numbers(start, "start")
        self.model = CheckupModel(evidence, Panel.of(evidence, self._allowed_moves(), self.is_exact))
        self._steps = self.model.panel.sample.steps

    def _allowed_moves(self) -> Moves | None:
        if not self.time_spec.moves:
            return None
        source, target = np.array([[self._code_of[name] for name in move] for move in self.time_spec.moves]).T
        if (source == target).any():
            state = source[(source == target).argmax()]
            raise InputError(
                f"A `--move` leads from one state to another, and not from {self.names.quoted(state)} to itself."
            )
        if self.absorbing.is_terminal[source].any():
            state = source[self.absorbing.is_terminal[source].argmax()]
            raise InputError(
                f"{self.names.quoted(state)} ends an episode, so no `--move` can leave it. If it can be left, do not "
                "make it terminal or a goal, and ask `transitions` with a `--horizon` for the chance of being there."
            )
        return Moves.among(source, target, self.size)

    @property
    def design(self) -> Design | None:
        return self.model.design

    def terms(self, criterion: Criterion) -> Terms:
        criterion, time_spec = criterion.under(self.time_spec), self.time_spec
        if time_spec.per is None and criterion.discount < 1:
            raise InputError("Say what span of time the `--discount` is for, as in `--per year`.")
        time = time_spec.length_of(criterion.spans[-1]) if criterion.spans else None
        return Terms(rate=rate_of(criterion.discount) + 0.0, time=time)

    def limits(self, terms: Terms) -> Limits:
        """Those of a value."""
        rewards = self.model.rewards
        if self.absorbing.has_goal:
            return CHANCE
        if self.time_spec.measure:
            return 0.0, terms.time or np.inf
        self.check_rewards_have_a_unit()
        if rewards.least >= 0:
            return NOT_NEGATIVE
        return (-np.inf, 0.0) if rewards.most <= 0 else UNBOUNDED

    def check_rewards_have_a_unit(self) -> None:
        if self.time_spec.per is None and self.time_spec.reward_per is None:
            raise InputError(
                "With check-ups a reward is earned for as long as its state lasts. Say what span of time it is for, as "
                "in `--reward-per year`."
            )

    def population_of(self, matrix: Floats, settings: Sequence[Setting] = ({},)) -> Population | None:
        """Profiles for some rows of the design matrix. With no covariates there is just one."""
        if self.design is None:
            return None
        most = int(np.clip(_WORK / (self.size**3 * len(self.model.allowed)), *_PROFILES))
        return Population(self.design, matrix, self.model.slopes, most, settings)

    @cached_property
    def _population(self) -> Population | None:
        return self.population_of(self.model.matrix)

    def _shares(self, population: Population | None, rows: Flags) -> Floats:
        if population is None:
            return np.ones((1, self.size))
        return population.shares(self._steps.state, rows, self.size)

    @cached_property
    def _is_entry(self) -> Flags:
        return first_of_runs(self._steps.episode) | first_of_runs(self._steps.state)

    @cached_property
    def entering(self) -> Floats:
        """By profile and state, the share of those who are first seen in that state."""
        return self._shares(self._population, self._is_entry)

    @cached_property
    def audience(self) -> Audience:
        """The log's episodes, at `--at`."""
        return self._audience_of(self._population)

    def _audience_of(self, population: Population | None) -> Audience:
        points, part = np.zeros((1, 0)), np.zeros(1, np.int64)
        if population is not None:
            points, part = population.points, population.setting
        if self._given_starts is not None:
            shares = self._given_starts / self._given_starts.sum()
            return Audience(points, part, self._shares(population, self._is_entry) * shares)
        is_new = first_of_runs(self._steps.episode) & (self.model.panel.sample.first_states >= 0)[self._steps.episode]
        episodes = max(self.started.sum(), 1.0)
        return Audience(points, part, self._shares(population, is_new) * self.started / episodes, episodes)

    @cached_property
    def started(self) -> Floats:
        """How many new episodes did, in each state."""
        starts = self.evidence.starts()
        return np.zeros(self.size) if starts is None else starts.count

    @cached_property
    def visits(self) -> Floats:
        return sum_by(self.evidence.transitions.state, self.evidence.transitions.count, self.size)

    def check_has_starts(self) -> None:
        if not self.audience.starts.any():
            raise InputError("The log does not show where a new episode starts. Say so with `--start STATE`.")

    def ask(self, question: Question, limits: Limits, audience: Audience | None = None) -> Figures:
        figures = Figures(self.model.ask(question, audience or self.audience, self.level), limits)
        return figures.with_values(np.clip(figures.values, *limits) + 0.0)

    def new_episodes(self, criterion: Criterion, settings: Sequence[Setting]) -> Figures:
        """A new episode's value under each setting, with the other covariates averaged over."""
        self.check_has_starts()
        terms = self.terms(criterion)

        def of_new(chains: ContinuousChains) -> Floats:
            return mixed(chains.starts, chains.values(terms)[..., None])

        return self.ask(of_new, self.limits(terms), self._audience_of(self.population_of(self.model.matrix, settings)))

    def ratios(self) -> list[Ratios]:
        model, labels = self.model, as_text(self.names.labels)
        sources, targets = (labels.gather(states).to_list() for states in (model.moves.source, model.moves.target))
        stderr = np.linalg.norm(model.directions, axis=2)
        return [Ratios("hazard ratio", sources, targets, model.fit.coefficients[:, 1:], stderr[:, 1:])]

    def title(self, criterion: Criterion) -> str:
        return title_for(criterion.under(self.time_spec), self.time_spec, has_goal=self.absorbing.has_goal)

    def summary(self, facts: dict[str, str], intervals: str = "") -> Summary:
        summary, model = self.evidence.summary.copy(), self.model
        sample, fitted_to = model.panel.sample, f"{plural(model.panel.pairs.is_seen.sum(), 'pair')} of visits"
        if not sample.is_whole:
            fitted_to += f" from a sample of {plural(sample.episodes, 'episode')}"
        moves = plural(len(model.allowed), "move")
        described = {
            "Model": f"a Markov chain in continuous time with {moves}, fitted to {fitted_to}",
            "−2 log likelihood": f"{-2 * model.fit.log_likelihood + 0.0:,.3f}",
        }
        summary.facts = facts | described | summary.facts
        if self.level is not None and intervals:
            summary.facts["Intervals"] = f"{self.level * 100:g}%, {intervals}"
        if self.design is not None:
            describe_covariates(summary, self.design, model.held_out_gain, None)
        summary.notes += self._notes()
        return summary

    @property
    def is_never_left(self) -> Flags:
        return np.asarray(~self.model.moves.leaves.any(axis=1) & ~self.absorbing.is_terminal)

    @property
    def is_unknown(self) -> Flags:
        """Marks the states that were never left, and from which no pair of visits starts."""
        pairs = self.model.panel.pairs
        return np.asarray(self.is_never_left & (sum_by(pairs.first, None, self.size) == 0))

    def _notes(self) -> list[str]:
        model, notes = self.model, []
        if not model.fit.has_converged:
            notes.append("The fit did not settle, so its figures are rough. Allow fewer moves, or fewer covariates.")
        if len(model.moves) < len(model.allowed):
            note = f"The likeliest rate is 0 for {self._listed_moves(model.allowed.take(~model.fit.is_positive))}."
            notes.append(f"{note} Intervals allow for the most that the log leaves room for." if self.level else note)
        if rates_drift(model.panel, model.fit):
            notes.append(
                "The rates clearly change with the time since an episode's first visit, and the model takes them as "
                "constant. Figures for a short or a long horizon can be far off, by more than their intervals. To "
                "see where, compare fits to earlier and later visits."
            )
        if model.is_too_fast.any():
            moves = self._listed_moves(model.allowed.take(model.is_too_fast))
            notes.append(
                f"The visits are too far apart to show the rate of {moves}, which could be much higher. Merge the "
                "states, or allow other moves."
            )
        if self.is_never_left.any():
            states = self._listed_states(self.is_never_left)
            notes.append(f"Nothing was seen to leave {states}. If a state is an ending, name it with `--terminal`.")
        if model.rewards.is_unknown.any() and not self.time_spec.lacks_rewards:
            states = self._listed_states(model.rewards.is_unknown)
            notes.append(f"No visit shows the reward of {states}, so it is taken to be 0.")
        if model.panel.simultaneous:
            notes.append(
                f"{plural(model.panel.simultaneous, 'change')} had both visits at the same time. Each was taken to "
                "happen at that time, in the order of the rows."
            )
        return notes

    def _listed_states(self, states: Flags) -> str:
        return _listed(list(map(self.names.quoted, np.flatnonzero(states))))

    def _listed_moves(self, moves: Moves) -> str:
        ends = zip(moves.source, moves.target, strict=True)
        return _listed([f"{self.names.quoted(source)} to {self.names.quoted(target)}" for source, target in ends])


def mixed(shares: Floats, figures: Floats) -> Floats:
    """Add up figures by profile, state and anything else, over the states. One with no share may be NaN."""
    return np.asarray((shares[..., None] * np.where(shares[..., None] == 0, 0.0, figures)).sum(axis=1))


def _codes_of_names(evidence: Evidence) -> dict[str, int]:
    """Find the states that `--move` and `--exact` name."""
    time_spec, names = evidence.time_spec, Names(evidence)
    options = {name: "move" for move in time_spec.moves for name in move} | dict.fromkeys(
        time_spec.exact or (), "exact"
    )
    return {name: names.one(name, option) for name, option in options.items()}


def _listed(names: list[str]) -> str:
    listed = ", ".join(names[:_NAMED])
    return f"{listed} and {len(names) - _NAMED} more" if len(names) > _NAMED else listed
