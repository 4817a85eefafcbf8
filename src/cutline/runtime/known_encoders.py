"""The encoders that have a short name, and what is known of them without their weights."""

from typing import NamedTuple

DEFAULT_ENCODER = "facebook/dinov2-small"
GOOGLENET = "googlenet"


class EncoderSize(NamedTuple):
    parameters: int | None
    channels: int
    embedding: int


class KnownEncoder(NamedTuple):
    source: str
    size: EncoderSize
    gigaflops: float
    """For a picture of 224 pixels."""
    stride: int = 32
    revision: str | None = None


# The tag `tv_in1k` marks torchvision's weights, which are those of the empirical study.
KNOWN_ENCODERS = {
    "dinov2-small": KnownEncoder(
        DEFAULT_ENCODER,
        EncoderSize(22_056_576, 384, 384),
        gigaflops=12.2,
        stride=14,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    ),
    GOOGLENET: KnownEncoder(GOOGLENET, EncoderSize(5_599_904, 832, 1024), 3.0, 16),
    "resnet-18": KnownEncoder("timm/resnet18.a1_in1k", EncoderSize(11_176_512, 512, 512), 3.6),
    "resnet-50": KnownEncoder("timm/resnet50.a1_in1k", EncoderSize(23_508_032, 2048, 2048), 8.2),
    "resnet-101": KnownEncoder("timm/resnet101.tv_in1k", EncoderSize(42_500_160, 2048, 2048), 15.6),
    "vgg-19": KnownEncoder("timm/vgg19.tv_in1k", EncoderSize(20_024_384, 512, 512), 39.0),
    "densenet-121": KnownEncoder(
        "timm/densenet121.tv_in1k", EncoderSize(6_953_856, 1024, 1024), 5.7
    ),
    "mobilenet": KnownEncoder(
        "timm/mobilenetv2_100.ra_in1k", EncoderSize(2_223_872, 1280, 1280), 0.6
    ),
}


def known_encoder(name: str) -> KnownEncoder | None:
    """By its short name or its source's."""
    return next((it for short, it in KNOWN_ENCODERS.items() if name in (short, it.source)), None)
