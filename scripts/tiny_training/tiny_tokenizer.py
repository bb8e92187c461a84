"""The tiny models' tokenizer: byte-level, so any text fits, with whole words for their tasks."""

import math
import re
from collections.abc import Iterable

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

START = "<|startoftext|>"
PADDING = "<|endoftext|>"
END_OF_TURN = "<|eot_id|>"
MASK = "<|mdm_mask|>"
TRAINING_EXAMPLES = 5000  # of each task, for the tokenizer
# A number after a space is one token; Sudoku's bare digits stay apart.
PIECES = r" [+-]?\d+|\d| ?\p{L}+| ?[^\s\p{L}\d]+\n*|\s"
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message['content'] | trim }}<|eot_id|>{% endfor %}"
)


def train_tokenizer(texts: Iterable[str], mask: str = MASK) -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PIECES), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=512,
        special_tokens=[START, PADDING, END_OF_TURN, mask],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=START,
        eos_token=PADDING,
        pad_token=PADDING,
        chat_template=CHAT_TEMPLATE,
    )


def vocabulary_size(tokenizer: PreTrainedTokenizerFast) -> int:
    """The number of tokens, rounded up to a multiple of 16."""
    return math.ceil(len(tokenizer) / 16) * 16


def number_values(tokenizer: PreTrainedTokenizerFast) -> dict[int, int]:
    """The value of each token that is a number, by id."""
    texts = {id: tokenizer.backend_tokenizer.decode([id]) for id in range(len(tokenizer))}
    return {id: int(text) for id, text in texts.items() if re.fullmatch(r" ?[+-]?[0-9]+", text)}
