"""`multiceleba analyze`"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from multiceleba._util import cli
from multiceleba._util.errors import UserError
from multiceleba._util.names import OFFICIAL
lazy from multiceleba._util.files import to_json, write_atomically
lazy from multiceleba.benchmark import store
lazy from multiceleba.reports.curves import curves_png
lazy from multiceleba.reports.shortcuts import format_analysis
lazy from multiceleba.shortcuts.analysis import Analysis
lazy from multiceleba.shortcuts.cues import TARGET_CUE
lazy from multiceleba.shortcuts.screen import screen
lazy from reference_training.runs.probe import run_probe

log = logging.getLogger("multiceleba.analyze")


def analyze(
    biases: cli.Biases = None,
    out: Annotated[Path | None, cli.option("DIR", "analysis/BENCHMARK")] = None,
    json: cli.Json = False,
    no_probe: cli.Flag = False,
    model: Annotated[str, cli.option("NAME")] = "resnet18",
    no_pretrained: cli.Flag = False,
    weights: Annotated[str | None, cli.option("FILE")] = None,
    resolution: int = 112,
    steps: int = 100,
    seed: int = 0,
    device: cli.Device = None,
    benchmark: cli.BenchmarkName = OFFICIAL,
    root: cli.Root = None,
) -> None:
    """Find out which attributes are shortcuts.

    It screens the labels for attributes that go with the class. Then it trains a network, the probe, on the
    images whose biases all point to the right class, to see whether it learns a bias or the class.

    Args:
        out: Where to write cues.png, attributes.txt and analysis.json.
        no_probe: Only screen the labels. That trains nothing, and needs no images.
        model: The probe's network, as for `multiceleba train`.
        no_pretrained: Start from random weights, not the Hub's.
        weights: A safetensors file to start from, in place of the Hub's weights.
        resolution: The images' side in pixels.
        steps: Training steps, of 128 images each.
        seed: The probe's seed.
    """
    built = store.load(benchmark, root)
    if not built.record.attributes:
        raise UserError(f"{built.record.title} has no bias labels, so there is nothing to analyse.")
    screened = screen(built.split("train", biases))
    out = out or Path("analysis", built.record.folder_name + ("-screen" if no_probe else ""))
    preference = None
    if not no_probe:
        network = {
            "model": model,
            "pretrained": not no_pretrained,
            "weights": weights,
            "resolution": resolution,
        }
        preference = run_probe(
            built, device, biases=biases, steps=steps, eval_every=max(1, steps // 5), seed=seed, **network
        )
    analysis = Analysis(built.record, screened, preference)
    text, data = format_analysis(analysis), to_json(analysis.to_dict())
    write_atomically(out / "attributes.txt", f"{text}\n".encode())
    write_atomically(out / "analysis.json", data)
    if preference:
        curves = preference.curves
        lines = {cue: [scores[cue] for scores in curves.values()] for cue in analysis.cues}
        title = f"Preference probe on {analysis.title}"
        write_atomically(
            out / "cues.png",
            curves_png(list(curves), lines, title, "cue score on validation (%)", TARGET_CUE),
        )
    log.info("Wrote the analysis to %s", out)
    print(data.decode().rstrip() if json else text)


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("analyze", analyze, arguments)


if __name__ == "__main__":
    main()
