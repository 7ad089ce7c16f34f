"""One HTML page that holds every table and figure, and needs no other file."""

import base64
from collections.abc import Sequence

import jinja2

from facil_lt.core.text import plural, printable
from facil_lt.report.exhibits import NOT_RUN, NOTHING, Picture, Section, Table
from facil_lt.report.runs import Runs

SPARK_WIDTH, SPARK_HEIGHT = 70, 20


def _spark_points(curve: Sequence[float], low: float, high: float) -> str:
    """An SVG polyline's points, on one scale for the whole table."""
    heights = [1 + (SPARK_HEIGHT - 2) * (high - value) / (high - low or 1) for value in curve]
    return " ".join(f"{SPARK_WIDTH * task / max(1, len(curve) - 1):.0f},{y:.1f}" for task, y in enumerate(heights))


def to_html(sections: Sequence[Section], own: Runs, reference: Runs) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("facil_lt.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "plural": plural,
        "spark_points": _spark_points,
    }
    environment.tests["table"] = lambda exhibit: isinstance(exhibit, Table)
    environment.tests["picture"] = lambda exhibit: isinstance(exhibit, Picture)
    return environment.get_template("page.html.j2").render(
        sections=[section for section in sections if section.exhibits],
        own_runs=len(own),
        reference_runs=len(reference),
        left_out=[printable(message) for message in own.left_out + reference.left_out],
        blanks=(NOT_RUN, NOTHING),
        spark=(SPARK_WIDTH, SPARK_HEIGHT),
    )
