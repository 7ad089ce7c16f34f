"""A table as Markdown, CSV and LaTeX. Names come from users, so each format escapes its own syntax."""

import csv
import io
import re
import unicodedata

from facil_lt.core.text import spreadsheet_text
from facil_lt.report.exhibits import Table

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
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "æ": r"\ae{}",
    "ł": r"\l{}",
}
_LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)


def to_markdown(table: Table) -> str:
    headings = table.labels + [
        f"{title}: {heading}" if title and not position else heading
        for title, group in table.groups
        for position, heading in enumerate(group)
    ]
    header, *rows = (f"| {' | '.join(map(_markdown_text, row))} |" for row in (headings, *table.rows))
    alignment = "|" + ":--|" * len(table.labels) + "--:|" * (len(headings) - len(table.labels))
    blocks = [f"**{_markdown_text(table.title)}**", "\n".join([header, alignment, *rows])]
    return "\n\n".join(blocks + [_markdown_text(text) for text in (table.caption, *table.notes)]) + "\n"


def _csv_value(value: object) -> object:
    if isinstance(value, float):
        return f"{value:z.2f}"
    return spreadsheet_text(value) if isinstance(value, str) else value


def to_csv(table: Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([table.data[0].keys(), *(map(_csv_value, row.values()) for row in table.data)])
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


def _latex_row(cells: list[str]) -> str:
    return " & ".join(map(_latex_text, cells)) + r" \\"


def _latex_groups(table: Table) -> list[str]:
    cells, rules, column = [""] * len(table.labels), [], len(table.labels)
    for title, headings in table.groups:
        cells.append(rf"\multicolumn{{{len(headings)}}}{{c}}{{{_latex_text(title)}}}")
        rules += [rf"\cmidrule(lr){{{column + 1}-{column + len(headings)}}}"] * bool(title)
        column += len(headings)
    return [" & ".join(cells) + r" \\", " ".join(rules)]


def to_latex(table: Table) -> str:
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex_text(' '.join([f'{table.title}.', table.caption, *table.notes]))}}}",
        rf"\label{{tab:{table.name}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(table.labels):r<{len(table.headings)}}}}",
        r"\toprule",
        *(_latex_groups(table) if table.is_grouped else []),
        _latex_row(table.headings),
    ]
    for index, row in enumerate(table.rows):
        lines += [r"\midrule"] * (index == 0 or index in table.rules) + [_latex_row(row)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])


FORMATS = {"md": to_markdown, "csv": to_csv, "tex": to_latex}
