"""CelebA: finding and reading a copy, its download, and a synthetic stand-in."""
