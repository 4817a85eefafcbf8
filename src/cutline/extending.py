"""What a decoder of one's own is written with. This module is public, and needs torch."""

from cutline.networks.decoder import Decoder, DecoderSpec
from cutline.search import State

__all__ = ["Decoder", "DecoderSpec", "State"]
