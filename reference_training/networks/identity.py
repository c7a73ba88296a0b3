"""What decides a backbone's initial weights and its code, beside its name."""

from pathlib import Path
from typing import Any

import torch
lazy import timm

from multiceleba._util.files import existing, sha256_of
from multiceleba._util.user_files import function_digest, is_users, names_function
from reference_training.config.schema import Config
from reference_training.networks import hub
from reference_training.networks.factories import Request, factory_of, make_backbone
from reference_training.networks.from_user import named_by_user
from reference_training.user_code.libraries import Digests
from reference_training.user_code.live import live_digest

NETWORK, LOCAL_NETWORK = "network", "network from a folder"
WEIGHTS_FILE = "weights file"


def backbone_digests(config: Config, size: int, given: Any) -> tuple[Digests, set[str]]:
    """Hashes of the network and of a weights file, and the installed packages that it uses."""
    digests: Digests = {}
    packages: set[str] = set()
    if not factory_of(config.model).is_fixed:
        digests[LOCAL_NETWORK if hub.is_local(config.model) else NETWORK], packages = _network(
            config, size, given
        )
    if config.weights:
        digests[WEIGHTS_FILE] = sha256_of(existing(Path(config.weights)))
    return digests, packages


def _network(config: Config, size: int, given: Any) -> tuple[str | None, set[str]]:
    """A hash of the backbone as it is made now, whatever files it is made from, and the packages it uses."""
    name, factory = config.model, factory_of(config.model)
    given = named_by_user(name if given is None else given) if factory.is_users else None
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        request = Request(size, config.pretrained and not config.weights, given=given)
        backbone: Any = make_backbone(name, request)[0]
    if not factory.is_users:
        blueprint = getattr(backbone, "blueprint", None)
        described = [blueprint, *map(getattr(backbone, "pretrained_cfg", {}).get, ("mean", "std"))]
        if timm.is_model(architecture := (blueprint or {}).get("architecture", name)):
            described.append(timm.models.model_entrypoint(architecture))  # The user may have registered it.
        # Random weights come from the run's seed.
        digest, packages = live_digest([described, backbone.state_dict() if request.pretrained else None])
        homes = {type(layer).__module__.partition(".")[0] for layer in backbone.modules()}
        return digest, packages | {home for home in homes if not is_users(home)}
    code, imported = function_digest(name) if names_function(name) else ("none", set())
    digest, packages = live_digest([code, backbone])
    return code and digest, packages | imported
