"""Dropout that is cheap on a CPU, where drawing torch's own masks takes a tenth of a step."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Dropout):
    """It draws 16 bits for each unit, four at a time, so its rate is rounded to 1 in 65,536."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.p and inputs.is_cpu):
            return super().forward(inputs)
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        draws = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: inputs.numel()] >= dropped - _LEVELS // 2
        return inputs * (kept.view(inputs.shape).to(inputs.dtype) * (_LEVELS / (_LEVELS - dropped)))
