"""Every diagnostic, in the order in which they are asked. To add one, write a `Diagnostic` and name it here."""

from statevalue.logs.diagnostics.billing import GapOnInvoices, LapsedInPeriods
from statevalue.logs.diagnostics.diagnostic import Diagnostic
from statevalue.logs.diagnostics.endings import (
    FlagOfTheEpisode,
    LastRows,
    NeverLeft,
    OneRowEach,
    ReturnsAfterSilence,
    RowsAfterTheEnd,
)
from statevalue.logs.diagnostics.extra_rows import RepeatedRows, ResetRows, TotalsRow
from statevalue.logs.diagnostics.silent import ExportStopsEarly, LongSilent, StrayLateRows
from statevalue.logs.diagnostics.unused_columns import (
    ClockWithoutDate,
    EpisodesOfEachPerson,
    UnusedFlag,
    UnusedId,
    UnusedTime,
)
from statevalue.logs.inputs import Inputs
from statevalue.logs.states import StateCoder

DIAGNOSTICS: list[type[Diagnostic]] = [
    UnusedId,
    EpisodesOfEachPerson,
    UnusedTime,
    ClockWithoutDate,
    UnusedFlag,
    TotalsRow,
    RepeatedRows,
    ResetRows,
    FlagOfTheEpisode,
    OneRowEach,
    LastRows,
    ExportStopsEarly,
    RowsAfterTheEnd,
    GapOnInvoices,
    ReturnsAfterSilence,
    LapsedInPeriods,
    StrayLateRows,
    NeverLeft,
    LongSilent,
]


def diagnostics_for(inputs: Inputs, states: StateCoder) -> list[Diagnostic]:
    diagnostics = [kind(inputs, states) for kind in DIAGNOSTICS]
    return [diagnostic for diagnostic in diagnostics if diagnostic.applies()]
