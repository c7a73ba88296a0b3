"""Reports and data sets show as tables in a notebook, and the tutorial runs."""

import json
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from multiceleba import MultiCelebA, score

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.ipynb"


def rows_of(html):
    return [[cell.text for cell in row] for row in BeautifulSoup(html, "html.parser").find_all("tr")]


def test_a_report_is_tables_in_which_users_text_stays_text():
    name, value = "<script>x</script>", "<img src=x> & co"
    html = score([0, 0, 1, 1], [0, 0, 1, 0], {name: [value, "b", value, None]})._repr_html_()
    tags = {tag.name for tag in BeautifulSoup(html, "html.parser").find_all()}
    assert tags == {"div", "p", "br", "table", "thead", "tbody", "tr", "th", "td"}
    rows = rows_of(html)
    assert rows[0] == ["biases", name]
    assert next(row[1] for row in rows if row[0] == "accuracy").startswith("75.0 [")
    assert any(value in cell for row in rows for cell in row)


def test_a_data_set_is_a_table_of_its_cells(tiny_root):
    test = MultiCelebA("test", root=tiny_root, benchmark="toy")
    counted = test.metadata.groupby(["cell", "group"]).size()
    assert [(row[0], int(row[2])) for row in rows_of(test._repr_html_())[1:]] == [
        (group, size) for (_, group), size in counted.items()
    ]


def test_the_tutorial_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in json.loads(TUTORIAL.read_bytes())["cells"])


@pytest.mark.integration
def test_the_tutorial_runs_and_its_story_is_true():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(TUTORIAL, as_version=4)
    story = """
        assert plain.test["indist"] > 90 and plain.test["CC"] < 50
        assert min(better.test["unbiased"], own["unbiased"]) > plain.test["unbiased"] + 5
    """
    notebook.cells.append(nbformat.v4.new_code_cell(story))
    nbclient.execute(notebook, timeout=300)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("<table" in data.get("text/html", "") for data in shown) >= 5
    assert any("image/png" in data for data in shown)
    assert Path("tutorial/inspection.html").exists()
