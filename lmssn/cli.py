"""The command line. It parses, calls the Python API and prints. A verb is imported when it is called."""

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import click

import lmssn
from lmssn import display
from lmssn.cli_options import click_parameter, parsed
from lmssn.declared import by_topic, declarations
from lmssn.verbs import PYTHON_NAMES, SUMMARIES
from lmssn_codegen.progress import HandlerAboveBars

_INTERRUPTED = 130  # the exit status that shells give to Ctrl-C


class Verb(click.Command):
    """The command for one function of the Python API."""

    def __init__(self, name: str) -> None:
        self.verb = name
        self.function = getattr(lmssn, PYTHON_NAMES.get(name, name))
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
            with suppress(OSError):
                display.error(message, as_json=json)
            sys.exit(1 if isinstance(error, lmssn.CheckError) else 2)
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)
        with suppress(BrokenPipeError):  # the reader has seen enough, which does not change the verdict
            display.show(self.verb, result, given, as_json=json)
        sys.exit(0 if getattr(result, "passed", True) else 1)

    def arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        from lmssn.arguments import with_job

        given = {name: parsed(self.declared[name], text) for name, text in written.items() if text not in (None, ())}
        given = with_job(self.function.__name__, self.function.arguments, given)
        out = self.declared.get("out")
        if out and out.parameter.default is None and "out" not in given:
            raise lmssn.InputError("--out is required")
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
    sys.stdout = _prepared(sys.stdout)
    sys.stderr = _prepared(sys.stderr)
    logging.getLogger("lmssn").addHandler(HandlerAboveBars())
    try:
        app(prog_name="lmssn")
    except OSError as error:
        with suppress(OSError):
            display.error(str(error), as_json=False)
        sys.exit(2)
    finally:
        _flush(sys.stdout)
        _flush(sys.stderr)


def _prepared(stream: Any) -> TextIO:
    """A closed stream is None. Each line is written at once, so that a failure shows while it can be reported."""
    stream = stream or Path(os.devnull).open("w")  # noqa: SIM115
    stream.reconfigure(errors="backslashreplace", line_buffering=True)
    return stream


def _flush(stream: TextIO) -> None:
    """Drop what the stream refuses, or Python would try again as it exits, and change the exit status."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
