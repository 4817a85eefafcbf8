"""Adding a user's names to a bank."""

from collections.abc import Callable, Sequence

from cutline.names.bank import Bank, Floats
from cutline.names.lists import read_entry

# Cosines of two names, less the centre. Above the first they are of one kind, and above the second
# they mean the same.
_ALIKE, _THE_SAME = 0.5, 0.7


def with_own_names(
    bank: Bank, entries: Sequence[str], embed: Callable[[Sequence[str]], Floats]
) -> Bank:
    """Each is said in the ways of the nearest name, and stands beside it."""
    known = {it.text for it, role in zip(bank.names, bank.roles, strict=True) if role == "own"}
    read = {name.text: (name, prompt) for name, prompt in map(read_entry, entries)}
    new = [it for text, it in read.items() if text not in known]
    if not new:
        return bank
    vectors = embed([prompt for _, prompt in new]) - bank.tensors["centre"]
    return bank
