"""The shortcut analysis as text."""

from collections.abc import Sequence

from multiceleba._util.text import paragraphs, printable, table
from multiceleba.benchmark.record import both_names
from multiceleba.shortcuts.analysis import Analysis
from multiceleba.shortcuts.screen import Screened


def format_screen(results: Sequence[Screened]) -> str:
    """A few lines on why the biases in use qualify, and which other attributes would."""
    lines = ["Label screen:"]
    for result in results:
        if result.chosen:
            verdict = f"does not qualify ({result.rejection})" if result.rejection else "qualifies"
            overlap = (
                f"; agrees with {result.closest_bias} on {result.agreement:.1f}%" if result.agreement else ""
            )
            lines.append(
                f"  {_title(result)} {verdict}: guides {_shares(result)}% of the classes{overlap}; "
                f"smallest test cell {result.smallest_cell['test']:,}."
            )
    if others := [_title(result) for result in results if not result.chosen and not result.rejection]:
        lines.append(f"  Would also qualify: {', '.join(others)}.")
    return "\n".join(map(printable, lines)) if results else ""


def format_analysis(analysis: Analysis) -> str:
    rows = [
        [
            _title(result),
            f"{analysis.cues[result.name]:.1f}" if result.chosen and analysis.cues else "",
            _shares(result),
            f"{result.agreement:.1f} {result.closest_bias}" if result.closest_bias else "",
            " / ".join(f"{size:,}" for size in result.smallest_cell.values()),
            analysis.verdict(result),
        ]
        for result in analysis.ranked()
    ]
    ranking = sorted(analysis.cues, key=analysis.cues.__getitem__, reverse=True)
    cues = " > ".join(f"{name} {analysis.cues[name]:.1f}" for name in ranking)
    return paragraphs(
        printable(f"Shortcuts of {analysis.title}"),
        table(
            ["attribute", "cue", "guides %", "agrees %", "smallest cell", "verdict"], rows, numbers=(1, 2, 4)
        ),
        "guides: share of each class's training images with the guiding value. agrees: with a bias.\n"
        "smallest cell: in train / val / test, with the attribute added to the biases.",
        cues and printable(f"Trained on all-guiding images only, the network follows: {cues}"),
    )


def _title(result: Screened) -> str:
    others = "" if result.judged_on in ((), ("train",)) else f" [by {' and '.join(result.judged_on)}]"
    return both_names(result.name, result.original_name) + others


def _shares(result: Screened) -> str:
    shares = result.guiding_share
    return (
        " / ".join(f"{s:.1f}" for s in shares)
        if len(shares) <= 3
        else f"{min(shares):.1f} to {max(shares):.1f}"
    )
