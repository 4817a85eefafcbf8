"""Tiny models of other people's architectures, so that their real loading code runs, offline."""

WORDS = "a red green blue circle square cross Describe".split()
SPECIAL = (
    "<pad> <unk> <end> <image> <fake_token_around_image> <global-img> <end_of_utterance>".split()
)
TEMPLATE = (
    "{% for turn in messages %}{% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }} {% endfor %}{% endfor %}"
)
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def tiny_tokenizer(more=()):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    numbers = {word: at for at, word in enumerate([*SPECIAL, *WORDS, *more])}
    words = Tokenizer(models.WordLevel(numbers, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", eos_token="<end>",
        extra_special_tokens=SPECIAL[3:],
    )  # fmt: skip


def save_tiny_vlm(folder):
    """SmolVLM's architecture, briefly taught to say "a red square" of a red picture."""
    import torch
    import transformers as hf
    from PIL import Image

    torch.manual_seed(0)
    sizes = {"size": {"longest_edge": 16}, "max_image_size": {"longest_edge": 16}}
    pictures = hf.Idefics3ImageProcessor(do_image_splitting=False, **sizes)
    processor = hf.Idefics3Processor(
        pictures, tiny_tokenizer(), image_seq_len=1, chat_template=TEMPLATE
    )
    text = {"model_type": "llama", "vocab_size": len(processor.tokenizer), "pad_token_id": 0}
    config = hf.Idefics3Config(
        vision_config=SMALL | {"image_size": 16, "patch_size": 8}, text_config=SMALL | text,
        image_token_id=SPECIAL.index("<image>"), scale_factor=2, pad_token_id=0,
    )  # fmt: skip
    network = hf.Idefics3ForConditionalGeneration(config)
    network.generation_config.eos_token_id = SPECIAL.index("<end>")
    inputs = processor(
        images=[[Image.new("RGB", (16, 16), it)] for it in ("red", "blue", "green")],
        text=[
            f"<image> Describe {said}"
            for said in ("a red square <end> <pad>", "a blue blue cross <end>", "green " * 5)
        ],
        return_tensors="pt",
    )
    labels = inputs.input_ids.masked_fill(inputs.input_ids < SPECIAL.index("<end>"), -100)
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(150):
        optimiser.zero_grad()
        network(**inputs, labels=labels).loss.backward()
        optimiser.step()
    network.save_pretrained(folder)
    processor.save_pretrained(folder)


def save_tiny_siglip(folder):
    import torch
    import transformers as hf

    torch.manual_seed(0)
    text = {"vocab_size": 20, "max_position_embeddings": 8, "bos_token_id": 1, "eos_token_id": 2}
    vision = {"image_size": 16, "patch_size": 8}
    config = hf.SiglipConfig(text_config=SMALL | text, vision_config=SMALL | vision)
    hf.SiglipModel(config).save_pretrained(folder)
    pictures = hf.SiglipImageProcessor(size={"height": 16, "width": 16})
    hf.SiglipProcessor(pictures, tiny_tokenizer()).save_pretrained(folder)
