"""CelebA as the Hugging Face Hub has it: Parquet files with the images inside, in any order."""

import re
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from multiceleba._util.errors import UserError
from multiceleba._util.names import ID_COLUMNS, fold
from multiceleba.datasets.celeba.pictures import Pictures
from multiceleba.sources.embedded import batches_in, embedded_images, holds_images
from multiceleba.sources.images import FoundImages
from multiceleba.sources.tree import Tree

_SPLITS = {"train": 0, "val": 1, "test": 2}
_NAME = r"(?i)(?:^|[/\\])(\d{6})(\.jpg|\.png)$"


class Shards:
    def __init__(self, folder: Tree, root: Path) -> None:
        self._folder, self._root = folder, root
        self._paths = [Path(str(folder), name) for name in sorted(_parquet_files(folder))]

    @classmethod
    def below(cls, top: Tree, root: Path) -> Shards | None:
        """Those in the shallowest folder that has any. The root has our own."""
        folders = top.folders_with(fits=lambda tree: _parquet_files(tree) and not _is_in(tree, root))
        if len(folders) > 1:
            raise UserError(f"Both {folders[0]} and {folders[1]} have Parquet files. Pass one as --source.")
        if folders and top.path.is_file():
            raise UserError(f"{top.path} holds Parquet files. Unpack it.")
        return cls(folders[0], root) if folders else None

    def __str__(self) -> str:
        return f"the Parquet files in {self._folder}"

    @cached_property
    def table(self) -> pd.DataFrame:
        """All but the images' bytes, with `image_id`, and the `split` that each file's name gives, if any."""
        table = pd.concat(map(_without_images, self._paths), ignore_index=True)
        candidates = (name for name in table if name == "image_path" or fold(name) in ID_COLUMNS)
        parts = (table[name].astype(str).str.extract(_NAME) for name in candidates)
        if (named := next((part for part in parts if part[0].notna().all()), None)) is None or table.empty:
            raise UserError(
                f"Found {self}, but they lack CelebA's file names, such as 000001.jpg. The benchmarks choose "
                "images by name, and such copies may be shuffled. Use another copy, or leave out --source "
                "to download the original."
            )
        names = named[0] + named[1].str.lower()
        if len(repeated := names[named[0].duplicated()]):
            raise UserError(f"Found {self}, but they have {repeated.iloc[0]} more than once.")
        labels = table.drop(columns=[name for name in table if fold(name) in ID_COLUMNS])
        return labels.assign(image_id=names)

    def pictures(self) -> Pictures:
        ids, column = self.table["image_id"].tolist(), _image_column(self._paths[0])
        found = embedded_images(partial(batches_in, *self._paths), column, ids, self._root)

        def find(names: list[str]) -> FoundImages:
            return FoundImages(found.path, found.index[found.index.index.isin(names)])

        return Pictures(str(self), ids, PurePosixPath(ids[0]).suffix, find)


def _without_images(path: Path) -> pd.DataFrame:
    try:
        images = _image_column(path)
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            columns = [name for name in file.schema_arrow.names if name != images] + [f"{images}.path"]
            rows: pd.DataFrame = file.read(columns).flatten().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file. Download it again. ({error})") from error
    split = re.search("|".join(_SPLITS), path.name.lower())
    return rows.rename(columns={f"{images}.path": "image_path"}).assign(
        split=_SPLITS[split[0]] if split else np.nan
    )


def _image_column(path: Path) -> str:
    names = [field.name for field in pq.read_schema(path) if holds_images(field.type)]
    if not names:
        raise UserError(f"{path} is a Parquet file without images. Pass CelebA's folder as --source.")
    return str(names[0])


def _parquet_files(folder: Tree) -> list[str]:
    return [
        name for name, is_folder in folder.children.items() if name.endswith(".parquet") and not is_folder
    ]


def _is_in(folder: Tree, root: Path) -> bool:
    return folder.path.is_relative_to(root.absolute() / "benchmarks")
