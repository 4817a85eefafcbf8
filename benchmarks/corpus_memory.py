"""The peak memory of loading a corpus of COCO's size, in its two layouts.

python benchmarks/corpus_memory.py
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from measuring import measure

IMAGES, CAPTIONS = 123_287, 616_767
LOAD = """
import sys
from cutline.corpus.reader import read_corpus
examples = read_corpus(sys.argv[1]).examples
print(f"{len(examples):,} images, {sum(len(it.captions) for it in examples):,} captions")
"""


def write_corpora(folder: Path) -> list[Path]:
    """With every field that the real files have, since a reader must get past them all."""
    rng, words = random.Random(0), [f"w{number}" for number in range(10_000)]
    names = [f"COCO_train2014_{image:012}.jpg" for image in range(IMAGES)]
    (folder / "train2014").mkdir()
    for name in names:
        (folder / "train2014" / name).touch()
    annotations = [
        {"image_id": number % IMAGES, "id": number, "caption": " ".join(rng.choices(words, k=10))}
        for number in range(CAPTIONS)
    ]
    address = "http://images.example/train2014/"
    images = [
        {"license": 1, "file_name": name, "coco_url": address + name, "flickr_url": address + name}
        | {"height": 480, "width": 640, "date_captured": "2013-11-14 17:02:52", "id": image}
        for image, name in enumerate(names)
    ]
    coco, karpathy = folder / "captions_train2014.json", folder / "dataset_coco.json"
    coco.write_text(json.dumps({"images": images, "annotations": annotations}))

    rows = []
    for image, name in enumerate(names):
        own = annotations[image::IMAGES]
        sentences = [
            {"tokens": text.split(), "raw": text, "imgid": image, "sentid": it["id"]}
            for it in own
            if (text := str(it["caption"]))
        ]
        rows.append(
            {"filepath": "train2014", "filename": name, "imgid": image, "cocoid": image}
            | {"split": "train", "sentids": [it["id"] for it in own], "sentences": sentences}
        )
    karpathy.write_text(json.dumps({"images": rows, "dataset": "coco"}))
    return [coco, karpathy]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for path in write_corpora(Path(scratch)):
            run = measure(sys.executable, "-c", LOAD, path)
            print(
                f"{path.name} ({path.stat().st_size / 1e6:.0f} MB): {run.output} in "
                f"{run.seconds:.1f} s, peak {run.megabytes:.0f} MB"
            )
