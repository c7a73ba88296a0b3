import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from multiceleba.board import paper
from multiceleba.board.folders import entries_in
from multiceleba.board.ranking import rank
from multiceleba.predictions.writing import predictions_csv
from reference_training import train

HOSTILE = '<img src=x onerror="window.hacked=1"> | **b** [l](http://x.test) \x1b[31m\n# h </script>'
BOARD = Path("benchmarks", "leaderboard", "toy")


def edit(name, **changes):
    path = BOARD / name / "entry.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def ranked_on(benchmark):
    return rank(entries_in(BOARD), [], benchmark)


def test_tracks_ranks_and_ties(add, toy):
    for name, accuracy in {"weak": 0.6, "best": 0.85, "close": 0.845}.items():
        add(name, accuracy)
    add("unsaid", **{"bias-labels": "none"})
    add("blind", **{"bias-labels": "none", "validation-labels": "no"})
    add("large", backbone="vit")
    add("scratch", 0.5, pretraining="none")
    add("head", features=True)
    tracks = ranked_on(toy).tracks
    assert [(str(track), standings[-1].entry.name) for track, standings in tracks.items()] == [
        ("The paper's backbone, bias labels in training", "weak"),
        ("The paper's backbone, bias labels on validation only", "unsaid"),
        ("The paper's backbone, no bias labels", "blind"),
        ("Any other backbone, bias labels in training", "scratch"),
        ("Cached features, bias labels in training", "head"),
    ]
    assert [standing.ties_with_leader for standing in next(iter(tracks.values()))] == [False, True, False]


def test_the_ending_of_out_chooses_the_form(add, board, toy):
    with pytest.raises(SystemExit, match="no ranked entry"):
        board("show", "--out", "t.tex")
    add("entry", method="=A1 & b_c")
    add("blind", 0.6, **{"bias-labels": "none", "validation-labels": "no"})
    for name, start in {
        "t.tex": b"% Needs",
        "t.txt": b"Leaderboard",
        "t.md": b"# ",
        "t.pdf": b"%PDF",
    }.items():
        board("show", "--out", name)
        assert Path(name).read_bytes().startswith(start)
    assert r"1 & =A1 \& b\_c & $" in Path("t.tex").read_text("utf-8")
    board("show", "--out", "t.csv")
    read = pd.read_csv("t.csv")
    assert list(read.labels) == ["bias labels in training", "no bias labels"]
    assert list(read.method) == ["'=A1 & b_c", "blind"]
    assert list(read.unbiased) == pytest.approx([s.report["unbiased"] for s in ranked_on(toy).standings])
    with pytest.raises(SystemExit, match=r"t\.docx names no format"):
        board("show", "--out", "t.docx")
    assert not Path("t.docx").exists()


def test_check_recomputes_the_score(add, board, toy):
    test = toy.split("test")
    hits = [pd.Series(run == test.targets).groupby(test.cells).mean().mean() for run in add("entry", 0.6)]
    assert f"unbiased {100 * np.mean(hits):.1f} over 3 seeds" in board("check")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda toy: edit("entry", seeds=[0, 1, 1]), "seeds repeat"),
        (lambda toy: edit("entry", seeds=[0, 1]), "needs 3 to 30 seeds"),
        (lambda toy: edit("entry", seeds=[0, 1, 7]), "seed-7.csv.gz does not exist"),
        (lambda toy: edit("entry", fingerprint="0" * 64), "other images or labels"),
        (lambda toy: edit("entry", resolution="large"), "$.resolution"),
        (lambda toy: edit("entry", unbiased=99.9), "Unknown field"),
        (lambda toy: edit("entry", bias_labels=["gendr"]), "Did you mean gender"),
        (lambda toy: edit("entry", format_version=99), "Upgrade"),
        (
            lambda toy: shutil.copy(BOARD / "entry/seed-0.csv.gz", BOARD / "entry/seed-2.csv.gz"),
            "same predictions",
        ),
        (lambda toy: plant(toy, toy.split("test").targets), "label column High_Cheekbones"),
        (lambda toy: plant(toy, 1 - toy.split("test").rows["label:Male"]), "label column gender (Male)"),
    ],
)
def test_a_broken_rule_fails_the_check_and_is_not_ranked(add, board, toy, spoil, reason):
    add("entry")
    add("fine")
    spoil(toy)
    with pytest.raises(SystemExit, match="refused 1 folder"):
        board("check")
    ranked = ranked_on(toy)
    assert reason in ranked.refused["entry"]
    assert [standing.entry.name for track in ranked.tracks.values() for standing in track] == ["fine"]


