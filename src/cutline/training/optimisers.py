"""Which optimiser takes which of a stage's parameters."""

from collections.abc import Mapping

import torch
from torch import nn

from cutline.recipe import Recipe
from cutline.training.hardware import Hardware
from cutline.training.muon import Muon

ENCODER_PREFIX = "encoder:"
"""Marks the encoder's among the names of a stage's parameters."""

# Their rows are symbols, of which a batch sees few.
_BY_SYMBOL = ("embed.weight", "output.weight")


def optimisers_for(
    parameters: Mapping[str, nn.Parameter], recipe: Recipe, hardware: Hardware
) -> list[torch.optim.Optimizer]:
    """A group's `pace` is its share of the stage's learning rate."""
    settings, tuning = recipe.train, recipe.fine_tune
    encoder, matrices, others = [], [], []
    for key, parameter in parameters.items():
        if key.startswith(ENCODER_PREFIX):
            encoder.append(parameter)
        elif settings.optimiser == "muon" and parameter.ndim == 2 and key not in _BY_SYMBOL:
            matrices.append(parameter)
        else:
            others.append(parameter)
    slower = tuning.encoder_learning_rate / tuning.learning_rate
    paces = ((others, 1.0), (encoder, slower))
    groups = [{"params": own, "pace": pace} for own, pace in paces if own]
    optimisers: list[torch.optim.Optimizer] = []
    if groups:
        # Adam adds weight_decay · θ to the gradient, and the gradient of λ‖θ‖² is 2λθ.
        adam = torch.optim.Adam(
            groups, eps=settings.adam_epsilon, weight_decay=2 * settings.l2, fused=True
        )
        optimisers.append(adam)
    if matrices:
        dtype = torch.bfloat16 if hardware.precision == "bfloat16" else torch.float32
        optimisers.append(Muon(matrices, settings.weight_decay, dtype))
    return optimisers
