import pytest
import torch
from torch import nn

from cutline.networks import transformer
from cutline.networks.decoder import Decoder
from cutline.networks.transformer import Transformer
from cutline.recipe import DecoderSettings
from cutline.training.data import pack_captions
from cutline.training.optimisers import Muon

SIZES = {"hidden": 12, "embedding": 6, "attention": 12, "heads": 3, "feed_forward": 20, "layers": 2}
CAPTIONS = [[[7, 1, 2, 3, 8], [7, 4, 8]], [[7, 5, 5, 0, 6, 2, 8]], [[7, 1, 8], [7, 2, 2, 8]]]


def built(**settings):
    torch.manual_seed(0)
    decoder = Transformer(DecoderSettings(kind="transformer", **SIZES | settings), 9, 5, 4).eval()
    for parameter in decoder.double().parameters():
        nn.init.normal_(parameter, std=0.4)
    return decoder, torch.randn(3, 4, 5).double(), torch.randn(3, 4).double()


@pytest.mark.parametrize(
    "settings", [{}, {"share_layers": True, "attention": 6}, {"share_embeddings": True}]
)
@pytest.mark.parametrize("as_on_cuda", [False, True])
def test_whole_captions_give_what_stepping_with_cached_keys_and_values_does(
    settings, as_on_cuda, monkeypatch
):
    monkeypatch.setattr(transformer, "_is_on_cuda", lambda tensor: as_on_cuda)
    decoder, features, embedding = built(**settings)
    captions, _ = pack_captions(CAPTIONS, torch.device("cpu"))
    found = []
    for forward in (Transformer.forward, Decoder.forward):
        scores = forward(decoder, features, embedding, captions)[0].log_softmax(dim=-1)
        loss = nn.functional.nll_loss(scores, captions.targets)
        found.append((scores, *torch.autograd.grad(loss, list(decoder.parameters()))))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(("is_training", "rate"), [(True, 0.25), (False, 0.0)])
def test_cuda_fuses_both_attentions_with_dropout_only_on_the_images(is_training, rate, monkeypatch):
    fused, asked = nn.functional.scaled_dot_product_attention, []

    def watched(*tensors, **how):
        assert all(it.stride(-1) == 1 for it in tensors)  # Or no fused kernel would take them.
        asked.append((how["is_causal"], how["dropout_p"]))
        return fused(*tensors, **how)

    monkeypatch.setattr(transformer, "_is_on_cuda", lambda tensor: True)
    monkeypatch.setattr(nn.functional, "scaled_dot_product_attention", watched)
    decoder, features, embedding = built(attention_dropout=0.25)
    decoder.train(is_training)(features, embedding, pack_captions(CAPTIONS, features.device)[0])
    assert asked == [(True, 0.0), (False, rate)] * 2


def test_a_layer_is_torchs_own_decoder_layer():
    decoder, features, embedding = built(layers=1)
    (ours,), state = decoder.layers, decoder.start(features, embedding)
    theirs = nn.TransformerDecoderLayer(12, 3, 20, 0.0, batch_first=True, norm_first=True).double()
    copied = {
        "self_attn.in_proj_weight": ours.caption_in[1].weight,
        "self_attn.out_proj.weight": ours.caption_out.weight,
        "multihead_attn.in_proj_weight": torch.cat([ours.image_in[1].weight, ours.grid_in.weight]),
        "multihead_attn.out_proj.weight": ours.image_out.weight,
    }
    modules = (ours.caption_in[0], ours.image_in[0], *(ours.feed_forward[at] for at in (0, 1, 3)))
    for name, module in zip(
        ("norm1", "norm2", "norm3", "linear1", "linear2"), modules, strict=True
    ):
        copied |= module.state_dict(prefix=f"{name}.")
    theirs.load_state_dict(copied, strict=False)  # Its other biases start at zero.

    hidden, said, stepped = torch.randn(3, 5, 12).double(), state.hypothesis, []
    for one in hidden.split(1, dim=1):
        output, _, *said = ours.step(one, *said, *state.image[1:])
        stepped.append(output)
    mask = nn.Transformer.generate_square_subsequent_mask(5, dtype=torch.float64)
    expected = theirs(hidden, decoder.grid(features), tgt_mask=mask)
    torch.testing.assert_close(torch.cat(stepped, dim=1), expected)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_moves_a_matrix_as_torchs_own_does(shape):
    torch.manual_seed(0)
    first = torch.randn(shape)
    ours, theirs = (nn.Parameter(first.clone()) for _ in range(2))
    optimisers = (
        Muon([ours], 0.1, torch.float32),
        torch.optim.Muon([theirs], lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    optimisers[0].param_groups[0]["lr"] = 0.1
    for gradient in torch.randn(4, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - first).norm()