def plant(toy, classes):
    (BOARD / "entry/seed-1.csv.gz").write_bytes(gzip.compress(predictions_csv(toy.split("test"), classes)))


def test_add_refuses_and_leaves_nothing(add):
    runs = add("entry")
    with pytest.raises(SystemExit, match="exists already"):
        add("entry")
    with pytest.raises(SystemExit, match="same predictions"):
        add("twice", runs=[*runs[:2], runs[0]])
    with pytest.raises(SystemExit, match="give --backbone, --code"):
        add("vague", backbone=None, code=None)
    assert [path.name for path in BOARD.iterdir()] == ["entry"]


def test_run_folders_describe_themselves(board, toy_root):
    small = {"root": toy_root, "benchmark": "toy", "model": "mlp", "resolution": 8, "steps": 9, "fits": 1}
    folders = [train("dfr-val", "quick", seed=seed, **small).folder for seed in (4, 5, 6)]
    board("add", *folders, "--name", "dfr")
    entry = json.loads((BOARD / "dfr/entry.json").read_text())
    assert (entry["seeds"], entry["bias_labels"], entry["resolution"]) == ([4, 5, 6], [], 8)
    assert re.search(r"on validation only\n.*dfr-val \(mlp, trains on validation\)", board("show"), re.DOTALL)
    other = train("dfr-val", "quick", seed=7, **small | {"steps": 2}).folder
    with pytest.raises(SystemExit, match="differ in more than the seed: steps 9 against 2"):
        board("add", *folders, other, "--name", "mixed")


def test_submitters_text_stays_text_in_the_terminal_and_markdown(add, board):
    add("entry", method=HOSTILE, notes=HOSTILE)
    assert "\x1b" not in board("show")
    html = MarkdownIt("commonmark").enable("table").render(board("show", "--format", "markdown"))
    assert html.count("&gt; | **b** [l](http://x.test) \\x1b[31m\\n# h &lt;/script&gt;</td>") == 3


def test_the_page_in_a_browser(add, board):
    browser_path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser_path is None:
        pytest.skip("no Chromium on PATH")
    add("first", 0.9)
    add("second", 0.7, method=HOSTILE, code="javascript:alert(1)")
    add("third", 0.05)
    board("show", "--out", "page.html")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=browser_path).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("page.html").absolute().as_uri())
        track = page.locator(".recomputed table")
        ranks = track.locator("td:first-child")
        assert "<img src=x" in track.locator("tbody tr").nth(1).inner_text()
        assert (page.evaluate("window.hacked"), page.locator("img, a").count(), len(requests)) == (None, 0, 1)
        for order in (["1", "2", "3"], ["3", "2", "1"]):
            track.get_by_role("button", name="indist").click()
            assert ranks.all_inner_texts() == order
        dots = [dot.bounding_box()["x"] for dot in page.locator("g circle").all()]
        assert dots[0] < dots[1] < dots[2]  # They moved with their rows.
        for width in (360, 1400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert track.locator("tbody td").nth(2).bounding_box()["x"] < width - 70  # The score is in view.


def test_the_papers_figures_stand_apart_and_only_beside_its_benchmark(official_root, cli, board):
    recomputed, reported = cli("leaderboard", "show", "--root", official_root).split("Reported in the paper")
    assert "82.9 ± 0.2" in reported
    assert "No entries yet" in recomputed
    assert "Reported" not in board("show")


def test_the_papers_rows_add_up_except_where_noted():
    _, text, note = paper.TABLES["Table 1: two biases"]
    for method, _, *cells in map(str.split, text.strip().splitlines()):
        unbiased, *groups = (float(cell.partition("±")[0]) for cell in cells[:5])
        assert abs(np.mean(groups) - unbiased) < 0.11 or f"{method}'s" in note
