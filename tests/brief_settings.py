"""Settings that cut the methods' first stages and side networks down to a test's size."""

BRIEF = {
    "afr": {"head_steps": 6},
    "cdvg": {"translator_steps": 10, "translator_size": 8, "translator_width": 4, "residual_blocks": 1},
    "cnc": {"first_epochs": 0.4},
    "eiil": {"first_epochs": 0.4},
    "jtt": {"first_epochs": 0.4},
    "lwbc": {"byol_epochs": 0.4, "members": 3},
    "pgi": {"first_epochs": 0.4, "partition_steps": 3},
    "probe-adjustment": {"zoom_after": 0.5},
    "rebias": {"bias_model": "pixelnet"},
    "self": {"head_steps": 3},
    "softcon": {"bias_model": "pixelnet", "first_share": 1.0, "rarity_cap": 10},
    "ssa": {"fold_share": 1.0, "folds": 2},
    "ula": {"proxy_epochs": 0.4},
    "xrm": {"twin_steps": 6, "twin_rates": (1e-3, 1e-2)},
}
