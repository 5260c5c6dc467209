"""The candidates of a search: which of them the emulator confirms, and the front of error against cost."""

import io
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmssn import plots
from lmssn.budget.journal import Journal
from lmssn.compiling import export
from lmssn.model import Model, load
from lmssn.results import write_csv
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import CheckError
from lmssn_codegen.files import write_atomically
from lmssn_codegen.verification.verifier import Verification, verify_export
from lmssn_train.analysis.settling import is_sound
from lmssn_train.identify.lmssn.member import VICINITY
from lmssn_train.model.signals import standardised

log = logging.getLogger("lmssn")

_CALIBRATED = 3  # candidates that correct the estimates
_DOUBT = 1.3  # the factor by which an estimate may be too high
_DOUBT_ONCE_MEASURED = 1.08  # and once a like candidate has been measured
_MOST_MEASURED = 12  # after so many, estimates get no benefit of the doubt
_SAMPLES = 20_000  # of the validation data, on which an export's error is measured


@dataclass(frozen=True)
class Candidate:
    model: str  # in words
    parameters: int
    dtype: str
    error: float  # on the validation data, in standard deviations of the outputs
    instructions: int  # in the worst step; not cycles
    flash: int  # bytes
    measured: bool  # in the emulator; if not, both are estimates
    trial: str  # its model is a size of trials/TRIAL.model.json


class Candidates:
    def __init__(self, journal: Journal) -> None:
        self.journal, self.options = journal, journal.options
        tried = sorted(journal.results.items(), key=lambda each: (len(each[1].trial.label), each[0]), reverse=True)
        distinct = {
            size: Candidate(result.trial.label, **vars(size), measured=False, trial=key)
            for key, result in tried
            for size in result.corrected(journal.factors).sizes
        }
        self.all = [*distinct.values()]

    def model(self, candidate: Candidate) -> Model:
        return load(self.journal.model_path(candidate.trial)).at_size(candidate.parameters)

    def factors(self) -> dict[str, tuple[float, float]]:
        """Measured over estimated instructions and flash, for each format that has a chance."""
        factors, load = dict[str, Any](), self.options.load
        for dtype in self.options.dtypes:
            own = [each for each in self.all if each.dtype == dtype and 0 < load(each) < _DOUBT]
            ratios = []
            for each in sorted(own, key=lambda each: (each.error, each.trial))[:_CALIBRATED]:
                with suppress(CheckError):
                    measured = self._measured(each, steps=50)
                    ratios.append((measured.instructions / each.instructions, measured.flash / each.flash))
            factors[dtype] = tuple(np.median(ratios or [(1, 1)], axis=0))
        return factors

    def winner(self) -> Candidate | None:
        """Measure the most accurate candidates that may keep within the budget, until one does."""
        shortfalls: dict[tuple[str, str], list[float]] = {}  # measured over estimated load, by family and format
        for candidate in self._ranked():
            seen = shortfalls.setdefault((self.journal.results[candidate.trial].trial.family, candidate.dtype), [])
            doubt = _DOUBT_ONCE_MEASURED / np.median(seen) if seen else _DOUBT
            if self.options.load(candidate) > doubt / (_DOUBT if len(seen) >= _MOST_MEASURED else 1):
                continue
            place = self.all.index(candidate)
            try:
                self._check_settling(candidate)
                self.all[place] = measured = self._measured(candidate)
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
            tied = [each for each in left if each.error <= VICINITY * left[0].error]
            yield from sorted(tied, key=lambda each: each.instructions)
            left = left[len(tied) :]

    def _check_settling(self, candidate: Candidate) -> None:
        """Unless most trials found that no good model settles, as on a plant that oscillates or integrates."""
        model, results = self.model(candidate), self.journal.results.values()
        inputs = standardised(np.vstack(self._inputs(candidate)), model.inputs)
        if 2 * sum(result.sound for result in results) > len(results) and not is_sound(model.stage, inputs):
            raise CheckError("it does not settle")

    def _measured(self, candidate: Candidate, steps: int | None = None) -> Candidate:
        with tempfile.TemporaryDirectory() as folder:
            cost = self.exported(candidate, Path(folder), steps=steps, onnx=False).cost
        assert cost is not None
        measured = replace(candidate, instructions=cost.worst_instructions, flash=cost.flash, measured=True)
        log.info("measured %(model)s in %(dtype)s: %(instructions)d instructions, %(flash)d bytes", vars(measured))
        return measured

    def exported(self, candidate: Candidate, folder: Path, **checks: Any) -> Verification:
        """Raises CheckError unless the export is accurate and verified."""
        options, inputs = self.options, self._inputs(candidate)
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
        front, lowest = [], np.inf
        for candidate in sorted(self.all, key=lambda each: (each.instructions, each.error)):
            if candidate.error < lowest or candidate == winner:
                front.append(candidate)
            lowest = min(lowest, candidate.error)
        return front

    def write(self, front: Sequence[Candidate], winner: Candidate | None, folder: Path) -> None:
        columns = {field.name: np.array([getattr(each, field.name) for each in front]) for field in fields(Candidate)}
        write_csv(folder / "front.csv", columns | {"winner": np.array([each == winner for each in front])})
        dearest_first = sorted(self.all, key=lambda each: -each.instructions)
        in_cheapest_format = {(each.trial, each.parameters): each for each in dearest_first}
        figure, image = plots.front([*in_cheapest_format.values()], front, winner, self.options), io.BytesIO()
        figure.savefig(image, format="png", dpi=130)
        write_atomically({folder / "front.png": image.getvalue()})
