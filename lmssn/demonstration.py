"""The verb `demo`: the whole path on a simulated engine."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from lmssn import diesel
from lmssn.arguments import Arguments, PathLike, verb
from lmssn.compiling import export, verify
from lmssn.fitting import fit
from lmssn.reporting import report
from lmssn.results import Evaluation, write_csv
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.options import Dtype
from lmssn_codegen.files import check_writable, write_atomically
from lmssn_codegen.verification.verifier import Verification

log = logging.getLogger("lmssn")

_NOTICE = "SIMULATED.txt"
_NOTICE_TEXT = (
    b"Written by lmssn demo, which replaces these files. The engine is simulated: nothing here was measured.\n"
)


@dataclass(frozen=True)
class Demo:
    simulated: bool
    training_data: Path
    test_data: Path
    model: Path
    parameters: int
    evaluation: Evaluation
    exports: dict[Dtype, Path]  # by number format
    verifications: dict[Dtype, Verification]
    report: Path
    passed: bool


@dataclass(frozen=True)
class DemoArguments(Arguments):
    out: Annotated[PathLike, Help("The folder to write.", "DIR")] = "demo"


@verb(DemoArguments)
def demo(asked: DemoArguments) -> Demo:
    """Simulate a diesel engine, fit a NOx sensor, export it as float32 and int16, verify both, and report."""
    folder = Path(asked.out)
    training, test, model_file = folder / "simulated_training.csv", folder / "simulated_test.csv", folder / "model.json"
    exports: dict[Dtype, Path] = {"float32": folder / "export", "int16": folder / "export_int16"}
    page = folder / "report.html"
    check_writable(model_file)
    for path in (training, test, model_file, page, *exports.values()):
        if path.exists() and not (folder / _NOTICE).exists():
            raise InputError(f"{path} exists and is not from an earlier demo; choose another folder")

    log.info("simulating a turbo-diesel engine on a test bench")
    write_atomically({folder / _NOTICE: _NOTICE_TEXT})
    write_csv(training, diesel.bench_run(15_000, seed=1))
    write_csv(test, diesel.bench_run(5_000, seed=2))
    model = fit(training, inputs=[name.split()[0] for name in diesel.INPUTS], outputs="nox", out=model_file)
    verifications = {}
    for dtype, export_folder in exports.items():
        log.info("exporting as %s", dtype)
        export(model, training, out=export_folder, dtype=dtype, name="nox")
        verifications[dtype] = verify(export_folder, test, steps=10_000)
    passed = all(each.passed for each in verifications.values())
    evaluation = model.evaluate(test, warmup=50)
    title = "NOx sensor of a simulated diesel engine"
    report(model, test, out=page, export=exports["int16"], target=["cortex-m4f"], title=title, warmup=50)
    return Demo(True, training, test, model_file, model.parameters, evaluation, exports, verifications, page, passed)
