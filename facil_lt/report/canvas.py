"""The look of every figure: sizes for a paper's page, one style a method, and files that never vary."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from facil_lt.config.parts import APPROACHES, STAGES
from facil_lt.core.errors import FacilError
from facil_lt.report.runs import Run

GREY, LIGHT_GREY, STRIKING = "#555555", "#DDDDDD", "#D7191C"
# Okabe and Ito's and Paul Tol's hues, both chosen for colour-blind readers.
CATEGORIES = "#009E73 #CC79A7 #999933 #882255 #0072B2 #A9825A #332288 #33A0B0 #888888 #D55E00".split()  # noqa: SIM905
MARKERS = "os^DvPX<>*ph"
MOST_PANELS = 12
_DASHES = ("-", (0, (4, 1.5)), (0, (6, 1.2, 1.2, 1.2)), (0, (1, 1)))
_STYLE = {
    **dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize", "figure.titlesize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.formatter.useoffset", "legend.frameon"), False),
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 2.4,
    # Publishers refuse the default, Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.hashsalt": "facil-lt",
    # A dollar sign in a user's name is not mathematics.
    "text.parse_math": False,
}
_UNDATED: dict[str, Any] = {"pdf": {"CreationDate": None, "Producer": None}, "svg": {"Date": None}}


def own_colour(run: Run) -> str:
    """The approach's colour, darker by a step for each second stage."""
    if not run.setup:
        return ""
    colour = APPROACHES.recorded(run.setup.approach).colour or run.record.get("method", {}).get("colour", "")
    if not (colour and is_color_like(colour)):
        return ""
    usual = run.setup.approach_part.cls.defaults.get("stage2", "none")
    others = [name for name in reversed(STAGES.built_in) if name != usual] + [run.setup.stage2]
    depth = 0 if run.setup.stage2 == usual else 1 + others.index(run.setup.stage2)
    return to_hex(tuple(np.array(to_rgb(colour)) * 0.68**depth))


def styles(runs: Sequence[Run], standing_out: Sequence[bool]) -> list[dict[str, Any]]:
    """No two share a marker. Lines of one approach differ in their dashes."""
    found: list[dict[str, Any]] = []
    approaches = [run.values["method"].split("+")[0] for run in runs]
    spare, stressed = itertools.cycle(CATEGORIES), any(standing_out) and not all(standing_out)
    for index, (run, stands_out) in enumerate(zip(runs, standing_out, strict=True)):
        # Beside other approaches, the variants of one keep its colour.
        others = (
            s
            for s, name in zip(found, approaches, strict=False)
            if name != approaches[index] or len({*approaches}) == 1
        )
        taken = {"", *(style["color"] for style in others)}
        liked = [own_colour(run), STRIKING if stands_out and stressed else ""]
        colour = next((colour for colour in liked if colour not in taken), None) or next(spare)
        earlier = approaches[:index].count(approaches[index])
        style = dict[str, Any](color=colour, marker=MARKERS[index % len(MARKERS)], linestyle=_DASHES[earlier % 4])
        if stressed:
            style |= (
                {"linewidth": 2.1, "markersize": 4.5, "zorder": 4} if stands_out else {"linewidth": 0.9, "alpha": 0.8}
            )
        found.append(style)
    return found


def task_colours(tasks: int) -> list[str]:
    """A sequence, unlike the methods' colours, since tasks have an order."""
    return list(map(to_hex, matplotlib.colormaps["viridis"](np.linspace(0.12, 0.92, tasks))))


class Canvas:
    """A grid of panels: one fills a paper's column, and several its page's width."""

    def __init__(self, titles: Sequence[str], width: float | None = None, height: float = 2.2, **shared: Any) -> None:
        if len(titles) > MOST_PANELS:
            raise FacilError(f"A figure has at most {MOST_PANELS} panels, not {len(titles)}: choose with --only.")
        self.width = width or (3.5 if len(titles) == 1 else 7.0)
        self.columns = min(2 if len(titles) == 4 else 3, len(titles), max(1, int(self.width / 1.7)))
        self.rows = math.ceil(len(titles) / self.columns)
        self.figure = Figure((self.width, height * self.rows), dpi=170, layout="constrained")
        grid = self.figure.subplots(self.rows, self.columns, squeeze=False, **shared).ravel()
        self.axes: list[Axes] = list(grid[: len(titles)])
        for unused in grid[len(titles) :]:
            unused.remove()
        for axes, title in zip(self.axes, titles, strict=True):
            axes.set_title(textwrap.fill(title, int(14 * self.width / self.columns), max_lines=3))
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
            axes.tick_params(labelbottom=True, length=2.5)

    def label(self, x: str, y: str) -> None:
        for index, axes in enumerate(self.axes):
            axes.set(xlabel=x, ylabel="" if index % self.columns else y)

    def legend(self, entries: Mapping[str, Artist], under: Axes | None = None, **style: Any) -> None:
        """Under one panel, or under them all. The figure grows to make room."""
        letters = int(18.5 * (self.width / self.columns - 0.5 if under else self.width))
        texts = [textwrap.fill(text, max(letters - 7, 18), max_lines=3) for text in entries]
        columns = min(len(texts), max(1, letters // (7 + max(map(len, texts)))))
        columns = math.ceil(len(texts) / math.ceil(len(texts) / columns))
        lines = math.ceil(sum(text.count("\n") + 1 for text in texts) / columns)
        if under:
            below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 3.8}
            under.legend(entries.values(), texts, ncols=columns, **below, **style)
        else:
            self.figure.legend(entries.values(), texts, ncols=columns, loc="outside lower center", **style)
        self.figure.set_figheight(self.figure.get_figheight() + 0.14 * lines / (self.columns if under else 1))


def render(draw: Callable[[], Canvas], formats: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """The files, with no date in them and no trace of the user's matplotlibrc."""
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw().figure
        for name in formats:
            figure.savefig(file := io.BytesIO(), format=name, dpi="figure", metadata=_UNDATED.get(name))
            figure.set_layout_engine("none")
            files[name] = _with_palette(file) if name == "png" else file.getvalue()
    return files


def _with_palette(png: io.BytesIO) -> bytes:
    """That makes the file, and the page that embeds it, a third of the size."""
    drawn = Image.open(png)
    image = drawn.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    palette[palette.min(1) > 250] = 255
    image.putpalette(palette.astype(np.uint8).tobytes())
    image.save(small := io.BytesIO(), "PNG", dpi=drawn.info["dpi"])
    return small.getvalue()
