"""One fit, with the error and the estimated cost of each of its sizes in each number format."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isfinite
from time import monotonic
from typing import Any

from lmssn.arguments import checked
from lmssn.budget.problem import Problem
from lmssn_codegen import cost
from lmssn_codegen.errors import CheckError
from lmssn_codegen.export.interface import with_formats, with_output_limits
from lmssn_codegen.export.options import Dtype, ExportOptions
from lmssn_codegen.lowering.fixed import FixedLowering
from lmssn_codegen.lowering.floating import FloatLowering
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.pipeline import identify
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import Identified
from lmssn_train.running.guards import step_program


@dataclass(frozen=True)
class Trial:
    options: dict[str, Any]  # of `fit`
    without: tuple[str, ...] = ()  # inputs that are left out
    screening: bool = True  # on a part of long data

    def changed(self, **options: Any) -> "Trial":
        """None takes an option away."""
        merged = self.options | options
        return replace(self, options={name: value for name, value in merged.items() if value is not None})

    @property
    def family(self) -> str:
        return self.options["model"]

    @property
    def label(self) -> str:
        shown = ("order", "units", "hidden", "degree", "structure", "partition", "seed")
        words = [self.family, *(f"{name} {self.options[name]}" for name in shown if name in self.options)]
        if "delays" in self.options:
            words.append("dead times" if self.options["delays"] else "no dead times")
        return ", ".join(words + [f"without {name}" for name in self.without])


@dataclass(frozen=True)
class Size:
    parameters: int
    dtype: Dtype
    error: float  # see `Problem.error`
    instructions: int  # estimated, like flash
    flash: int


@dataclass(frozen=True)
class Result:
    trial: Trial
    sizes: list[Size]
    delays: dict[str, int]
    sound: bool  # its chosen size passes the settling scan
    cut_short: bool  # by the time limit

    def corrected(self, factors: Mapping[str, tuple[float, float]]) -> "Result":
        """With the estimates of instructions and flash times the factors of their format."""

        def scaled(size: Size) -> Size:
            instructions, flash = factors.get(size.dtype, (1, 1))
            return replace(size, instructions=round(size.instructions * instructions), flash=round(size.flash * flash))

        return replace(self, sizes=[*map(scaled, self.sizes)])


def run(
    problem: Problem, trial: Trial, target: str, dtypes: tuple[Dtype, ...], seconds: float | None
) -> tuple[Result, Identified]:
    """In a worker, on one thread."""
    logging.getLogger("lmssn").setLevel("ERROR")
    began = monotonic()
    problem = problem.without(trial.without)
    data = problem.thinned() if trial.screening else problem
    options = checked(FitOptions, trial.options | {"time_limit": seconds})
    model = identify(data.records, data.validation, data.wanted, options, None, began, threads=1)
    model.provenance["options"].pop("time_limit", None)
    counts = sorted({stage.dynamics.n_parameters for stage in (*model.sizes, model.stage)})
    sizes = [size for count in counts for size in _priced(model.at_size(count), problem, target, dtypes)]
    delays = {signal.name: signal.delay for signal in model.inputs if signal.delay}
    sound = model.findings is None or model.findings.sound
    return Result(trial, sizes, delays, sound, bool(model.provenance["stopped"])), model


def _priced(model: Identified, problem: Problem, target: str, dtypes: tuple[Dtype, ...]) -> Iterator[Size]:
    error = problem.error(model)
    if not isfinite(error):
        return
    step = step_program(model, Behaviour())
    for dtype in dtypes:
        options = ExportOptions(dtype=dtype)
        lowering = FixedLowering if dtype.startswith("int") else FloatLowering
        with suppress(CheckError):  # the format cannot hold this model
            program = lowering(with_output_limits(with_formats(step, options), options), dtype).run()
            yield Size(model.parameters, dtype, error, *cost.estimate(program, target))
