"""Adding a user's names to a bank."""

from collections.abc import Callable, Sequence

import numpy as np

from cutline.names.bank import NOTHING_BROADER, Bank, Floats, Group, rounded
from cutline.names.lists import read_entry

# The cosine of two names, less the centre, from which they are of one kind. Translations have more.
_ALIKE = 0.6


def with_own_names(
    bank: Bank, entries: Sequence[str], embed: Callable[[Sequence[str]], Floats]
) -> Bank:
    """Each stands beside the nearest of the bank's names, and is said in its ways."""
    listing = bank.listing
    known = {bank.names[it].text for it in listing.own}
    read = {name.text: (name, prompt) for name, prompt in map(read_entry, entries)}
    if not (new := [it for text, it in read.items() if text not in known]):
        return bank
    vectors = embed([prompt for _, prompt in new]) - bank.tensors["centre"]
    is_ours = bank.is_offered.copy()
    is_ours[list(listing.own)] = False
    ours = bank.vectors * (is_ours / np.linalg.norm(bank.vectors, axis=1))[:, None]
    names, own = list(bank.names), dict(listing.own)
    for (name, _), vector in zip(new, vectors, strict=True):
        likeness = ours @ vector / np.linalg.norm(vector)
        if likeness[nearest := int(likeness.argmax())] >= _ALIKE:
            twin = bank.names[nearest]
            own[len(names)] = nearest
            names.append(name._replace(broader=twin.broader, group=twin.group))
        else:
            own[len(names)] = None
            names.append(name._replace(broader=NOTHING_BROADER, group=len(listing.groups)))
    changes = {"names": tuple(names), "own": own, "groups": (*listing.groups, Group(role="thing"))}
    added = rounded("names", vectors)
    larger = {key: np.concatenate([bank.tensors[key], it]) for key, it in added.items()}
    return Bank(listing.model_copy(update=changes), {**bank.tensors, **larger})
