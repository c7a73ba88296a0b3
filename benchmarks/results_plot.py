"""Draw the first table of docs/results.md, so that its figures stand in one place.

python -m benchmarks.results_plot
"""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
PANELS = {"unbiased": "unbiased", "CC": "CC, which conflicts with both biases"}


def first_table():
    block = next(
        part for part in (DOCS / "results.md").read_text("utf-8").split("\n\n") if part.startswith("|")
    )
    header, _, *rows = ([cell.strip(" `*") for cell in line.split("|")[1:-1]] for line in block.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def main():
    rows = sorted(first_table(), key=lambda row: float(row["unbiased"].split()[0]))
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, 2, sharey=True), PANELS.items(), strict=True):
        for column, label, style in [
            (metric, "ours: the sample, quick preset", {"color": "C0"}),
            (f"paper's {metric}", "the paper's: full benchmark", {"color": "C1", "markerfacecolor": "none"}),
        ]:
            points = [(float(row[column].split()[0]), place) for place, row in enumerate(rows) if row[column]]
            axes.plot(*zip(*points, strict=True), "o", label=label, **style)
        axes.set_yticks(range(len(rows)), [row["method"] for row in rows])
        axes.set(title=title, xlabel="test accuracy (%)")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(DOCS / "images" / "results.png", dpi=110)


if __name__ == "__main__":
    main()
