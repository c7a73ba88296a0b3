"""Plain training on the mean loss."""

from dataclasses import dataclass

from reference_training.engine.method import Method


@dataclass
class ERM(Method, name="erm", distributed=True):
    # The paper exempts ERM from selection by the worst group, which would use bias labels.
    presets = {
        "paper": {"lr": 1e-3, "weight_decay": 1e-4, "select": "last"},
        "quick": {"select": "last"},
    }
    judged_by = "indist"
