"""What a user asks of a build. Its fields are the options of `multiceleba build`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Suppress

from multiceleba._util.cli import Flag, option
from multiceleba._util.errors import UserError
from multiceleba._util.names import listed

Overlap = Literal["drop", "keep"]
NO_PEOPLE = "none"


@dataclass(frozen=True)
class BuildRequest:
    benchmark: Annotated[str | None, option("NAME", "multiceleba")] = None
    """A data set from `multiceleba list`. For a custom split, the same as --name."""
    biases: Annotated[str | None, option("A,B", "gender,age; for your own data, none")] = None
    """Attributes or columns that may be shortcuts. Young=1 also says which value goes with class 1."""
    source: Annotated[Path | None, option("PATH")] = None
    """A copy of the data set: a folder, a zip or a tar. With --table, where its paths start from."""
    mirror: Annotated[str | None, option("URL")] = None
    """Download from URL/<file name> in place of the built-in addresses."""
    labels_only: Flag = False
    """Leave out the images. That is enough for scoring."""
    partial: Flag = False
    """Build from the images at hand, even if some are missing."""
    ids: Annotated[Path | None, option("FILE")] = None
    """Use only the images listed in this file. `--ids sample` takes the fifth used by the shipped entries."""
    target: Annotated[str | None, option("NAME", "High_Cheekbones")] = None
    """The attribute to predict, or that column of your table."""
    guiding: Annotated[str | None, option("P,Q")] = None
    """Make a bias point to the right class in this share of training, such as 0.95: one, or one for each."""
    seed: Annotated[int | None, option("INT")] = None
    """Let --guiding draw images at random, not the first by name. It also seeds any split that is made."""
    table: Annotated[Path | None, option("FILE")] = None
    """Build from your own table of images and labels: CSV, xlsx, Parquet, or a Hugging Face folder."""
    folder: Annotated[Path | None, option("DIR")] = None
    """Build from your own folder with a subfolder for each class: DIR/cat, or DIR/train/cat."""
    image: Annotated[str | None, option("COLUMN")] = None
    """Your own data: the column of images, if it is not found by itself."""
    cut: Annotated[tuple[str, ...], option("COLUMN=RULE ...", "at the median")] = ()
    """Your own data: cut numbers into bands, at edges (age=40,60) or quantiles (age=q4), or age=none."""
    unknown: Annotated[str | None, option("A,B")] = None
    """Your own data: spellings of an unknown bias label, beside a blank, NA or ?. For one column: sex=9."""
    known: Annotated[str | None, option("A,B")] = None
    """Your own data: spellings that are real values though they look unknown, such as NA, None or -1."""
    drop_classless: Flag = False
    """Your own data: leave out the rows whose class is empty."""
    fit: Annotated[Literal["crop", "pad", "stretch"] | None, option(default="pad")] = None
    """Your own data: make images square by keeping the centre, adding borders, or stretching."""
    person: Annotated[str | None, option("COLUMN")] = None
    """Your own data: a column that says whom each image shows, if not named like patient_id; or none."""
    overlap: Annotated[Overlap | None, option(default="refuse")] = None
    """Your own data: if a person or image is in two splits, drop it from the earlier one, or keep it."""
    select_on_test: Flag = False
    """Other data sets: validate on the test split, as some papers do. Reports say so."""
    name: Annotated[str | None, option("NAME")] = None
    """The name to store it under. The default is made from the other options."""
    replace: Flag = False
    """Replace a benchmark of that name even if that loses its images or changes its labels."""
    in_memory: Suppress[Any] = None
    """A table that is no file."""

    @property
    def is_own_data(self) -> bool:
        return bool(self.table or self.folder) or self.in_memory is not None

    @property
    def shares(self) -> tuple[float, ...] | None:
        try:
            return None if self.guiding is None else tuple(map(float, listed(self.guiding) or [self.guiding]))
        except ValueError:
            raise UserError(
                f"--guiding takes fractions such as 0.953 or 0.95,0.9, not {self.guiding!r}."
            ) from None

    @property
    def bias_names(self) -> list[str]:
        """Without the values of a request such as `gender,Young=1`."""
        return [part.partition("=")[0] for part in listed(self.biases or "")]

    @property
    def person_column(self) -> str | None:
        return None if self.person == NO_PEOPLE else self.person

    def derived_name(self, *parts: str) -> str:
        """A name that differs whenever the draw does, such as `celeba-smiling-gender0-age1-0.953`."""
        drawn = [] if self.seed is None else [f"seed{self.seed}"]
        return "-".join([*parts, *map(str, self.shares or ()), *drawn]).lower()
