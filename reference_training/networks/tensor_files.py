"""Safetensors files, with a checksum and a record."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch

from multiceleba._util.errors import UserError
from multiceleba._util.files import BLANK_SEAL, existing, from_json, has_whole_seal, sealed, write_atomically


def packed(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """As safetensors takes them: tied weights apart."""
    return {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], record: Any) -> None:
    """Save tensors, with the file's checksum and `record` as JSON in its metadata."""
    # Under one key: several are stored in a random order, and equal runs should give equal files.
    text = msgspec.json.encode({"checksum": BLANK_SEAL} | msgspec.to_builtins(record)).decode()
    write_atomically(path, sealed(safetensors.torch.save(packed(tensors), {"multiceleba": text})))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], bytes]:
    """The tensors of any safetensors file, and its record if it is one of ours."""
    record, is_sealed = read_record(path)
    if is_sealed and not has_whole_seal(path.read_bytes()):
        raise UserError(f"{path} is damaged: its checksum is wrong. Copy it again, or repeat its run.")
    return safetensors.torch.load_file(path), record


def read_record(path: Path) -> tuple[bytes, bool]:
    """Also whether the file has a checksum."""
    try:
        with safetensors.safe_open(existing(path), framework="pt") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is not a whole safetensors file ({error}). Pickled weights (.pt, .pth) can run code, so "
            "they are not read: convert one you trust with safetensors.torch.save_file(torch.load(old), new)."
        ) from None
    record = from_json(metadata.get("multiceleba", "{}"), dict, path)
    # Either sign will do, since damage may have hit the other. Version 1 and foreign files have neither.
    is_sealed = bool(record.pop("checksum", None)) or "multiceleba-crc32" in str(metadata)
    return msgspec.json.encode(record), is_sealed
