"""A table as Markdown, CSV and LaTeX. Names come from users, so each format escapes its own syntax."""

import csv
import io
import itertools
import re
import textwrap
import unicodedata
from typing import Any

from facil_lt.core.text import spreadsheet_text
from facil_lt.report.exhibits import Span, Table

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "±": r"$\pm$",
    "×": r"$\times$",
    "ρ": r"$\rho$",
    "–": "--",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "§": r"$^\S$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "æ": r"\ae{}",
    "ł": r"\l{}",
}
_LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_LATEX_STYLES = {"best": r"\textbf{%s}", "second": r"\underline{%s}", "below": r"\\{\scriptsize %s}"}
_MARKDOWN_STYLES = {"best": "**%s**", "second": "<ins>%s</ins>", "below": "<br><sub>%s</sub>"}
LINES_A_PAGE = 32


def header_rows(table: Table) -> list[list[tuple[str, int]]]:
    """Each heading with the number of columns that it spans, the outermost row first."""
    levels = range(1, len(table.columns[0]) + 1)
    grouped = (itertools.groupby(column[:level] for column in table.columns) for level in levels)
    return [[(headings[-1], len(list(same))) for headings, same in groups] for groups in grouped]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)


def to_markdown(table: Table) -> str:
    """Padded, so that it reads in a terminal too."""
    lines = [[markdown_text(text) for text in (*table.labels, *map(", ".join, table.columns))]]
    for row in table.rows:
        lines.append(["".join(_MARKDOWN_STYLES.get(s.style, "%s") % markdown_text(s.text) for s in c) for c in row])
    widths, left = [max(3, *map(len, column)) for column in zip(*lines, strict=True)], len(table.labels)
    lines.insert(1, [":".ljust(width, "-") if i < left else ":".rjust(width, "-") for i, width in enumerate(widths)])
    padded = ((text.ljust(widths[i]) if i < left else text.rjust(widths[i]) for i, text in enumerate(n)) for n in lines)
    body = "\n".join(f"| {' | '.join(line)} |" for line in padded)
    return f"**{markdown_text(table.title)}**\n\n{body}\n\n{markdown_text(' '.join(table.notes))}\n"


def _csv_value(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4) + 0.0
    return spreadsheet_text(value) if isinstance(value, str) else value


def to_csv(table: Table) -> str:
    text, names = io.StringIO(), list(dict.fromkeys(name for row in table.data for name in row))
    rows: list[list[Any]] = [names, *([row.get(name) for name in names] for row in table.data)]
    csv.writer(text, lineterminator="\n").writerows(map(_csv_value, row) for row in rows)
    return text.getvalue()


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    decomposed = unicodedata.normalize("NFD", character)
    letter, accent = decomposed[0], decomposed[1:]
    if letter.isascii() and letter.isalpha() and accent in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[accent]}{{{letter}}}"
    # pdflatex stops at a character that its fonts lack.
    return f"(U+{ord(character):04X})"


def _latex_text(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", text.replace("--", "-\0-"))))
    return re.sub(r"(?<![\w\0-])-(?=\d)", "$-$", escaped).replace("\0", "{}")


def _latex_cell(spans: list[Span]) -> str:
    text = "".join(_LATEX_STYLES.get(span.style, "%s") % _latex_text(span.text) for span in spans)
    return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{text}\end{{tabular}}" if spans[-1].style == "below" else text


def _latex_header(table: Table) -> list[str]:
    *outer, last = header_rows(table)
    lines, left = [], len(table.labels)
    for row in outer:
        cells = [rf"\multicolumn{{{span}}}{{c}}{{{_latex_text(text)}}}" for text, span in row]
        edges = itertools.pairwise(itertools.accumulate((span for _, span in row), initial=left))
        lines += [
            " & ".join([""] * left + cells) + r" \\",
            " ".join(rf"\cmidrule(lr){{{a + 1}-{b}}}" for a, b in edges),
        ]
    headings = [_latex_text(text) for text in table.labels]
    for text, span in last:
        parts = [_latex_text(part) for part in textwrap.wrap(text, 13, break_long_words=False)]
        headings += [r"\shortstack{" + r"\\".join(parts) + "}" if len(parts) > 1 else _latex_text(text)] * span
    return [*lines, " & ".join(headings) + r" \\"]


def to_latex(table: Table) -> str:
    """It shrinks to the line's width, and a long one goes on in further floats."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    notes = rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize\raggedright {_latex_text(' '.join(table.notes))}}}"
    step = LINES_A_PAGE // (2 if any(cell[-1].style == "below" for row in table.rows for cell in row) else 1)
    for start in range(0, len(table.rows), step):
        caption = f"{table.title}, continued." if start else table.title
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex_text(caption)}}}" + ("" if start else rf"\label{{tab:{table.name}}}"),
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(table.labels)}{'c' * len(table.columns)}}}",
            r"\toprule",
            *_latex_header(table),
        ]
        for index, row in enumerate(table.rows[start : start + step], start):
            lines += [r"\midrule"] if index == start or index in table.rules else []
            lines.append(" & ".join(map(_latex_cell, row)) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}}", *([] if start else [notes]), r"\end{table}"]
    return "\n".join([*lines, ""])


FORMATS = {"md": to_markdown, "csv": to_csv, "tex": to_latex}
