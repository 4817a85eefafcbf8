import gzip

import numpy as np
import pytest
import torch
from drawing import flags
from transformers import BertConfig, BertModel, BertTokenizer
from vocabularies import vocabulary_of

from cutline.events import ignore
from cutline.training.vectors import open_vectors, start_embedding

GLOVE = "the 1 2 3\nDog 7 7 7\n. . . 0 0 0\ndog 4 5 6e-1\nCafé -1 0 1\n"


@pytest.mark.parametrize(
    "content",
    [
        GLOVE.encode(),
        GLOVE.replace("\n", "\r\n").encode("utf-8-sig"),
        GLOVE.replace("é", "e\u0301").rstrip().encode(),
        ("5 3\n" + GLOVE.replace("\n", " \n") + "\n").encode(),
        GLOVE.encode() + b"\xff\xfe 1 1 1\n  2 2 2\n",
        gzip.compress(GLOVE.encode(), mtime=0),
    ],
    ids=["glove", "windows", "decomposed", "word2vec", "odd-words", "gzip"],
)
def test_every_spelling_of_a_file_gives_the_same_vectors(tmp_path, content):
    (path := tmp_path / "vectors").write_bytes(content)
    vectors = open_vectors(str(path), ["the", "dog", "café", "cat"], "cpu", ignore)([], ignore)
    assert {word: pytest.approx(it.tolist()) for word, it in vectors.items()} == {
        "the": [1, 2, 3], "dog": [4, 5, 0.6], "café": [-1, 0, 1],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"a 1 2 3\nzebra 1 2\n", ":2: 2 numbers, where the other rows have 3"),
        (b"a 1 2\nzebra 1 2\nyak 1 2 3\n", ":3: 3 numbers, where the other rows have 2"),
        (b"a 1 2\nred 1 nan\n", ":2: something that is no finite number"),
        (b"9 2\na 1 2\n", "ends after 1 of its 9 rows"),
        (b"1 2\na \x00\x00\x80?\x00\x00\x00@\n", "text format"),
        (GLOVE.encode("utf-16"), "text format"),
        (gzip.compress(GLOVE.encode(), mtime=0)[:-9], "ended before"),
        (b"", "empty"),
        (None, "no such file"),
    ],
)
def test_a_bad_file_is_refused_before_any_picture_is_opened(
    run, shapes, tiny, tmp_path, monkeypatch, content, said
):
    monkeypatch.setattr("cutline.training.data.check_pictures", None)
    if content is not None:
        (tmp_path / "glove.txt").write_bytes(content)
    settings = tiny | {"text.code": "word", "embeddings.source": tmp_path / "glove.txt"}
    ran = run("train", shapes, "--out", tmp_path / "run", *flags(settings))
    assert ran.refused("embeddings.source", "glove.txt", said)


@pytest.mark.parametrize("width", [3, 10, 14])
def test_another_width_keeps_the_distances_between_words(width):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(8, 3)) @ random.normal(size=(3, 10)) + 5).astype(np.float32)
    vocabulary = vocabulary_of(dict.fromkeys("abcdefghi", 1), "word", 2)
    embedding = torch.nn.Embedding(vocabulary.symbols, width)
    assert start_embedding(embedding, dict(zip("abcdefgh", rows, strict=True)), vocabulary) == 8
    fitted = embedding.weight.detach()[vocabulary.encode("abcdefgh")]
    torch.testing.assert_close(torch.pdist(fitted), torch.pdist(torch.from_numpy(rows)))


def test_berts_vector_of_a_word_is_its_mean_over_pieces_and_occurrences(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog", "##s", "run"]
    BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}).save_pretrained(tmp_path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    bert = BertModel(BertConfig(vocab_size=9, intermediate_size=8, **sizes)).eval()
    bert.save_pretrained(tmp_path)

    captions = [["a", "dog", "runs", "zebra"], ["dog"]]
    vectors = open_vectors(str(tmp_path), [], "cpu", ignore)(captions, ignore)
    with torch.no_grad():
        long, short = (bert(torch.tensor([it]))[0][0] for it in ([2, 5, 6, 8, 7, 1, 3], [2, 6, 3]))
    assert vectors.keys() == {"a", "dog", "runs"}
    np.testing.assert_allclose(vectors["dog"], (long[2] + short[1]) / 2, atol=1e-5)
    np.testing.assert_allclose(vectors["runs"], long[3:5].mean(dim=0), atol=1e-5)
