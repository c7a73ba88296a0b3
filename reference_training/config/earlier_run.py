"""The `weights` setting, where it names an earlier run."""

from pathlib import Path
from typing import Any

from multiceleba._util.errors import UserError
from multiceleba._util.files import from_json, read_limited
from multiceleba._util.user_files import names_function
from reference_training.config.schema import MAX_RECORD_BYTES, MODEL_FILE, RECORD_FILE

_DESCRIBING = ("model", "resolution", "input_scale", "grid")


def with_earlier_run(overrides: dict[str, Any]) -> dict[str, Any]:
    """A run's folder stands for its weights file, and for the settings that describe its backbone."""
    weights = overrides.get("weights")
    if not isinstance(weights, str) or not (folder := Path(weights)).is_dir():
        return overrides
    record = folder / RECORD_FILE
    if not (record.is_file() and (folder / MODEL_FILE).is_file()):
        raise UserError(f"{folder} holds no finished run. --weights takes one, or a safetensors file.")
    theirs = from_json(read_limited(record, MAX_RECORD_BYTES), dict, record).get("settings", {})
    described = {name: theirs[name] for name in _DESCRIBING if name in theirs}
    model = str(described.get("model"))
    if "model" not in overrides and (names_function(model) or model.startswith("module:")):
        raise UserError(
            f"{folder} was trained on the network {model!r}, and no code runs that you have not named. "
            "Name it again with --model."
        )
    return described | overrides | {"weights": str(folder / MODEL_FILE)}
