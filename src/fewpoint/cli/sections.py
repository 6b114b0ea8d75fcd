"""The headings that `--help` groups a command's options under."""

from enum import StrEnum
from typing import Any

from typer.core import TyperCommand


class Section(StrEnum):
    """In the order in which they are printed. An option that names none is an everyday one."""

    ARGUMENTS = "Arguments"
    EVERYDAY = "Everyday options"
    EPISODES = "Episodes"
    TRAINING = "Training"
    OUTPUT = "Output"
    CHANGES = "Which points may change"
    LABELS = "Labels and classes"
    SCANS = "Noise, units and axes"
    METHOD = "The method"
    LARGE_JOBS = "Large jobs"


class SectionedCommand(TyperCommand):
    """Groups plain help by `rich_help_panel`. Typer does so only in Rich's boxes, which are slower to load."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, list[tuple[str, str]]] = {section: [] for section in Section}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                usual = Section.ARGUMENTS if parameter.param_type_name == "argument" else Section.EVERYDAY
                rows[getattr(parameter, "rich_help_panel", None) or usual].append(row)
        for section in filter(rows.get, rows):
            with formatter.section(section):
                formatter.write_dl(rows[section])
