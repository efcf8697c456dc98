"""Least-squares policy iteration (Lagoudakis and Parr)."""

from typing import Any, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Floats
from statevalue._support.labels import BLANK, Labels, sort_order, to_python
from statevalue.errors import InputError, check_choice, check_fraction, check_whole
from statevalue.learners.incremental import MR
from statevalue.learners.lstd import LSTD
from statevalue.learners.spaces import space_of
from statevalue.learners.walks import walks_from
from statevalue.logs.columns import find_named
from statevalue.logs.log import Log, open_log
from statevalue.logs.options import LogOptions
from statevalue.logs.steps import ENDED, WENT_ON
from statevalue.tables.batch import Batch

_SETTLED = 1e-3  # the share of next states whose action may still change


class LSPI:
    """Finds a good policy from one log with an `action` column, whatever policy made that log.

    Each action has its own copy of the state's features. Each round values the greedy policy with `evaluation`
    ("lstd" or "mr"), as if every step were followed by that policy's action, and then makes it greedy again.
    """

    def __init__(
        self, *, discount: float, features: Any = None, evaluation: str = "lstd", iterations: int = 20
    ) -> None:
        check_choice("evaluation", evaluation, ("lstd", "mr"))
        self.discount, self.iterations = check_fraction("discount", discount), check_whole("iterations", iterations)
        self.features, self.evaluation = features, evaluation
        self.actions: list[Any] = []
        self.weights: Floats = np.zeros((0, 0))  # one column for each action
        self.rounds, self.settled = 0, False

    def fit(self, log: Any, *, action: str = "action", **options: Any) -> Self:
        with open_log(log, LogOptions(**options)) as opened:
            walks, _ = walks_from(opened, follows_order=False).end_at_rowless_terminals(self.discount)
            actions, taken = _read_actions(opened, action)
        steps, used, self._space = walks.steps, walks.codes_in_use(), space_of(self.features)
        row = np.zeros(len(walks.labels), np.int64)
        row[used], phi = self._space.batch(walks.labels.gather(used))
        phi_of_state = self._space.matrix(phi)
        size, goes_on = phi_of_state.shape[0], steps.outcome >= 0
        pair = taken[steps.position] * size + row[steps.state]
        by_pair = sp.block_diag([phi_of_state] * len(actions), format="csr")
        self.actions, self.settled = actions, False
        self._seen = (np.bincount(pair, minlength=by_pair.shape[0]) @ abs(by_pair) > 0).reshape(len(actions), -1).T
        self.weights, following = np.zeros(self._seen.shape), row[steps.outcome[goes_on]]
        table = pl.DataFrame({"state": pair, "reward": steps.reward, "terminated": steps.outcome == ENDED})
        table = table.with_columns(truncated=pl.Series(steps.outcome == WENT_ON))
        table = table if steps.count is None else table.with_columns(count=steps.count)
        choice = self._worth(phi_of_state).argmax(axis=1)[following]
        for self.rounds in range(1, self.iterations + 1):  # noqa: B020
            next_pair = pl.Series(np.zeros(len(pair), np.int64)).scatter(
                np.flatnonzero(goes_on), choice * size + following
            )
            learner = (LSTD if self.evaluation == "lstd" else MR)(discount=self.discount, features=by_pair)
            learner.fit(table.with_columns(next_state=next_pair.set(pl.Series(~goes_on), None)), last_row="cut")
            self.weights = learner.weights.reshape(len(actions), -1).T
            before, choice = choice, self._worth(phi_of_state).argmax(axis=1)[following]
            if np.count_nonzero(before != choice) <= _SETTLED * len(choice):
                self.settled = True
                break
        return self

    def _worth(self, phi: Any) -> Floats:
        """An action that was never taken near a state is worth −∞ there, so that it is never chosen."""
        return np.where(abs(phi) @ self._seen > 0, phi @ self.weights, -np.inf)

    def action_values(self, states: Any) -> Floats:
        """Return a row for each state and a column for each of `actions`. NaN marks one that was never tried."""
        if not self.actions:
            raise InputError("Call `fit` first.")
        indptr, indices, data = self._space.features(states)
        known = len(self.weights)
        phi = sp.csr_array((data * (indices < known), np.minimum(indices, known - 1), indptr), (len(states), known))
        return np.nan_to_num(self._worth(phi), neginf=np.nan)

    def predict(self, states: Any) -> Floats:
        """Return each state's value under the greedy policy."""
        return np.asarray(np.fmax.reduce(self.action_values(states), axis=1))

    def act(self, state: Any) -> Any:
        """Return the greedy action. This is a policy that `record` takes."""
        return self.actions[int(np.nan_to_num(self.action_values([state])[0], nan=-np.inf).argmax())]


def _read_actions(log: Log, name: str) -> tuple[list[Any], np.ndarray]:
    """Return the actions in order, and each row's place among them."""
    labels, codes = Labels(), []
    for table in log.tables:
        column = find_named(table, "action", name)
        whole = Batch.join(list(table.batches([column], log.options.batch_size)))
        codes.append(labels.encode(whole.frame[column], strip=table.is_text))
        whole.refuse(codes[-1] == BLANK, lambda _: "the action is blank. Fill it in, or remove the row.")
    order = sort_order(labels.series)
    return to_python(labels.series.gather(order)), np.argsort(order)[np.concatenate(codes)]
