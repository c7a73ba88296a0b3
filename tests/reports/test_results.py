import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from multiceleba._util.errors import UserError
from multiceleba.reports.results import Results
from multiceleba.reports.saving import save_results
from multiceleba.scoring.estimates import Estimate

NAMES = ['[a] 50% & b_c #1 $x^2$ {~} <|> "q" --d', r"*\input{nowhere}\\", "=1+1", "@x\n-y", "λ-Müller 日本"]
RESULTS = Results(
    "Scores of a_b & 100%",
    ["track", "method", "worst_%", "tried", "rate"],
    [
        *(["one #", name, Estimate(80.25, 78.0, 82.5, 0.5), 8, 1e-4] for name in NAMES),
        ["two", "single", Estimate(-1.5, -3.0, 0.0), 1, -0.5],
        ["two", "unfinished", None, 0, None],
    ],
    notes=["Mean ± spread, ≈ tied."],
    grouped=True,
)


def test_csv_keeps_text_as_text_and_numbers_as_numbers():
    save_results(RESULTS, Path("t.csv"))
    read = pd.read_csv("t.csv")
    assert list(read.method[:5]) == [*NAMES[:2], "'=1+1", "'@x\\n-y", NAMES[4]]
    assert list(read.columns[2:6]) == ["worst_%", "worst_%_std", "worst_%_low", "worst_%_high"]
    expected = [[80.25, 0.5, 78, 82.5, 8, 1e-4], [-1.5, np.nan, -3, 0, 1, -0.5], [*[np.nan] * 4, 0, np.nan]]
    np.testing.assert_array_equal(read.iloc[4:, 2:].to_numpy(float), expected)
    assert Path("t.csv").read_bytes().startswith(b"\xef\xbb\xbftrack,")


def test_text_has_a_table_under_each_heading():
    save_results(RESULTS, Path("t.TXT"))
    title, one, first, two, second, note = Path("t.TXT").read_text("utf-8").strip().split("\n\n")
    assert (title, one, two, note) == (RESULTS.title, "one #", "two", *RESULTS.notes)
    assert first.count("80.2 ± 0.5") == len(NAMES)
    assert second.splitlines()[2].split() == ["single", "-1.5", "1", "-0.5"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX on PATH")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_whatever_the_text(packages):
    every = "".join(map(chr, [*range(0x180), *range(0x391, 0x3CA), *range(0x2010, 0x2023), 0x1F600]))
    rows = [["three", every[start : start + 16], None, 0, 0] for start in range(0, len(every), 16)]
    save_results(Results(RESULTS.title, RESULTS.header, [*RESULTS.rows, *rows], grouped=True), Path("t.tex"))
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}\input{{t}}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"]
    compiled = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout[-1000:]
    row = r"{*}\textbackslash{}input\{nowhere\}\textbackslash{}\textbackslash{} & $80.2$"
    assert row in Path("t.tex").read_text("utf-8")


def test_the_figure_draws_each_interval_where_it_lies():
    rows = [["a", Estimate(20, 10, 30)], ["$b^$", Estimate(70, 50, 90)], ["unfinished", None]]
    for name in ("f.png", "f.pdf", "f.svg"):
        save_results(Results("Title", ["method", "worst"], rows), Path(name))
    assert Path("f.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in Path("f.svg").read_text("utf-8")
    drawn = (np.asarray(Image.open("f.png").convert("RGB")) == (31, 119, 180)).all(axis=2)
    ends = np.flatnonzero(np.diff(drawn.any(axis=0)))
    np.testing.assert_allclose(np.interp(ends, ends[[0, -1]], [10, 90]), [10, 30, 50, 90], atol=1)


def test_an_unknown_ending_or_a_figure_of_nothing_is_refused():
    with pytest.raises(UserError, match=r"t\.xlsx names no format.*\.tex"):
        save_results(RESULTS, Path("t.xlsx"))
    with pytest.raises(UserError, match="no scores"):
        save_results(Results("Empty", ["method"], []), Path("t.png"))
    assert not list(Path().glob("t.*"))
