"""What an option says about itself. It stands in the option's annotation, for `--help` and `help()` alike."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Help:
    text: str
    metavar: str | None = None
    topic: str = ""  # its heading in `--help`
