"""Links rows into steps: pairs them, decides their outcomes, adds history, and holds back the last period."""

from collections.abc import Iterator

from statevalue._support.arrays import Floats
from statevalue.errors import InputError
from statevalue.logs.history import History
from statevalue.logs.inputs import Inputs
from statevalue.logs.last_period import LastPeriod
from statevalue.logs.open_ends import Resumed
from statevalue.logs.outcomes import Outcomes
from statevalue.logs.pairing import Pairing, Pairs
from statevalue.logs.rows import Rows, grouped_by_episode
from statevalue.logs.states import StateCoder
from statevalue.logs.steps import Steps


class OutOfOrder(Exception):
    """The rows of some episode are not in order of time, so they have to be sorted first."""


class Linker:
    """Takes rows in batches and yields steps. It keeps only each episode's last row and the log's last period."""

    def __init__(self, inputs: Inputs, row_states: StateCoder, resumed: Resumed) -> None:
        options = inputs.options
        self.pairing = Pairing()
        self.outcomes = Outcomes(options, row_states)
        self.last_period = LastPeriod(options, inputs.roles)
        self.states = row_states  # those of the steps
        self._inputs = inputs
        self._row_states = row_states
        self._resumed = resumed
        self._history: History | None = None
        if options.history > 1:
            self.states = StateCoder(options.goals, options.terminals)
            self._history = History(options.history, self.states)

    def feed(self, rows: Rows) -> Iterator[Steps]:
        self.last_period.note(rows)
        if not self._inputs.needs_order:
            return self._release([self.outcomes.decide(rows, None)])
        rows = grouped_by_episode(rows)
        paired, first_rows = self.pairing.add(rows)
        self.outcomes.note_first_rewards(rows.reward[first_rows])
        for pairs in paired:
            self._check_order(pairs, rows)
        return self._release([self.outcomes.decide(*pairs) for pairs in paired])

    def finish(self) -> Iterator[Steps]:
        """Yield the steps of the episodes' last rows. Those of the last period are still held."""
        for rows in self.pairing.all_last_rows():
            yield from self._release([self.outcomes.decide(rows, None)])

    def _release(self, pieces: list[Steps]) -> Iterator[Steps]:
        if self._history is not None:
            pieces = [self._history.relabel(steps, self._row_states.states()) for steps in pieces]
        return self.last_period.pass_on(pieces)

    def _check_order(self, pairs: Pairs, batch: Rows) -> None:
        earlier, later = pairs
        if earlier.time is None or later.time is None:
            return
        goes_back = later.time < earlier.time
        if goes_back.any():
            if self._clock_restarts(earlier.take(goes_back), later.time[goes_back], batch):
                raise InputError(
                    "The time starts again after each row flagged as an end, so sorting by it would mix separate "
                    "walks. Name the column that tells them apart with `--episode COLUMN`, or keep file order with "
                    "`--time ''`."
                )
            raise OutOfOrder
        self._resumed.check_unbroken(earlier, later)

    def _clock_restarts(self, earlier: Rows, later_time: Floats, batch: Rows) -> bool:
        """Tell whether the log opens with one "episode" whose time goes back to its first after each flag."""
        assert batch.time is not None
        if self._inputs.resumes or self._inputs.options.terminated_means == "episode":
            return False
        opens_one_episode = batch.position[0] == 0 and not batch.episode.any()
        after_flags = (earlier.is_terminated() | earlier.is_truncated()).all()
        return bool(opens_one_episode and after_flags and (later_time == batch.time[0]).all())
