"""`train --from` on 150 photos of products, whose captions have brands, prices and umlauts."""

import shutil
from argparse import Namespace
from pathlib import Path

from showing import show_mean

import cutline

_LEARNED, _TESTED = 15, 10
# Folders of the Grocery Store Dataset (Klasson, Zhang and Kjellström, WACV 2019).
# The captions are made up.
_CAPTIONS = {
    "Arla-Standard-Milk": "Arla® Mjölk, 3% fat, 1.5 l for $2.49!",
    "Oatly-Oat-Milk": "OATLY Havredryck: 100% oats, sizes S/M/L.",
    "Bravo-Orange-Juice": "Bravo Apelsin & Co. (1 l), now €1,99.",
    "God-Morgon-Apple-Juice": "God Morgon Äpple, 2-for-1 at ICA.",
    "Yoggi-Strawberry-Yoghurt": "Yoggi Jordgubb with 20% off, only $49.99!",
    "Arla-Sour-Cream": "Gräddfil from H&M's café, 12% fat.",
    "Granny-Smith": "Grüne Äpfel der Größe XL, 3,50 € je kg.",
    "Banana": 'Süße Chiquita-Bananen, "Klasse I".',
    "Red-Bell-Pepper": "Röd paprika #4088, 39:90 kr/kg.",
    "Avocado": "Hass avocados from México, 2 × $0.99.",
}


def run(asked: Namespace) -> None:
    if asked.groceries is None:
        print("This part needs --groceries.")
        return
    (data := asked.scratch / "shop").mkdir()
    for photo, caption in _photos(asked.groceries / "train", _LEARNED).items():
        shutil.copy(photo, data)
        (data / f"{photo.stem}.txt").write_text(caption, encoding="utf-8")
    model = cutline.train(data, f"{data}-adapted", from_model=asked.model).model
    tested = _photos(asked.groceries / "test", _TESTED)
    said = [it.text for it in cutline.Captioner.load(model).caption_many(tested)]
    pairs = list(zip(said, tested.values(), strict=True))
    show_mean("% that are the product's caption, exactly", [a == b for a, b in pairs], 100)
    show_mean("% that are some product's", [it in _CAPTIONS.values() for it in said], 100)
    print("".join(f"  {a!r}, for {b!r}\n" for a, b in pairs if a != b), end="")


def _photos(split: Path, most: int) -> dict[Path, str]:
    found = {}
    for product, caption in _CAPTIONS.items():
        photos = sorted(split.glob(f"**/{product}/*.jpg"))
        step = max(1, len(photos) // most)  # Neighbours in the list were taken moments apart.
        found |= dict.fromkeys(photos[::step][:most], caption)
    return found
