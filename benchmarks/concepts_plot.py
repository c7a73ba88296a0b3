"""Draw the picture in docs/concepts.md, from made-up numbers.

python -m benchmarks.concepts_plot
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

GROUPS = {"GG": "both guide", "GC": "ground misleads", "CG": "colour misleads", "CC": "both mislead"}
MARKERS = {"circle": "o", "triangle": "^"}
COLOURS, GROUNDS = ("tab:orange", "tab:blue"), ("0.92", "0.25")  # The first of each goes with circles.
TRAINING_SIZES = np.array([[900, 45, 45, 10], [900, 45, 45, 10]])
ACCURACIES = np.array([[99, 80, 62, 30], [97, 76, 66, 42]])


def main():
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    tiles = figure.subplots(2, 4, subplot_kw={"xticks": [], "yticks": [], "frame_on": False, "aspect": 1})
    for (target, group), tile in np.ndenumerate(tiles):
        name, shape = list(GROUPS)[group], list(MARKERS)[target]
        colour, ground = (target if letter == "G" else 1 - target for letter in name)
        tile.add_patch(Rectangle((0, 0), 1, 1, color=GROUNDS[ground]))
        tile.plot(0.5, 0.5, MARKERS[shape], markersize=48, color=COLOURS[colour])
        tile.set(xlim=(0, 1), ylim=(0, 1))
        tile.set_xlabel(
            f"{TRAINING_SIZES[target, group]} in training\n{ACCURACIES[target, group]}% right in testing"
        )
        if target == 0:
            tile.set_title(f"{name} = {ACCURACIES[:, group].mean():.0f}\n{GROUPS[name]}", fontsize=11)
        if group == 0:
            tile.set_ylabel(f"class: {shape}", fontsize=11)
    metrics = {
        "indist": np.average(ACCURACIES, weights=TRAINING_SIZES),
        "unbiased": ACCURACIES.mean(),
        "worst": ACCURACIES.min(),
    }
    figure.supxlabel("        ".join(f"{name} = {value:.1f}" for name, value in metrics.items()))
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "concepts.png", dpi=100)


if __name__ == "__main__":
    main()
