"""The command line. It parses, calls the Python API and prints. A verb is imported when it is called."""

import atexit
import gc
import logging
import sys
from typing import Any

import click

import lmssn
from lmssn import display
from lmssn.cli_options import click_parameter, parsed, spelled
from lmssn.declared import by_topic, declarations
from lmssn_codegen.progress import HandlerAboveBars

SUMMARIES = {
    "demo": "Fit, export and verify a NOx sensor for a simulated diesel engine.",
    "info": "Describe a model, or list the channels of a data file.",
    "fit": "Identify a model from measurements. Ctrl-C keeps the best model so far.",
    "import": "Make a model of a network that was trained elsewhere.",
    "select": "Take another of the sizes that a model went through.",
    "simulate": "Run a model freely over the inputs of a data file.",
    "evaluate": "Score a model's free run against measured outputs.",
    "export": "Compile a model to C and ONNX.",
    "verify": "Build and run an export, and compare it with the reference bit for bit.",
    "report": "Write a report to sign off: a verdict, plots, cost and verification.",
    "search": "Find the most accurate model within a budget. Run it again to resume.",
    "excite": "Design a test signal for the next run of the bench.",
}


class Verb(click.Command):
    """The command for one function of the Python API."""

    def __init__(self, name: str) -> None:
        self.verb = name
        self.function = getattr(lmssn, "import_onnx" if name == "import" else name)
        self.declared = declarations(self.function.arguments)
        parameters = [parameter for each in self.declared.values() if (parameter := click_parameter(each))]
        parameters.append(click.Option(["--json"], is_flag=True, help="Print one JSON object."))
        parameters.append(click.Option(["--quiet"], is_flag=True, help="Show no progress."))
        super().__init__(name, params=parameters, callback=self.run, help=SUMMARIES[name])

    def run(self, json: bool, quiet: bool, **written: Any) -> None:
        logging.getLogger("lmssn").setLevel("WARNING" if quiet else "INFO")
        try:
            given = self.arguments(written)
            result = self.function(**given)
        except (lmssn.InputError, lmssn.CheckError, MemoryError) as error:
            message = "there is not enough memory for this" if isinstance(error, MemoryError) else str(error)
            display.error(message, as_json=json)
            sys.exit(1 if isinstance(error, lmssn.CheckError) else 2)
        display.show(self.verb, result, given, as_json=json)
        sys.exit(0 if getattr(result, "passed", True) else 1)

    def arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        from lmssn.arguments import with_job

        given = {name: parsed(self.declared[name], text) for name, text in written.items() if text not in (None, ())}
        given = with_job(self.function.__name__, self.function.arguments, given)
        out = self.declared.get("out")
        if out and out.parameter.default is None and "out" not in given:
            raise lmssn.InputError(f"{spelled('out')} is required: without it the result would be lost")
        return given

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Under a heading for each topic."""
        rows: dict[Any, Any] = {parameter.name: parameter.get_help_record(ctx) for parameter in self.get_params(ctx)}
        for parameter in self.params:
            if isinstance(parameter, click.Argument):
                rows[parameter.name] = parameter.metavar, self.declared[str(parameter.name)].description
        sections = {
            topic: [rows.pop(each.parameter.name) for each in members if each.parameter.name in rows]
            for topic, members in by_topic(self.declared.values()).items()
        }
        sections["Printing"] = list(rows.values())
        for topic, section in sections.items():
            if section:
                with formatter.section(topic):
                    formatter.write_dl(section)


class Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return Verb(cmd_name) if cmd_name in SUMMARIES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))


@click.group(cls=Verbs, context_settings={"max_content_width": 120})
@click.version_option(lmssn.__version__, message="lmssn %(version)s")
def app() -> None:
    """From measurements of a dynamic system to verified C and ONNX for an engine control unit."""


def main() -> None:
    gc.set_threshold(50_000)  # with the next line, this saves a third of a short command's time
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("lmssn").addHandler(HandlerAboveBars())
    app(prog_name="lmssn")
