"""An evaluation as CSV files and one HTML page."""

import base64
import io
from pathlib import Path

import jinja2
import pandas as pd
from PIL import Image

from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically
from facil_lt.core.text import spreadsheet_text
from facil_lt.model.evaluation import Evaluation

PAGE_NAME = "evaluation.html"
MOST_THUMBNAILS, THUMBNAIL_SIDE, MOST_MATRIX_CLASSES = 200, 128, 50


def _csv(table: pd.DataFrame) -> str:
    cells = table.map(lambda cell: spreadsheet_text(cell) if isinstance(cell, str) else cell)
    return cells.to_csv(index=False, lineterminator="\n")


def _matrix(evaluation: Evaluation) -> pd.DataFrame:
    """Of the classes in the commonest confusions, when there are too many for a page."""
    confused = evaluation.confusions[["label", "predicted"]].to_numpy().ravel()
    names = sorted(list(dict.fromkeys([*confused, *evaluation.class_names]))[:MOST_MATRIX_CLASSES])
    shown = evaluation.scored[evaluation.scored[["label", "predicted"]].isin(names).all(axis=1)]
    return pd.crosstab(shown.label, shown.predicted).reindex(index=names, columns=names, fill_value=0)


def _page(evaluation: Evaluation, title: str) -> str:
    def thumbnail(row: int) -> str:
        image = Image.fromarray(evaluation.pixels[row])
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        image.save(file := io.BytesIO(), "JPEG")
        return base64.b64encode(file.getvalue()).decode()

    templates = jinja2.Environment(loader=jinja2.PackageLoader("facil_lt", "model"), autoescape=True)
    return templates.get_template("evaluation.html.j2").render(
        evaluation=evaluation, title=title, matrix=_matrix(evaluation), thumbnail=thumbnail, most=MOST_THUMBNAILS
    )


def render(evaluation: Evaluation, title: str) -> dict[str, str]:
    """Each file's text, by its name."""
    return {
        "classes.csv": _csv(evaluation.classes),
        "confusions.csv": _csv(evaluation.confusions),
        "images.csv": _csv(evaluation.images),
        PAGE_NAME: _page(evaluation, title),
    }


def write_files(folder: Path, files: dict[str, str]) -> None:
    """A file that is there with other contents may hold the user's notes."""
    for name, text in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != text.encode():
            raise FacilError(f"{folder / name} is there already, with other contents. Give another --output.")
    for name, text in files.items():
        write_atomically(folder / name, text)
