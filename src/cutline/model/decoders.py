"""The table of decoders: what is known of each without torch. A new one is a file and a row."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from cutline.errors import RecipeError

if TYPE_CHECKING:  # A recipe checks its `decoder.kind` against this table.
    from cutline.recipe import DecoderSettings


class DecoderFamily(NamedTuple):
    network: str
    """Its class, which is built from the settings, V, r and z. The letters are `networks`'s."""
    parameters: Callable[["DecoderSettings", int, int, int], int]
    """From the same. It raises RecipeError if they don't go together."""
    has_heads: bool = False
    attends_ahead: bool = False
    """Whether a step's attention makes a context that only the next step reads."""
    own_keys: tuple[str, ...] = ()
    """A recipe's keys that a user is warned of setting for another decoder."""


def _comic(settings: "DecoderSettings", symbols: int, r: int, z: int) -> int:
    """As its paper counts them."""
    n, m, k = settings.hidden, settings.embedding, settings.attention
    if settings.projection == "none" and r % settings.heads:
        raise RecipeError(
            f"decoder.heads: {settings.heads} heads don't divide the encoder's {r} channels"
        )
    q = r if settings.projection == "none" else k
    attention = k * (r + n + 3) + 1 + (k * r if settings.projection == "untied" else 0)
    start = z * (n if settings.start == "hidden" else m + q)
    return _in_and_out(settings, symbols) + _lstm(settings, q) + attention + start


def _transformer(settings: "DecoderSettings", symbols: int, r: int, z: int) -> int:
    n, m, k = settings.hidden, settings.embedding, settings.attention
    layer = 8 * n * k + (2 * n + 1) * settings.feed_forward + 7 * n
    layers = layer * (1 if settings.share_layers else settings.layers)
    inputs = (n + 2) * (r + z) + 2 * n + (n * m if n != m else 0)
    return _in_and_out(settings, symbols) + inputs + layers + 2 * n


def _show_tell(settings: "DecoderSettings", symbols: int, r: int, z: int) -> int:
    return _in_and_out(settings, symbols) + _lstm(settings, 0) + 2 * settings.hidden * (z + 1)


def _show_attend_tell(settings: "DecoderSettings", symbols: int, r: int, z: int) -> int:
    n, k = settings.hidden, settings.attention
    attention, start = k * (r + n + 2) + r * (n + 1), 2 * n * (r + 1)
    return _in_and_out(settings, symbols) + _lstm(settings, r) + attention + start


def _in_and_out(settings: "DecoderSettings", symbols: int) -> int:
    """The embedding and the output layer."""
    n, m = settings.hidden, settings.embedding
    output = (n * m if n != m else 0) if settings.share_embeddings else symbols * n
    return symbols * (m + 1) + output


def _lstm(settings: "DecoderSettings", context: int) -> int:
    return 4 * settings.hidden * (settings.embedding + context + settings.hidden + 1)


DECODERS = {
    "comic": DecoderFamily(
        "cutline.networks.comic:Comic",
        _comic,
        has_heads=True,
        attends_ahead=True,
        own_keys=("decoder.projection", "decoder.start"),
    ),
    "transformer": DecoderFamily(
        "cutline.networks.transformer:Transformer", _transformer, has_heads=True
    ),
    "show-tell": DecoderFamily("cutline.networks.show_tell:ShowTell", _show_tell),
    "show-attend-tell": DecoderFamily(
        "cutline.networks.show_tell:ShowAttendTell", _show_attend_tell
    ),
}


def decoder_parameters(settings: "DecoderSettings", symbols: int, r: int, z: int) -> int | None:
    """None for a class of the user's own."""
    family = DECODERS.get(settings.kind)
    return family.parameters(settings, symbols, r, z) if family else None
