"""A frozen backbone's features: computed once, kept under the root, and fed to a head."""
