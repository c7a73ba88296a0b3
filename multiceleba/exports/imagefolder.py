"""A folder of images with metadata, for `datasets.load_dataset("imagefolder", data_dir=...)`."""

from pathlib import Path, PurePosixPath

from tqdm import tqdm

from multiceleba.benchmark.table import Split


def write(splits: list[Split], folder: Path) -> None:
    for split in splits:
        place = folder / ("validation" if split.name == "val" else split.name)
        place.mkdir()
        # `datasets` reads splits and labels into folder names, so ids that are paths become numbers.
        is_flat = not any("/" in image_id for image_id in split.ids)
        names = [i if is_flat else f"{row:07d}{PurePosixPath(i).suffix}" for row, i in enumerate(split.ids)]
        for row, name in enumerate(tqdm(names, split.name, unit="image", disable=None)):
            (place / name).write_bytes(split.images.encoded(row))
        split.metadata().assign(file_name=names).to_json(
            place / "metadata.jsonl", orient="records", lines=True
        )
