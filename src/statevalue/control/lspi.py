"""Least-squares policy iteration (Lagoudakis and Parr)."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal, Self, Unpack

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Array, Flags, Floats, Ints
from statevalue._support.graphs import Sparse
from statevalue._support.keywords import public
from statevalue._support.labels import Label, sort_order, to_python
from statevalue.errors import InputError, check_choice, check_fraction, check_whole, plural
from statevalue.learners.features import Features, State
from statevalue.learners.methods import Method
from statevalue.learners.spaces import space_of
from statevalue.logs.absorbing import Absorbing
from statevalue.logs.inputs import Wants
from statevalue.logs.keywords import LogKeywords
from statevalue.logs.log import read_log
from statevalue.logs.options import LogOptions
from statevalue.logs.states import States
from statevalue.logs.steps import Steps, recoded
from statevalue.logs.walks import Walks
from statevalue.tables.kinds import TableSource

_SETTLED = 1e-3  # the share of next states whose action may still change


class LSPI:
    """Finds a good policy from one log with an `action` column, whatever policy made that log.

    Each action has its own copy of the state's features. Each round values the greedy policy with `evaluation`
    ("lstd" or "mr"), as if every step were followed by that policy's action, and then makes it greedy again.
    """

    @public
    def __init__(
        self,
        *,
        discount: float,
        features: Features | None = None,
        evaluation: Literal["lstd", "mr"] = "lstd",
        iterations: int = 20,
    ) -> None:
        check_choice("evaluation", evaluation, ("lstd", "mr"))
        self.discount = check_fraction("discount", discount)
        self.features = features
        self.evaluation = evaluation
        self.iterations = check_whole("iterations", iterations)
        self.actions: list[Label] = []
        self.weights: Floats = np.zeros((0, 0))  # one column for each action
        self.rounds = 0
        self.settled = False

    def __repr__(self) -> str:
        settings = f"LSPI(discount={self.discount}, evaluation={self.evaluation!r})"
        if not self.actions:
            return f"<{settings}, not fitted>"
        outcome = "stopped"
        if self.settled:
            outcome = "settled"
        actions = plural(len(self.actions), "action")
        return f"<{settings} over {actions}, {outcome} after {plural(self.rounds, 'round')}>"

    @public
    def fit(self, log: TableSource, *, action: str = "action", **options: Unpack[LogKeywords]) -> Self:
        """Learn a policy from a log. `action` names the column of actions."""
        read = read_log(log, LogOptions.of(options), Wants(action=action, has_features=self.features is not None))
        walks, _ = read.walks(follows_order=False).absorbed(self.discount)
        assert read.actions is not None
        assert walks.steps.action is not None
        space = space_of(self.features)
        used = walks.codes_in_use()
        row = np.zeros(len(walks.states), np.int32)
        row[used], phi = space.batch(walks.labels.gather(used))
        order = sort_order(read.actions)
        steps = replace(
            walks.steps,
            state=row[walks.steps.state],
            outcome=recoded(walks.steps.outcome, row),
            action=np.argsort(order)[walks.steps.action],
        )
        self._space = space
        self.actions = to_python(read.actions.gather(order))
        self._iterate(steps, space.matrix(phi))
        return self

    def action_values(self, states: Collection[State] | pl.Series) -> Floats:
        """Return a row for each state and a column for each of `actions`. NaN marks one that was never tried."""
        if not self.actions:
            raise InputError("Call `fit` first.")
        if not isinstance(states, pl.Series | np.ndarray):
            states = list(states)
        indptr, indices, data = self._space.features_of(states)
        known = len(self.weights)
        phi = sp.csr_array((data * (indices < known), np.minimum(indices, known - 1), indptr), (len(states), known))
        return np.nan_to_num(self._worth(phi), neginf=np.nan)

    def predict(self, states: Collection[State] | pl.Series) -> Floats:
        """Return each state's value under the greedy policy."""
        return np.asarray(np.fmax.reduce(self.action_values(states), axis=1))

    def act(self, state: State) -> Label:
        """Return the greedy action. This is a policy that `record` takes."""
        return self.actions[int(np.nan_to_num(self.action_values([state])[0], nan=-np.inf).argmax())]

    def _iterate(self, steps: Steps, phi: Sparse) -> None:
        """The steps' states are rows of `phi`. Action a in row s is the pair a × rows + s."""
        assert steps.action is not None
        rows = phi.shape[0]
        by_pair = sp.block_diag([phi] * len(self.actions), format="csr")
        pairs = by_pair.shape[0]
        pair = steps.action * rows + steps.state
        self._seen: Flags = self._by_action(np.bincount(pair, minlength=pairs) @ abs(by_pair) > 0)
        self.weights = np.zeros(self._seen.shape)
        none_ends = np.zeros(pairs, bool)
        pair_states = States(pl.int_range(pairs, eager=True), Absorbing(none_ends, none_ends))
        learner = Method(self.evaluation, {"features": by_pair}).learner(self.discount)

        next_rows = steps.outcome[steps.outcome >= 0]
        policy = self._greedy(phi)
        self.rounds = 0
        self.settled = False
        while not self.settled and self.rounds < self.iterations:
            next_pair = recoded(steps.outcome, policy * rows + np.arange(rows))
            learner.fit_walks(Walks.of(pair_states, replace(steps, state=pair, outcome=next_pair)))
            self.weights = self._by_action(learner.weights)
            improved = self._greedy(phi)
            changes = np.count_nonzero((improved != policy)[next_rows])
            policy = improved
            self.rounds += 1
            self.settled = bool(changes <= _SETTLED * len(next_rows))

    def _by_action(self, by_pair: Array) -> Array:
        return by_pair.reshape(len(self.actions), -1).T

    def _greedy(self, phi: Sparse) -> Ints:
        return np.asarray(self._worth(phi).argmax(axis=1))

    def _worth(self, phi: Sparse) -> Floats:
        """An action that was never taken near a state is worth −∞ there, so that it is never chosen."""
        return np.where(abs(phi) @ self._seen > 0, phi @ self.weights, -np.inf)
