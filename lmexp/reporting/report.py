"""One self-contained HTML page for one or more sweeps."""

import base64
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import jinja2
from PIL import Image

from lmexp.errors import LmexpError
from lmexp.reporting import listing
from lmexp.reporting.figures.gallery import Exhibit
from lmexp.reporting.figures.style import render
from lmexp.reporting.sections import Section
from lmexp.store.folder import replace_file
from lmexp.terminal import counted, printable


def _panels(exhibit: Exhibit) -> list[tuple[str, str]]:
    """Each panel's title and image. Apart, they can stack on a phone and stay legible."""
    figure, found = exhibit.figure, []
    whole = Image.open(BytesIO(render(figure, "tiff")))  # which takes no time to compress
    for panel in (panel for panel in figure.subfigs if panel.axes):
        left, bottom, right, top = panel.bbox_relative.extents
        box = (
            left * whole.width,
            (1 - top) * whole.height,
            right * whole.width,
            (1 - bottom) * whole.height,
        )
        content = BytesIO()
        whole.crop(box).convert("RGB").save(content, "png")
        found.append(
            (panel.axes[0].get_title("left"), base64.b64encode(content.getvalue()).decode())
        )
    return found


def write(sections: Sequence[Section], out: Path, figures: Path | None, form: str) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        sections=sections,
        panels=_panels,
        audit_facts=listing.audit_facts,
        counted=counted,
    )
    files = {out: page.encode(errors="backslashreplace")}
    for section in sections:
        for exhibit in section.exhibits if figures else ():
            path = Path(figures or "", f"{section.study.sweep.id}-{exhibit.name}.{form}")
            files[path] = render(exhibit.figure, form)
    for path, content in files.items():
        try:
            replace_file(path, content)
        except OSError as error:
            raise LmexpError(
                f"Cannot write {path}: {error.strerror}. Choose another place for it."
            ) from error
