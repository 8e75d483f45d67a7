"""A finished page with its figures: rendering it from a template, and writing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jinja2

from lmexp.errors import writing
from lmexp.reporting.html.exhibit import Exhibit
from lmexp.store.disk import replace_file
from lmexp.terminal import printable

_TEMPLATES = Path(__file__).with_name("templates")


class FigureFile(NamedTuple):
    """A figure that `--figures` saves as OWNER-NAME."""

    owner: str  # the id of its sweep, or a name for what else it shows
    name: str
    exhibit: Exhibit


@dataclass
class Page:
    html: str
    figures: list[FigureFile]

    def write(self, out: Path, figures_folder: Path | None, figure_format: str) -> None:
        """Write the page, and each figure as a file if they have a folder."""
        files = {out: self.html.encode(errors="backslashreplace")}
        if figures_folder:
            for figure in self.figures:
                path = figures_folder / f"{figure.owner}-{figure.name}.{figure_format}"
                files[path] = figure.exhibit.file(figure_format)
        for path, content in files.items():
            with writing(path):
                replace_file(path, content)


def render(template: str, hidden_folders: Sequence[str] = (), **content: object) -> str:
    """Fill in a template, cutting the hidden folders out of every path that it shows."""

    def cleaned(value: object) -> object:
        if type(value) is not str:  # A subclass is a macro's markup, whose text is already clean.
            return value
        for folder in hidden_folders:
            value = value.replace(folder, "")
        return printable(value)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=cleaned,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(content)
