"""Show, Attend and Tell, trained the usual way. The network is cutline's, weight for weight.

A batch is 80 captions drawn at random. Each brings its own picture through the encoder, and the
features are projected again at every step. Finished captions are skipped, as is usual too.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from cutline.networks.show_tell import ShowAttendTell


def loss_of(decoder: ShowAttendTell, features: Tensor, captions: Sequence[list[int]]) -> Tensor:
    """One row of `features` for each caption, longest first."""
    symbols = nn.utils.rnn.pad_sequence([torch.tensor(it) for it in captions], batch_first=True)
    symbols, mean = symbols.to(features.device), features.mean(dim=1)
    hidden, memory = decoder.first_hidden(mean), decoder.first_memory(mean)
    embedded, coverage = decoder.embed(symbols), features.new_zeros(features.shape[:2])
    logits, targets = [], []
    for step in range(symbols.shape[1] - 1):
        running = sum(len(caption) - 1 > step for caption in captions)
        own, hidden, memory = features[:running], hidden[:running], memory[:running]
        mixed = torch.relu(decoder.key(own) + decoder.query(hidden)[:, None])
        weights = torch.softmax(decoder.score(mixed), dim=1)
        context = torch.sigmoid(decoder.context_gate(hidden)) * (weights * own).sum(dim=1)
        gates = decoder.gates(torch.cat([embedded[:running, step], context, hidden], dim=1))
        write, candidate, forget, read = gates.chunk(4, dim=1)
        memory = torch.sigmoid(forget) * memory + torch.sigmoid(write) * torch.tanh(candidate)
        hidden = torch.sigmoid(read) * torch.tanh(memory)
        logits.append(decoder.output(decoder.dropout(hidden)))
        targets.append(symbols[:running, step + 1])
        coverage = coverage + nn.functional.pad(
            weights[:, :, 0], (0, 0, 0, len(captions) - running)
        )
    likelihood = nn.functional.cross_entropy(torch.cat(logits), torch.cat(targets))
    return likelihood + (1 - coverage).square().mean()


def update(
    decoder: ShowAttendTell,
    optimiser: torch.optim.Optimizer,
    features_of: Callable[[Sequence[bytes]], Tensor],
    batch: Sequence[tuple[bytes, list[int]]],
) -> int:
    keys, captions = zip(*sorted(batch, key=lambda it: -len(it[1])), strict=True)
    with torch.no_grad():
        features = features_of(keys)
    optimiser.zero_grad()
    (loss := loss_of(decoder, features, captions)).backward()
    optimiser.step()
    loss.item()
    return len(batch)
