"""Which special tokens stay in an answer's text, and what each token adds to it."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

import dllm_bench
from dllm_bench.models.codec import Codec

TAGS = ["<reasoning>", "</reasoning>", "<answer>", "</answer>", "<think>", "</think>"]
TAGS += ["<result>", "</result>", "[FINAL]", "[/FINAL]", "<|begin_of_solution|>", "<|channel>"]
CONTROL = ["<s>", "</s>", "<role>", "</role>", "<turn>", "</turn>", "<|think|>", "<start_of_turn>"]
CONTROL += ["<|im_end|>", "<|reserved_token_7|>", "<unused3>", "<pad>", "<M>", "[INST]", "[/INST]"]


def byte_level_tokenizer():
    return PreTrainedTokenizerFast.from_pretrained(
        Path(dllm_bench.__file__).parent / "checkpoints/tiny_masked"
    )


def byte_fallback_tokenizer():
    """As Llama 2's: a space is part of the next word, and an unknown letter becomes its bytes."""
    tokens = [*"▁abc", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.fixture(scope="module")
def fine_tuned():
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens(TAGS + CONTROL, special_tokens=True)
    tokenizer.chat_template = "<|think|><turn>{{ messages[0].content }}</turn><reasoning>"
    return Codec(tokenizer, chat_template=True, thinking=False)


def round_trip(codec, text):
    return codec.decode(codec.tokenize(text))


@pytest.mark.parametrize("tag", TAGS)
def test_a_fine_tunes_tags_stay_in_the_text(fine_tuned, tag):
    assert len(fine_tuned.tokenize(tag)) == 1
    assert round_trip(fine_tuned, f"there are 7{tag}31") == f"there are 7{tag}31"


def test_control_tokens_are_dropped_and_join_nothing(fine_tuned):
    for token in [*CONTROL, *fine_tuned.tokenizer.all_special_tokens]:
        assert round_trip(fine_tuned, f"{token}7{token}{token}31{token}") == "7 31"
        assert round_trip(fine_tuned, f"7.{token}5 is{token} it\n{token}so") == "7. 5 is it\nso"


def test_a_tag_that_ends_the_answer_is_an_end_token():
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens(["<answer>", "</answer>"], special_tokens=True)
    tokenizer.eos_token = "</answer>"
    assert round_trip(Codec(tokenizer, False, False), "<answer>9</answer>") == "<answer>9"


@pytest.fixture(scope="module", params=[byte_level_tokenizer, byte_fallback_tokenizer])
def plain_codec(request):
    return Codec(request.param(), chat_template=False, thinking=False)


@given(text=st.text("ab c\n東京é≤🙂ع\ufffd"))
def test_the_pieces_hold_the_bytes_of_the_text(plain_codec, text):
    pieces = "".join(map(plain_codec.piece, plain_codec.tokenize(text)))
    assert pieces.encode(errors="surrogateescape") == text.encode()
