"""A tiny SigLIP that knows the drawn shapes, and a list of names for it."""

import random

from drawing import COLOURS, SHAPES, SIDE, TINY, draw, draw_many
from pretrained import SMALL, tiny_tokenizer

LIST = """
[shape]
broad = true
colours = true
names = "circle, square, cross"
"""


def save_knowing_siglip(folder):
    """Taught briefly to put a drawing near its colour and its shape, and away from the others."""
    import numpy as np
    import torch
    import transformers as hf

    torch.manual_seed(0)
    tokenizer = tiny_tokenizer(["photo", "shape", "several", "one"])
    sizes = SMALL | {"hidden_size": 32, "intermediate_size": 32}
    text = {"vocab_size": 20, "max_position_embeddings": 12, "bos_token_id": 1, "eos_token_id": 2}
    vision = {"image_size": SIDE, "patch_size": 16}
    network = hf.SiglipModel(
        hf.SiglipConfig(text_config=sizes | text, vision_config=sizes | vision)
    )
    asked = [*SHAPES, "shape", *(f"{it} shape" for it in (*COLOURS, "yellow"))]
    prompts = [f"this is a photo of a {it}." for it in asked]
    prompts += ["this is a drawing of a shape.", "this is a photo of several shapes."]
    prompts += ["this is a photo of one shape.", "this is a photo of an orange shape."]
    tokens = tokenizer(prompts, padding="max_length", max_length=12, return_tensors="pt")
    kinds, rng = [(colour, shape) for colour in COLOURS for shape in SHAPES], random.Random(0)
    wanted = torch.zeros(len(kinds), len(prompts))
    for row, (colour, shape) in zip(wanted, kinds, strict=True):
        row[[asked.index(shape), asked.index(f"{colour} shape")]] = 0.4
        row[[asked.index("shape"), prompts.index("this is a photo of one shape.")]] = 0.2
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(250):
        drawn = np.stack([draw(*kind, rng).resize((SIDE, SIDE)) for kind in kinds])
        pixels = torch.from_numpy(drawn).permute(0, 3, 1, 2) / 127.5 - 1
        outputs = network(tokens.input_ids, pixels)
        optimiser.zero_grad()
        (outputs.image_embeds @ outputs.text_embeds.T - wanted).square().mean().backward()
        optimiser.step()
    network.save_pretrained(folder)
    pictures = hf.SiglipImageProcessor(size={"height": SIDE, "width": SIDE})
    hf.SiglipProcessor(pictures, tokenizer).save_pretrained(folder)


def train_knowing_model(folder):
    """In `folder`/model. It sees circles and squares, and neither a cross nor that word."""
    import pytest

    import cutline

    save_knowing_siglip(folder / "encoder")
    (folder / "shapes.toml").write_text(LIST)
    for name, caption in draw_many(folder / "data", 135, seed=1).items():
        if "cross" in caption:
            (folder / "data" / name).unlink()
        else:
            (folder / "data" / name).with_suffix(".txt").write_text(f"There is {caption}.")
    settings = TINY | {"encoder.name": str(folder / "encoder"), "encoder.grid": 2}
    settings |= {"names.bank": "everyday", "names.plain": True, "self_critical.epochs": 1}
    with pytest.MonkeyPatch.context() as changes:
        changes.setattr("cutline.names.lists._EVERYDAY", folder)
        cutline.train(folder / "data", folder / "model", settings=settings)
