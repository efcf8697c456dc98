"""`report`: everything about one log, on one page that works offline."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from statevalue._support.atomic import check_destination, replacing
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, option_of, plural
from statevalue.logs.origin import Origin
from statevalue.model.solved import SolverOptions
from statevalue.model.terms import Terms
from statevalue.model.types.choosing import Types
from statevalue.model.uncertainty import LEVEL
from statevalue.output.estimate import Estimate
from statevalue.questions.check.verdicts import checks_on
from statevalue.questions.values import fit_evidence, likeliest_values
from statevalue.tables.kinds import FilePath


@dataclass(frozen=True)
class Report:
    html: str
    estimate: Estimate

    @property
    def summary(self) -> Summary:
        return self.estimate.summary

    def __repr__(self) -> str:
        return f"<Report of {plural(len(self.estimate), 'state')}>"


def check_page_destination(output: FilePath | None, inputs: object) -> None:
    if output is None:
        return
    check_destination(Path(output), inputs)
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, so end the name of {output} in .html.")


def report_of(evidence: Evidence, terms: Terms, level: float, types: Types, output: FilePath | None) -> Report:
    from statevalue.output.page import render  # Matplotlib is slow to load

    log = evidence.whole_log()
    fitted = fit_evidence(evidence, terms.single("report"), SolverOptions())
    estimate = likeliest_values(fitted, level, types)
    checks = checks_on(fitted.timed, estimate, types)

    # The page is meant to be passed on, so what was read is told again without paths.
    reading = log.overview.summary(len(estimate), with_paths=False)
    later_notes = estimate.summary.notes[len(evidence.summary.notes) :]
    summary = Summary(estimate.summary.facts | reading.facts, reading.notes + later_notes)
    summary.facts |= {name: fact for name, fact in checks.summary.facts.items() if name not in summary.facts}
    command = _command(log.origin, terms, level, types, output)
    page = render(estimate, fitted.solved.chain.undiscounted(), checks.to_polars(), summary, command)
    if output is not None:
        with replacing(Path(output)) as file:
            file.write(page.encode())
    return Report(page, estimate)


def _command(origin: Origin, terms: Terms, level: float, types: Types, output: FilePath | None) -> str:
    options: dict[str, object] = {"discount": terms.rate or terms.discount, "horizon": terms.horizons}
    options |= origin.options.as_keywords()
    if level != LEVEL:
        options["level"] = level
    if types != "auto":
        options["types"] = types
    if output is not None:
        options["output"] = Path(output).name

    words = ["statevalue", "report", *([path.resolve().name for path in origin.paths] or ["LOG"])]
    for name, setting in options.items():
        for each in _as_texts(setting):
            words += [option_of(name), each]
    return shlex.join(words)


def _as_texts(setting: object) -> list[str]:
    if isinstance(setting, list | tuple):
        return list(map(str, setting))
    if isinstance(setting, float):
        return [f"{setting:.15g}"]
    return [str(setting)]
