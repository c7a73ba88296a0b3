"""A benchmark in the forms that other tools read. Each module's `write` fills a new folder."""
