import shlex
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from urllib.parse import quote

from jinja2 import ChoiceLoader, Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined

from pipeline.assessment.actions import arguments_for, words_for
from pipeline.assessment.senders import FEWEST_ROWS_RANKED
from pipeline.messages import percent
from pipeline.model.facts.places import ROWS_PER_PART, number_of, other_row
from pipeline.model.facts.problems import Severity
from pipeline.report.points import points_of
from pipeline.store.disk.files import replacing


def _figure(value: object) -> str:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return f"{value:,.0f}" if value % 1 == 0 else f"{value:,}"
    return "none" if value is None else str(value)


class Templates:
    def __init__(self, *packages: str, **functions: object) -> None:
        """A name is looked for in each package's `templates` folder in turn."""
        self._environment = Environment(
            loader=ChoiceLoader(list(map(PackageLoader, packages))),
            bytecode_cache=FileSystemBytecodeCache(pattern="healthpipe-%s"),  # Compiling takes longer than a report.
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.globals |= {
            each.__name__: each for each in (Severity, points_of, words_for, arguments_for, replace)
        } | functions
        self._environment.globals["FEWEST_ROWS_RANKED"] = FEWEST_ROWS_RANKED
        self._environment.filters |= {
            "count": "{:,}".format,
            "percent": percent,
            "figure": _figure,
            "as_typed": shlex.join,
            "dictvalue": lambda row, at: [*row.values(), None][at],
            "number": number_of,
            "in_part": lambda number, part: part * ROWS_PER_PART + number,
            "other_row": other_row,
            "segment": partial(quote, safe=""),
        }

    def render(self, template: str, **values: object) -> str:
        return self._environment.get_template(f"{template}.jinja").render(values)

    def write_page(self, path: Path, template: str, **values: object) -> None:
        """Streams, since a page may list very many rows."""
        with replacing(path) as draft:
            self._environment.get_template(f"{template}.jinja").stream(values).dump(str(draft), "utf-8")


_reports = Templates("pipeline.report")
render, write_page = _reports.render, _reports.write_page
