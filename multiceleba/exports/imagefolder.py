"""A folder of images with metadata, for `datasets.load_dataset("imagefolder", data_dir=...)`."""

from pathlib import Path, PurePosixPath

from tqdm import tqdm

from multiceleba._util.names import IMAGE_ENDING
from multiceleba.benchmark.benchmark import Split
from multiceleba.sources.decoding import is_shown_as_stored
from multiceleba.sources.images import file_names


def write(splits: list[Split], folder: Path) -> None:
    for split in splits:
        place = folder / ("validation" if split.name == "val" else split.name)
        place.mkdir()
        # `datasets` reads splits and labels into folder names, so ids that are paths become numbers.
        files = [n if IMAGE_ENDING.search(n.lower()) else f"{n}.png" for n in file_names(split.rows).tolist()]
        is_flat = not any("/" in name for name in files) and len(set(files)) == len(files)
        names = [i if is_flat else f"{row:07d}{PurePosixPath(i).suffix}" for row, i in enumerate(files)]
        taken = set(names)
        for row, name in enumerate(tqdm(names, split.name, unit="image", disable=None)):
            if is_shown_as_stored(data := split.images.encoded(row), split.ids[row]):
                (place / name).write_bytes(data)
                continue
            # Other programs would read other pixels from the original, so they get ours, without loss.
            taken.remove(name)
            while names[row] in taken or not names[row].endswith(".png"):
                names[row] += ".png"
            taken.add(names[row])
            split.images[row].save(place / names[row], compress_level=1)
        split.metadata().assign(file_name=names).to_json(
            place / "metadata.jsonl", orient="records", lines=True
        )
