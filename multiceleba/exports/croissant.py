"""Croissant 1.0 metadata (MLCommons), with the table of labels that it describes."""

import hashlib
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from multiceleba._util.files import to_json
from multiceleba._util.names import OFFICIAL
from multiceleba.benchmark.benchmark import Split
from multiceleba.datasets.celeba.download import HOME_PAGE

_TABLE = "labels.parquet"
_CITATION = (
    "Kim, Kang, Ahn, Ok and Kwak. Improving Robustness to Multiple Spurious Correlations by "
    "Multi-Objective Optimization. ICML 2024."
)
_TERMS = (
    "citeAs", "column", "extract", "field", "fileProperty", "fileObject", "fileSet", "format", "includes",
    "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet", "references", "regex",
    "repeated", "replace", "separator", "source", "subField", "transform",
)  # fmt: skip
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in _TERMS},
}


def write(splits: list[Split], folder: Path) -> None:
    record, grouping = splits[0].benchmark.record, splits[0].grouping
    table = pd.concat([split.metadata().assign(split=split.name) for split in splits])
    table.to_parquet(folder / _TABLE, index=False)
    labels = {"target": grouping.target} | {bias.name: bias for bias in grouping.biases}
    meanings = {
        "image_id": "The image's file, relative to the folder of images.",
        "group": f"G (guiding) or C (conflicting) for each of: {', '.join(grouping.bias_names)}.",
        "cell": "One class within one group. It is -1 if a bias label is unknown, which is -1 too.",
        "split": "train, val or test.",
    } | {name: "; ".join(f"{i}: {value}" for i, value in enumerate(a.values)) for name, a in labels.items()}
    metadata: dict[str, Any] = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": record.name,
        "description": f"{record.title}: predict {record.target.name} "
        f"despite {', '.join(grouping.bias_names) or 'biases that are not labelled'}. "
        f"The images are not included. Fingerprint {record.fingerprint}.",
        "version": f"{record.format_version}.0.0",
        "datePublished": date.today().isoformat(),
        "distribution": [
            {
                "@type": "cr:FileObject",
                "@id": _TABLE,
                "name": _TABLE,
                "contentUrl": _TABLE,
                "encodingFormat": "application/x-parquet",
                "sha256": hashlib.sha256((folder / _TABLE).read_bytes()).hexdigest(),
            }
        ],
        "recordSet": [
            {
                "@type": "cr:RecordSet",
                "@id": "labels",
                "name": "labels",
                "field": [
                    _field(position, table[name], meanings[name])
                    for position, name in enumerate(table.columns)
                ],
            }
        ],
    }
    if record.provenance.is_celeba:
        metadata |= {"license": HOME_PAGE, "url": HOME_PAGE}
    if record.name == OFFICIAL:
        metadata["citeAs"] = _CITATION
    (folder / "croissant.json").write_bytes(to_json(metadata))


def _field(position: int, column: pd.Series, meaning: str) -> dict[str, Any]:
    name = str(column.name)
    key = name if name.isascii() and name.isidentifier() else f"column-{position}"
    return {
        "@type": "cr:Field",
        "@id": f"labels/{key}",
        "name": key,
        "description": meaning,
        "dataType": "sc:Integer" if pd.api.types.is_integer_dtype(column) else "sc:Text",
        "source": {"fileObject": {"@id": _TABLE}, "extract": {"column": name}},
    }
