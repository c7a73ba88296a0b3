"""A model's files, from the Hugging Face Hub or from a local folder. Only JSON and safetensors are read."""

from pathlib import Path
from typing import Any

lazy from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from multiceleba._util.errors import UserError
from multiceleba._util.files import from_json, read_limited

_MAX_JSON_BYTES = 64 << 20


def is_folder(source: str) -> bool:
    return Path(source).expanduser().is_dir()


def is_local(model: str) -> bool:
    """Whether a name such as `transformers:NAME` stands for a folder."""
    scheme, _, source = model.partition(":")
    return scheme in ("hf-hub", "transformers") and is_folder(source)


def find_file(source: str, name: str) -> Path | None:
    """None if the model has no such file. `source` is a folder, `OWNER/NAME` or `OWNER/NAME@REVISION`."""
    if is_folder(source):
        return path if (path := Path(source, name).expanduser()).is_file() else None
    repository, _, revision = source.partition("@")
    try:
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except errors.HFValidationError:
        raise UserError(f"{source} is neither a folder nor a name on the Hub, such as OWNER/NAME.") from None
    except Exception as error:  # The Hub's HTTP client raises its own kinds.
        # Offline, only the cache's note tells a file that does not exist from one that was never fetched.
        is_offline = isinstance(error, errors.LocalEntryNotFoundError)
        noted = is_offline and try_to_load_from_cache(repository, name, revision=revision or None)
        if noted or (isinstance(error, errors.EntryNotFoundError) and not is_offline):
            return None
        raise UserError(
            f"Cannot fetch {name} of {source} from the Hugging Face Hub: {error}\n"
            "Check the name. To train without a network, first run it once with one, or use local files."
        ) from error


def read_json(source: str, name: str) -> dict[str, Any]:
    """Empty if the model has no such file."""
    path = find_file(source, name)
    return from_json(read_limited(path, _MAX_JSON_BYTES), dict, path) if path else {}


def weights_file(source: str, name: str = "model.safetensors") -> Path:
    if not (path := find_file(source, name)):
        raise UserError(
            f"{source} has no {name}, and pickled weights can run code, so they are not read. "
            "Convert weights that you trust to safetensors, or pass --no-pretrained."
        )
    return path


def normalisation(source: str) -> dict[str, list[float]]:
    """The `mean` and `std` of a transformers model's image processor, if any, for values from 0 to 1."""
    options = read_json(source, "preprocessor_config.json")
    options = options or read_json(source, "processor_config.json").get("image_processor", {})
    if not options.keys() & {"image_mean", "do_normalize"}:
        return {}
    white = 255 * options.get("rescale_factor", 1 / 255) if options.get("do_rescale", True) else 255
    values = {"mean": 0, "std": 1}
    if options.get("do_normalize", True):
        values = {name: options.get(f"image_{name}", value) for name, value in values.items()}
    return {
        name: [part / white for part in (value if isinstance(value, list) else [value] * 3)]
        for name, value in values.items()
    }
