"""Any timm model: its last map or its patches' tokens, and their mean or its class token."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cutline.errors import RecipeError, cause_of
from cutline.networks.backbones import Backbone
from cutline.recipe import EncoderSettings


def timm_hub_name(name: str) -> str | None:
    """Where the weights of a name in timm's own list are, with or without its tag."""
    import timm

    try:
        known = timm.is_model(name) and timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # An unknown tag.
        return None
    return (known.hf_hub_id or f"timm/{name}") if known else None


def timm_config(name: str) -> dict[str, Any] | None:
    """What its `config.json` would say, for a model in timm's own list."""
    import timm

    if timm_hub_name(name) is None:
        return None
    return {"architecture": name, "pretrained_cfg": timm.models.get_pretrained_cfg(name).to_dict()}


class TimmModel(Backbone):
    network: Any

    def __init__(
        self,
        config: dict[str, Any],
        asked: EncoderSettings,
        tensors: Mapping[str, Tensor],
        path: Path,
    ) -> None:
        import timm

        size = asked.image_size
        name, published = str(config["architecture"]), config.get("pretrained_cfg") or config
        if ":" in name or not timm.is_model(name):
            raise RecipeError(f"encoder.name: this timm has no architecture {name!r}")
        if published.get("fixed_input_size") and size != (own := published["input_size"][-1]):
            raise RecipeError(f"encoder.image_size: {name} takes only {own}, not {size}")
        arguments = config.get("model_args", {})
        if any(key.startswith(("pretrained", "checkpoint", "cache_dir")) for key in arguments):
            raise RecipeError(f"encoder.name: the configuration of {name} names other weights")
        super().__init__(timm.create_model(name, **arguments).eval())
        self.mean = tuple(published.get("mean", self.mean))
        self.std = tuple(published.get("std", self.std))
        try:
            self._drop_classifier(size)
        except (RuntimeError, AssertionError, AttributeError, TypeError) as error:
            raise RecipeError(
                f"encoder.name: {name} gives no grid of features at encoder.image_size {size}: "
                f"{cause_of(error)}"
            ) from error
        self.load(tensors, path)

    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        found = self.network.forward_features(normalised)
        if found.ndim == 4:
            channels_last = getattr(self.network, "output_fmt", "") == "NHWC"
            features = found.flatten(1, 2) if channels_last else found.flatten(2).mT
            return features, features.mean(dim=1)
        features = found[:, getattr(self.network, "num_prefix_tokens", 0) :]
        has_class_token = getattr(self.network, "cls_token", None) is not None
        return features, found[:, 0] if has_class_token else features.mean(dim=1)

    def stages(self) -> list[list[nn.Parameter]]:
        from timm.models import group_parameters

        groups = group_parameters(self.network, self.network.group_matcher(coarse=True), True)
        stages = [list(groups[number]) for number in sorted(groups)]
        if len(stages) > 1 and all(parameter.ndim == 1 for parameter in stages[-1]):
            stages[-2:] = [stages[-2] + stages[-1]]  # A last norm is no stage.
        return stages

    @torch.enable_grad()
    def _drop_classifier(self, size: int) -> None:
        """Every model names it otherwise, and VGG's is most of its size; so see what is used."""
        waiting, reached, used = [self(torch.zeros(1, 3, size, size))[0].grad_fn], set(), set()
        while waiting:
            if (node := waiting.pop()) is not None and node not in reached:
                reached.add(node)
                used.add(id(getattr(node, "variable", None)))
                waiting += [earlier for earlier, _ in node.next_functions]
        for name, child in list(self.network.named_children()):
            if (own := {id(it) for it in child.parameters()}) and not own & used:
                setattr(self.network, name, nn.Identity())
