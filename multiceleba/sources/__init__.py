"""Raw files: verified downloads, finding a copy on disk, reading images in place."""
