"""A table of results for a paper. It needs only the booktabs package, and any text compiles."""

import re
import unicodedata
from collections.abc import Iterable

from multiceleba._util.errors import printable
from multiceleba.reports.results import Cell, Results, cell_text
from multiceleba.scoring.estimates import Estimate

_SPELLINGS = {
    **{c: rf"\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*`"},  # They could be read as a line break's option, or join in a ligature.
    **{c: rf"$\{unicodedata.name(c).split()[-1].lower()}$" for c in "αβγδεζηθικμνξπρστυφχψω"},
    "λ": r"$\lambda$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "≈": r"$\approx$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
_IN_EVERY_FONT = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĞğŁłŃńŒœŘřŚśŞşŠšŹ-ž\u2013\u2014]")


def format_latex(results: Results) -> str:
    groups = results.groups()
    header, numbers = groups[0].header, {column for group in groups for column in group.numbers}
    body = []
    for group in groups:
        body.append(r"\midrule")
        if group.title:
            body.append(rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{_escaped(group.title)}}}}} \\")
        body += map(_row, group.rows)
    caption = " ".join([f"{results.title.removesuffix('.')}.", *results.notes])
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to fit.",
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}\providecommand{\resizebox}[3]{#3}",
        rf"\caption{{{_escaped(caption)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('r' if i in numbers else 'l' for i in range(len(header)))}}}",
        r"\toprule",
        _row(header),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _row(cells: Iterable[Cell]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(cell: Cell) -> str:
    if not isinstance(cell, Estimate):
        return _escaped(cell_text(cell))
    return f"${cell.value:.1f}$" + ("" if cell.std is None else rf"\,{{\scriptsize$\pm {cell.std:.1f}$}}")


def _escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_character, unicodedata.normalize("NFC", printable(text)))))


def _character(c: str) -> str:
    if c in _SPELLINGS or _IN_EVERY_FONT.match(c):
        return _SPELLINGS.get(c, c)
    # XeLaTeX and LuaLaTeX take any character. pdfLaTeX would stop, so it prints the character's number.
    return rf"\ifdefined\Umathcode {c}\else(U+{ord(c):04X})\fi{{}}"
