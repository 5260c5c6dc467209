"""The verb `demo`: the whole job of a virtual NOx sensor, on a simulated engine."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from lmssn import diesel
from lmssn.arguments import Arguments, PathLike, verb
from lmssn.compiling import export, verify
from lmssn.fitting import fit
from lmssn.reporting import report
from lmssn.results import Evaluation
from lmssn.verdict import Verdict
from lmssn_codegen.brief import Brief
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.options import Dtype
from lmssn_codegen.files import check_writable, write_atomically
from lmssn_codegen.verification.verifier import Verification
from lmssn_train.data.writing import write_table

log = logging.getLogger("lmssn")

_NOTICE = "Written by lmssn demo, which replaces these files. The engine is simulated: nothing here was measured.\n"

_JOB = f"""\
# A virtual NOx sensor. Each table holds the arguments of one command, as in: lmssn fit --config job.toml
warmup = 300
require = "specification.toml"

[fit]
data = "simulated_training.csv"
inputs = ["speed", "fuel_flow", "intake_temperature", "intake_pressure", "exhaust_pressure", "intake_oxygen"]
outputs = "nox"
enable = "speed>400"
analyser = {{ nox = [{diesel.ANALYSER.dead_time}, {diesel.ANALYSER.time_constant}] }}  # dead time, lag [s]
effort = "quick"
out = "model.json"

[export]
data = "simulated_training.csv"
name = "nox"
dtype = "int16"
substitute = {{ nox = 0 }}
out = "export_int16"

[verify]
data = "simulated_test.csv"
steps = 10000

[evaluate]
model = "export_int16"
data = "simulated_test.csv"

[report]
data = "simulated_test.csv"
target = ["cortex-m4f"]
title = "NOx sensor of a simulated diesel engine"
out = "report.html"
"""

_SPECIFICATION = """\
# What the sensor has to meet, in the unit of its output, mg/s.
[nox]
rmse = 3
bias = 1
range = [0, 400]
flagged = 0.05
band = { relative = 0.10, absolute = 2, share = 0.90 }
integral = { window = 60, relative = 0.05, share = 0.95 }  # the mass per minute
"""


@dataclass(frozen=True, kw_only=True, repr=False)
class Demo(Brief):
    SHOWN = ("simulated", "job", "model", "report", "passed")

    simulated: bool
    job: Path
    specification: Path
    training_data: Path
    test_data: Path
    model: Path
    parameters: int
    evaluation: Evaluation  # of the int16 export
    exports: dict[Dtype, Path]
    verifications: dict[Dtype, Verification]
    report: Path
    verdict: Verdict
    passed: bool


@dataclass(frozen=True)
class DemoArguments(Arguments):
    out: Annotated[PathLike, Help("The folder to write.", "DIR")] = "demo"


@verb(DemoArguments)
def demo(asked: DemoArguments) -> Demo:
    """Simulate a diesel engine, fit a NOx sensor, export it as float32 and int16, verify both, and report."""
    folder = Path(asked.out)
    notice = folder / "SIMULATED.txt"
    job = folder / "job.toml"
    specification = folder / "specification.toml"
    training = folder / "simulated_training.csv"
    test = folder / "simulated_test.csv"
    model_file = folder / "model.json"
    page = folder / "report.html"
    exports: dict[Dtype, Path] = {"float32": folder / "export", "int16": folder / "export_int16"}
    check_writable(model_file)
    for path in (job, specification, training, test, model_file, page, *exports.values()):
        if path.exists() and not notice.exists():
            raise InputError(f"{path} exists and is not from an earlier demo; choose another folder")

    log.info("simulating a turbo-diesel engine on a test bench")
    write_atomically({notice: _NOTICE.encode(), job: _JOB.encode(), specification: _SPECIFICATION.encode()})
    write_table(training, diesel.start_stop_run(15_000, seed=1))
    write_table(test, diesel.start_stop_run(5_000, seed=2))
    model = fit(config=job)
    verifications = {}
    for dtype, export_folder in exports.items():
        log.info("exporting as %s", dtype)
        export(model_file, config=job, out=export_folder, dtype=dtype)
        verifications[dtype] = verify(export_folder, config=job)
    reported = report(model_file, config=job, out=page)
    assert reported.evaluation is not None
    return Demo(
        simulated=True,
        job=job,
        specification=specification,
        training_data=training,
        test_data=test,
        model=model_file,
        parameters=model.parameters,
        evaluation=reported.evaluation,
        exports=exports,
        verifications=verifications,
        report=page,
        verdict=reported.verdict,
        passed=reported.passed and all(each.passed for each in verifications.values()),
    )
