"""One self-contained HTML page for one or more sweeps."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import jinja2

from lmexp.errors import LmexpError
from lmexp.reporting import listing
from lmexp.reporting.overview import overviews, question
from lmexp.reporting.sections import Section
from lmexp.store.folder import replace_file
from lmexp.terminal import counted, printable


def write(sections: Sequence[Section], out: Path, figures: Path | None, form: str) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    views = overviews(sections)
    page = environment.get_template("report.html").render(
        sections=sections,
        views=views,
        question=question([section.study for section in sections]),
        date=datetime.fromtimestamp,
        audit_facts=listing.audit_facts,
        counted=counted,
    )
    files = {out: page.encode(errors="backslashreplace")}
    named = [(section.study.sweep.id, section.exhibits) for section in sections]
    named += [(f"together{i}", view.overlaid) for i, view in enumerate(views, 1)]
    for name, exhibits in named if figures else ():
        files |= {Path(figures or "", f"{name}-{e.name}.{form}"): e.file(form) for e in exhibits}
    for path, content in files.items():
        try:
            replace_file(path, content)
        except OSError as error:
            raise LmexpError(
                f"Cannot write {path}: {error.strerror}. Choose another place for it."
            ) from error
