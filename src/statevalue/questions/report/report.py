"""Gathers what a page shows, and writes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from statevalue._support.atomic import PAGE_SUFFIXES, check_destination, replacing
from statevalue._support.labels import as_text
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.steps import ENDED
from statevalue.markov.criterion import Criterion
from statevalue.output.estimate import Estimate
from statevalue.output.page.findings import LogDescription, PageContent
from statevalue.output.segments import Segments
from statevalue.questions.report.command import command_of
from statevalue.tables.kinds import FilePath

_LONGEST_UNIT = 30


@dataclass(frozen=True)
class Report:
    html: str
    estimate: Estimate

    @property
    def summary(self) -> Summary:
        return self.estimate.summary

    def __repr__(self) -> str:
        return f"<Report of {plural(len(self.estimate), 'state')}>"


@dataclass(frozen=True)
class Page:
    output: FilePath | None
    title: str | None
    unit: str | None

    def check(self, inputs: object) -> None:
        for name, text in (("title", self.title), ("unit", self.unit)):
            if not isinstance(text, str | None):
                raise InputError(f"`--{name}` takes text, not {quoted(text)}.")
        if len(self.unit or "") > _LONGEST_UNIT:
            raise InputError(f"`--unit` goes beside every figure, so keep it to {_LONGEST_UNIT} characters.")
        if self.output is None:
            return
        check_destination(Path(self.output), inputs)
        if Path(self.output).suffix.lower() not in PAGE_SUFFIXES:
            raise InputError(f"A report is a web page, so end the name of {self.output} in .html.")

    def of(self, findings: PageContent, estimate: Estimate) -> Report:
        from statevalue.output.page.render import render  # only this job needs Jinja

        html = render(findings, self.title, self.unit)
        if self.output is not None:
            with replacing(Path(self.output)) as file:
                file.write(html.encode())
        return Report(html, estimate)


def findings_of(
    evidence: Evidence, criterion: Criterion, estimate: Estimate, keywords: Mapping[str, Any]
) -> PageContent:
    assert evidence.provenance.overview is not None
    assert evidence.provenance.origin is not None
    states = evidence.states
    goals, terminals = (
        sorted(as_text(states.labels.filter(marked & evidence.listed)))
        for marked in (states.absorbing.is_goal, states.absorbing.is_terminal)
    )
    episode_columns = evidence.provenance.overview.columns_used.get("episode", [])
    counted = evidence.transitions
    ends_only_there = bool(terminals) and bool(
        states.absorbing.is_terminal[counted.state[counted.outcome == ENDED]].all()
    )
    is_of_paths = "path" in evidence.provenance.overview.columns_used
    setting = LogDescription(
        criterion, evidence.time_spec, goals, terminals, ends_only_there, episode_columns, is_of_paths
    )
    longest = estimate.at(estimate.horizons[-1]) if estimate.horizons else estimate

    # The page is meant to be passed on, so what was read is told again without paths.
    reading = evidence.provenance.overview.summary(len(longest), with_paths=False)
    later_notes = [note for note in estimate.summary.notes if note not in evidence.summary.notes]
    summary = Summary(estimate.summary.facts | {"Read": reading.facts["Read"]}, reading.notes + later_notes)
    return PageContent(setting, longest, summary, command_of(evidence.provenance.origin, keywords))


def add_segments(findings: PageContent, segments: Segments, evidence: Evidence) -> None:
    findings.segments = segments
    summary = findings.summary
    if "Difference" in segments.summary.facts:
        summary.lead_with("Difference", segments.summary.facts["Difference"])
    told = [*evidence.summary.notes, *summary.notes, *(f"In some segment: {note}" for note in summary.notes)]
    summary.notes += [note for note in segments.summary.notes if note not in told]
    lacking = sum(not segments[label].episodes for label in segments)
    if lacking:
        summary.notes.append(f"Not shown: {plural(lacking, 'segment')} in which a new episode has no value.")
