"""The layouts that cutline reads. A new one is a new file here and a row in this table."""

from collections.abc import Iterator
from pathlib import Path

from cutline.corpus.examples import Entry, Layout, Problem, Reading
from cutline.corpus.layouts import (
    coco,
    delimited,
    flickr,
    parquet,
    records,
    sidecar,
    webdataset,
    xmp,
)
from cutline.options import ReadOptions


def _is_metadata(path: Path, head: str, options: ReadOptions) -> bool:
    """Hugging Face's image folders have such a file in each split's folder."""
    return path.name.lower() in ("metadata.jsonl", "metadata.csv")


def _read_metadata(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    layout = delimited.LAYOUT if path.suffix.lower() == ".csv" else records.RECORDS
    return layout.read(path, options)


# In the order in which a file is tried against them.
LAYOUTS: dict[str, Layout] = {
    "parquet": parquet.LAYOUT,
    "webdataset": webdataset.LAYOUT,
    "imagefolder": Layout(_is_metadata, _read_metadata, sharded=True),
    "karpathy": coco.KARPATHY,
    "coco": coco.COCO,
    "instapic": records.INSTAPIC,
    "mapping": records.MAPPING,
    "jsonl": records.RECORDS,
    "flickr": flickr.LAYOUT,
    "csv": delimited.LAYOUT,
    "sidecar": sidecar.LAYOUT,
    "xmp": xmp.LAYOUT,
}
