"""The table of encoder families, and the encoders that have a short name. It needs no torch.

A new family is a file in `networks/backbones/` and a row in `FAMILIES`. Nothing else names one.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

SMALL_ENCODER = "facebook/dinov2-small"

Config = Mapping[str, Any]
"""An encoder's `config.json`. Empty for one that has none."""


def of_the_image_tower(config: Config) -> Config:
    """A model of pictures and text describes each tower apart."""
    own: Config = config.get("vision_config", config)
    return own


class VitLayout(NamedTuple):
    """How a vision transformer is built, so that `inference/vit.py` can build it again.

    Each part is a pattern for the end of its tensors' keys: as published, or as `transformers`
    renames them.
    """

    defaults: Config
    """What its configuration means by leaving out the heads, the epsilon or the activation."""
    patches: str
    positions: str
    class_token: str | None
    block: str
    """What comes before a block's number. The next four parts are a block's."""
    norms: tuple[str, str]
    attention: tuple[str, str, str, str]
    """The query, key, value and output layers."""
    feed_forward: tuple[str, str]
    scales: tuple[str, str] | None
    last_norm: str
    head: str | None = None
    """Where there is no class token, the layer that pools the tokens by attention."""
    tower: str = ""
    """What its keys start with, in a file that holds other networks too."""
    has_loud_tokens: bool = False
    """Whether a few tokens' feed-forward activations dwarf the others', which int8 would lose."""


class EncoderFamily(NamedTuple):
    title: str
    backbone: str
    """Its class, built from the configuration, the settings, the tensors and their path."""
    recognises: Callable[[Config], bool]
    width: Callable[[Config], int | None]
    vit: VitLayout | None = None
    knows_text: bool = False
    """Whether it is published with a text encoder into the space of its embeddings."""


FAMILIES = (
    EncoderFamily(
        "timm",
        "cutline.networks.backbones.timm_model:TimmModel",
        recognises=lambda config: "architecture" in config,
        width=lambda config: config.get("num_features"),
    ),
    EncoderFamily(
        "DINOv2",
        "cutline.networks.backbones.dinov2:Dinov2",
        recognises=lambda config: config.get("model_type") == "dinov2",
        width=lambda config: config.get("hidden_size", 768),
        vit=VitLayout(
            defaults={"num_attention_heads": 12, "layer_norm_eps": 1e-6, "hidden_act": "gelu"},
            patches="patch_embeddings.projection",
            positions="position_embeddings",
            class_token="cls_token",
            block="layer",
            norms=("norm1", "norm2"),
            attention=("(query|q_proj)", "(key|k_proj)", "(value|v_proj)", "(output.dense|o_proj)"),
            feed_forward=("mlp.fc1", "mlp.fc2"),
            scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
            last_norm="layernorm",
        ),
    ),
    EncoderFamily(
        "SigLIP",
        "cutline.networks.backbones.siglip:Siglip",
        recognises=lambda config: config.get("model_type") in ("siglip", "siglip_vision_model"),
        width=lambda config: of_the_image_tower(config).get("hidden_size", 768),
        vit=VitLayout(
            defaults={
                "num_attention_heads": 12,
                "layer_norm_eps": 1e-6,
                "hidden_act": "gelu_pytorch_tanh",
            },
            patches="embeddings.patch_embedding",
            positions="position_embedding.weight",
            class_token=None,
            block="layers",
            norms=("layer_norm1", "layer_norm2"),
            attention=("q_proj", "k_proj", "v_proj", "out_proj"),
            feed_forward=("mlp.fc1", "mlp.fc2"),
            scales=None,
            last_norm="post_layernorm",
            head="head",
            tower="vision_model.",
            has_loud_tokens=True,
        ),
        knows_text=True,
    ),
    EncoderFamily(
        "GoogLeNet",
        "cutline.networks.backbones.googlenet:GoogLeNet",
        recognises=lambda config: not config,
        width=lambda config: None,
    ),
)
REBUILT_FAMILIES = " and ".join(family.title for family in FAMILIES if family.vit)


def family_of(config: Config) -> EncoderFamily | None:
    return next((family for family in FAMILIES if family.recognises(config)), None)


def vit_layout_of(keys: Collection[str]) -> VitLayout | None:
    """From a model's list of its encoder's tensors, so that a warm start reads no other file."""
    for family in FAMILIES:
        if family.vit and any(key.endswith(f"{family.vit.patches}.weight") for key in keys):
            return family.vit
    return None


class EncoderSize(NamedTuple):
    parameters: int | None
    channels: int
    embedding: int


class Tower(NamedTuple):
    """The tensors that captioning needs, of a file that holds more. They lie side by side there."""

    prefix: str
    sha256: str
    """Of the file that `model/tower.py` makes of them."""


class KnownEncoder(NamedTuple):
    source: str
    size: EncoderSize
    gigaflops: float
    """For a picture of 224 pixels."""
    stride: int = 32
    revision: str | None = None
    shape: Config | None = None
    """What rebuilding needs of its configuration, so that captioning fetches the weights alone."""
    url: str | None = None
    """Of weights that aren't on the hub, and have no configuration. It ends in their hash."""
    tower: Tower | None = None
    registers: tuple[int, ...] = ()
    """The patches, row by row, whose tokens it uses as scratch space in every picture."""


# The tag `tv_in1k` marks torchvision's weights, which are those of the empirical study.
KNOWN_ENCODERS = {
    "dinov2-small": KnownEncoder(
        SMALL_ENCODER,
        EncoderSize(22_056_576, 384, 384),
        gigaflops=12.2,
        stride=14,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        shape={"model_type": "dinov2", "num_attention_heads": 6},
    ),
    "siglip2-base": KnownEncoder(
        "google/siglip2-base-patch16-224",
        EncoderSize(92_884_224, 768, 768),
        gigaflops=35.0,
        stride=16,
        revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        shape={"model_type": "siglip"},
        tower=Tower(
            "vision_model.", "deb38328ad092a7b208b63a43f99636465a394a32b86445ce005dbb68995a1ad"
        ),
        registers=(1, 13, 28, 41, 55, 153, 167),
    ),
    "googlenet": KnownEncoder(
        "googlenet",
        EncoderSize(5_599_904, 832, 1024),
        gigaflops=3.0,
        stride=16,
        url="https://download.pytorch.org/models/googlenet-1378be20.pth",
    ),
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
