from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from multiceleba import UserError
from multiceleba.sources.embedded import batches_in, embedded_images
from multiceleba.sources.images import ImageSource, open_images

CONTENTS = {f"{n}.jpg": None if n == 7 else b"image %d" % n for n in range(600)}
TABLE = pa.table({"image": [{"bytes": data, "path": name} for name, data in CONTENTS.items()]})


def as_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def extracted(*paths):
    found = embedded_images(partial(batches_in, *paths), "image", list(CONTENTS), Path("root"))
    images = open_images(ImageSource(str(found.path)), found.index.reset_index(names="image_id"))
    return {name: images.encoded(row) for row, name in enumerate(found.index.index)}


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather, as_stream])
def test_each_id_gets_its_own_rows_bytes_even_after_damage_to_the_copy(write):
    write(TABLE[:290], "a")
    write(TABLE[290:], "b")
    expected = {name: data for name, data in CONTENTS.items() if data}
    assert extracted(Path("a"), Path("b")) == expected
    (copy,) = Path("root/extracted").iterdir()
    copy.write_bytes(copy.read_bytes().replace(b"image 599", b"image 000"))
    assert extracted(Path("a"), Path("b")) == expected


def test_a_file_that_is_cut_short_is_named():
    pq.write_table(TABLE, "a.parquet")
    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes()[:-9])
    with pytest.raises(UserError, match=r"a\.parquet is not a whole Parquet"):
        extracted(Path("a.parquet"))
