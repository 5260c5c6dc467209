"""The candidates of a search: which of them the emulator confirms, and the front of error against cost."""

import io
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from lmssn import plots
from lmssn.budget.clock import Clock
from lmssn.budget.journal import Journal
from lmssn.compiling import export
from lmssn.model import Model, load
from lmssn_codegen.arrays import Array
from lmssn_codegen.brief import Brief
from lmssn_codegen.errors import CheckError
from lmssn_codegen.export.options import Dtype
from lmssn_codegen.files import write_atomically
from lmssn_codegen.verification.verifier import Verification, verify_export
from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.writing import write_table
from lmssn_train.model.signals import standardised

log = logging.getLogger("lmssn")

Factors = Mapping[str, tuple[float, float]]  # measured over estimated instructions and flash, by format

_AS_GOOD = 1.005  # as the lowest error
_LAST_STEP = 5  # it takes about as long as so many measurements
_CALIBRATED = 3  # candidates that correct the estimates
_DOUBT = 1.3  # the factor by which an estimate may be too high
_DOUBT_ONCE_MEASURED = 1.08  # and once a like candidate has been measured
_MOST_MEASURED = 12  # after so many, estimates get no benefit of the doubt
_SAMPLES = 20_000  # of the validation data, on which an export's error is measured


@dataclass(frozen=True, repr=False)
class Candidate(Brief):
    model: str  # in words
    parameters: int
    dtype: Dtype
    error: float  # on the validation data, in standard deviations of the outputs
    instructions: int  # in the worst step; not cycles
    flash: int  # bytes
    measured: bool  # in the emulator; if not, both are estimates
    trial: str  # its model is a size of trials/TRIAL.model.json


class Candidates:
    def __init__(self, journal: Journal, factors: Factors) -> None:
        self.journal = journal
        self.options = journal.options
        tried = sorted(journal.results.items(), key=lambda each: (len(each[1].trial.label), each[0]), reverse=True)
        distinct = {
            size: Candidate(result.trial.label, **vars(size), measured=False, trial=key)
            for key, result in tried
            for size in result.corrected(factors).sizes
        }
        self.all = [*distinct.values()]

    def model(self, candidate: Candidate) -> Model:
        return load(self.journal.model_path(candidate.trial)).at_size(candidate.parameters)

    def winner(self, clock: Clock) -> Candidate | None:
        """Measure the most accurate candidates that may keep within the budget, until one does.

        Once the time is short, only those are tried that should keep within it by their estimate.
        """
        shortfalls: dict[tuple[str, str], list[float]] = {}  # measured over estimated load, by family and format
        for candidate in self._ranked():
            seen = shortfalls.setdefault((self.journal.results[candidate.trial].trial.family, candidate.dtype), [])
            doubt = _DOUBT_ONCE_MEASURED / np.median(seen) if seen else _DOUBT
            if len(seen) >= _MOST_MEASURED:
                doubt /= _DOUBT
            elif clock.left < clock.reserve / 2:
                doubt = min(doubt / _DOUBT_ONCE_MEASURED, 1)
            if self.options.load(candidate) > doubt:
                continue
            place = self.all.index(candidate)
            try:
                self._check_settling(candidate)
                self.all[place] = measured = self.measured(candidate)
            except CheckError as error:
                log.info("%s in %s is left out: %s", candidate.model, candidate.dtype, error)
                del self.all[place]
                continue
            if self.options.load(measured) <= 1:
                return measured
            seen.append(self.options.load(measured) / self.options.load(candidate))
        return None

    def _ranked(self) -> Iterator[Candidate]:
        """Of those that are as good as the best one left, the cheapest comes first."""
        left = sorted((each for each in self.all if self.options.load(each) <= _DOUBT), key=lambda each: each.error)
        while left:
            tied = [each for each in left if each.error <= _AS_GOOD * left[0].error]
            yield from sorted(tied, key=lambda each: each.instructions)
            left = left[len(tied) :]

    def _check_settling(self, candidate: Candidate) -> None:
        """Unless most trials found that no good model settles, as on a plant that oscillates or integrates."""
        model = self.model(candidate)
        results = self.journal.results.values()
        inputs = standardised(np.vstack(self._inputs(candidate)), model.inputs)
        if 2 * sum(result.sound for result in results) > len(results) and not is_sound(model.stage, inputs):
            raise CheckError("it does not settle")

    def measured(self, candidate: Candidate, steps: int | None = None) -> Candidate:
        with tempfile.TemporaryDirectory() as folder:
            cost = self.exported(candidate, Path(folder), steps=steps, onnx=False).cost
        assert cost is not None
        measured = replace(candidate, instructions=cost.worst_instructions, flash=cost.flash, measured=True)
        log.info("measured %(model)s in %(dtype)s: %(instructions)d instructions, %(flash)d bytes", vars(measured))
        return measured

    def exported(self, candidate: Candidate, folder: Path, **checks: Any) -> Verification:
        """Raises CheckError unless the export is accurate and verified."""
        options = self.options
        inputs = self._inputs(candidate)
        export(self.model(candidate), inputs, out=folder, dtype=candidate.dtype, name=options.name)
        records = [("validation data", each) for each in inputs]
        verification = verify_export(folder, records, target=options.target, cc=options.cc, **checks)
        for check in verification.checks:
            if check.outcome != "passed":
                raise CheckError(f"{check.name}: {check.detail}")
        return verification

    def _inputs(self, candidate: Candidate) -> list[Array]:
        records = self.journal.problem.without(self.journal.results[candidate.trial].trial.without).validation
        records = records[:: 1 + len(records) // 20]
        return [record.inputs[: _SAMPLES // len(records)] for record in records]

    def front(self, winner: Candidate | None) -> list[Candidate]:
        """The winner, and those that no other beats in error and in instructions, cheapest first."""
        front = []
        lowest = np.inf
        for candidate in sorted(self.all, key=lambda each: (each.instructions, each.error)):
            if candidate.error < lowest or candidate == winner:
                front.append(candidate)
            lowest = min(lowest, candidate.error)
        return front

    def write(self, front: Sequence[Candidate], winner: Candidate | None, folder: Path) -> None:
        columns = {field.name: np.array([getattr(each, field.name) for each in front]) for field in fields(Candidate)}
        write_table(folder / "front.csv", columns | {"winner": np.array([each == winner for each in front])})
        dearest_first = sorted(self.all, key=lambda each: -each.instructions)
        in_cheapest_format = {(each.trial, each.parameters): each for each in dearest_first}
        figure = plots.front([*in_cheapest_format.values()], front, winner, self.options)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130)
        write_atomically({folder / "front.png": image.getvalue()})


def calibration(candidates: Candidates, clock: Clock) -> Factors:
    """Measure a few of each format that has a chance. That also tells the clock how long the last step will take."""
    factors: dict[str, tuple[float, float]] = {}
    seconds: list[float] = []
    for dtype in candidates.options.dtypes:
        own = [each for each in candidates.all if each.dtype == dtype and candidates.options.load(each) < _DOUBT]
        ratios = []
        for each in sorted(own, key=lambda each: (each.error, each.trial))[:_CALIBRATED]:
            if seconds and (monotonic() > clock.deadline(0.35) or not candidates.options.load(each)):
                break
            began = monotonic()
            with suppress(CheckError):
                measured = candidates.measured(each, steps=50)
                ratios.append((measured.instructions / each.instructions, measured.flash / each.flash))
            seconds.append(monotonic() - began)
        if ratios:
            factors[dtype] = tuple(np.median(ratios, axis=0))
    clock.reserve = _LAST_STEP * float(np.median(seconds or [0]))
    return factors
