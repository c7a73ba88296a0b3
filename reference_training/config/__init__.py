"""The settings that all methods share, the presets, and resolving them."""
