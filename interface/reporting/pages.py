"""What the report and a subject's page share: one HTML file that works offline."""

import html
from abc import ABC, abstractmethod
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cotarget.data.errors import InputError
from cotarget.data.files.destinations import write_file


class Page(ABC):
    @property
    @abstractmethod
    def html(self) -> str: ...

    def save(self, path: str | Path) -> None:
        """Write the page, whole or not at all.

        Parameters
        ----------
        path
            Its name must end in .html.
        """
        write_file(page_path(Path(path).expanduser()), self.html.encode(errors="replace"))

    def _repr_html_(self) -> str:
        """In a frame, so that the page's style stays out of the notebook."""
        return f'<iframe srcdoc="{html.escape(self.html)}" width="100%" height="700"></iframe>'


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


def page_path(path: Path) -> Path:
    """No table or model has such a name, so a slip of the pen cannot replace one."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: end the name of a report in .html.")
    return path


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
