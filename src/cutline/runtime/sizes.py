"""How large a recipe's networks are, worked out without building them."""

from cutline.errors import RecipeError
from cutline.runtime.encoder_source import EncoderSource
from cutline.runtime.known_encoders import DEFAULT_ENCODER, EncoderSize, known_encoder
from cutline.settings import DecoderSettings, EncoderSettings


def encoder_size(settings: EncoderSettings) -> EncoderSize:
    size, is_dinov2 = _size_of(settings.name)
    return size._replace(channels=2 * size.channels) if is_dinov2 and settings.early_layer else size


def _size_of(name: str) -> tuple[EncoderSize, bool]:
    if known := known_encoder(name):
        return known.size, known.source == DEFAULT_ENCODER
    config, _ = EncoderSource.named(name).read_config()
    if "architecture" in config and "num_features" not in config:
        raise RecipeError(f"encoder.name: the configuration of {name} doesn't give its width")
    width = int(config.get("num_features") or config.get("hidden_size", 768))
    return EncoderSize(None, channels=width, embedding=width), "architecture" not in config


def check_heads(settings: DecoderSettings, channels: int) -> None:
    if settings.kind == "comic" and settings.projection == "none" and channels % settings.heads:
        raise RecipeError(
            f"decoder.heads: {settings.heads} heads don't divide the encoder's {channels} channels"
        )


def decoder_parameters(
    settings: DecoderSettings, symbols: int, channels: int, embedding: int
) -> int | None:
    """None for a class of the user's own. COMIC's are counted as its paper counts them."""
    if settings.is_imported:
        return None
    check_heads(settings, channels)
    n, m, k, r = settings.hidden, settings.embedding, settings.attention, channels
    output = (n * m if n != m else 0) if settings.share_embeddings else symbols * n
    if settings.kind == "transformer":
        layer = 8 * n * k + (2 * n + 1) * settings.feed_forward + 7 * n
        layers = layer * (1 if settings.share_layers else settings.layers)
        inputs = (n + 2) * (r + embedding) + 2 * n + (n * m if n != m else 0)
        return symbols * (m + 1) + output + inputs + layers + 2 * n
    if settings.kind == "show-tell":
        q, attention, start = 0, 0, 2 * n * (embedding + 1)
    elif settings.kind == "show-attend-tell":
        q, attention, start = r, k * (r + n + 2) + r * (n + 1), 2 * n * (r + 1)
    else:
        q = r if settings.projection == "none" else k
        attention = k * (r + n + 3) + 1 + (k * r if settings.projection == "untied" else 0)
        start = embedding * (n if settings.start == "hidden" else m + q)
    return symbols * (m + 1) + output + 4 * n * (m + q + n + 1) + attention + start
