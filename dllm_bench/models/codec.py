"""Text to token ids and back, as a checkpoint's tokenizer files define it."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, cast

from transformers import PreTrainedTokenizerBase
from transformers.convert_slow_tokenizer import bytes_to_unicode

from dllm_bench.errors import ConfigError

THINKING_SWITCH = "enable_thinking"
# Llama 3.1's. Llama 3.2's template would write today's date, and change every prompt overnight.
TEMPLATE_DATE = "26 Jul 2024"
GEMMA_THINKING_MARKS = {"<|channel>", "<channel|>"}
THINKING_MARKS = {"<think>", "</think>", *GEMMA_THINKING_MARKS}
# A special token with such a name marks the thinking or the answer, which graders must tell apart.
ANSWER_WORD = re.compile("think|thought|reason|answer|solution", re.I)
CLOSING_TAG = re.compile(r"(<\|?|\[)/(.+)")  # as in </result>, <|/result|> and [/RESULT]
# Pairs of tags that frame a sequence or a chat's turns, even if the chat template has none of them.
CONTROL_TAG = re.compile(r"\W+(s|role|inst|sys|system|user|human|assistant|bot)\W+", re.I)
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")  # SentencePiece's byte fallback
BYTE_OF_LETTER = {letter: byte for byte, letter in bytes_to_unicode().items()}  # byte-level BPE


def tags_in_text(special: set[str], tokenizer: PreTrainedTokenizerBase) -> set[str]:
    """The special tokens that structure an answer, as a fine-tune's <answer> does.

    These are tags that open and close, and tokens named for the thinking or the answer. One that
    the chat template writes is a control token, unless it is both.
    """
    closing_tags = filter(None, map(CLOSING_TAG.fullmatch, special))
    paired = {tag for closing in closing_tags for tag in (closing[0], closing[1] + closing[2])}
    named = set(filter(ANSWER_WORD.search, special))
    template = str(tokenizer.chat_template)
    control = {token for token in special if token in template or CONTROL_TAG.fullmatch(token)}
    tags = ((paired | named) - control) | (paired & named) | GEMMA_THINKING_MARKS
    return tags - {tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token}


class Codec:
    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        chat_template: bool,
        thinking: bool,
        can_think: bool = True,
    ) -> None:
        self.tokenizer = tokenizer
        self.uses_chat_template = chat_template and bool(tokenizer.chat_template)
        self._vocabulary = tokenizer.get_vocab()
        added = tokenizer.added_tokens_decoder.values()
        special = {token.content for token in added if token.special}
        kept = special & tags_in_text(special, tokenizer)
        self.answer_tags = sorted(kept - THINKING_MARKS)
        dropped = self.ids_of(special - kept)
        # An output layer may be wider than its tokenizer; such ids have no text either.
        self._ids_with_text = set(self._vocabulary.values()) - set(dropped)
        template = str(tokenizer.chat_template) if self.uses_chat_template else ""
        can_think = can_think and THINKING_SWITCH in template
        if thinking and not can_think:
            raise ConfigError("model.thinking=true, but this chat template has no such mode.")
        self._switches: dict[str, Any] = {THINKING_SWITCH: thinking} if can_think else {}
        if "date_string" in template:
            self._switches["date_string"] = TEMPLATE_DATE
        self.token_text = cache(lambda id: self.decode([id]))

    def ids_of(self, tokens: Iterable[str | None]) -> tuple[int, ...]:
        """The ids of those of `tokens` that the vocabulary has."""
        ids = (self._vocabulary[token] for token in tokens if token in self._vocabulary)
        return tuple(dict.fromkeys(ids))

    def encode(self, prompt: str) -> list[int]:
        """One user turn under the chat template, or else the start token and the raw text."""
        if self.uses_chat_template:
            return self.tokenize(self.chat_text([{"role": "user", "content": prompt}]))
        return self.encode_raw(prompt)

    def chat_text(self, turns: list[dict[str, str]]) -> str:
        text = self.tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, tokenize=False, **self._switches
        )
        return cast(str, text)

    def encode_raw(self, prompt: str) -> list[int]:
        start = self.ids_of([self.tokenizer.bos_token or self.tokenizer.cls_token])
        return [*start, *self.tokenize(prompt)]

    def tokenize(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def decode(self, token_ids: Sequence[int]) -> str:
        """Tokens without text are dropped. A space stands in where that would join two words."""
        kept = [index for index, id in enumerate(token_ids) if id in self._ids_with_text]
        segments = [[token_ids[index] for index in kept[:1]]]
        for before, after in pairwise(kept):
            if after > before + 1 and self._would_touch(token_ids[before], token_ids[after]):
                segments.append([])
            segments[-1].append(token_ids[after])
        return " ".join(map(self._plain_decode, segments))

    def piece(self, id: int) -> str:
        """What a token adds to the text before it.

        Bytes that are only part of a character are kept as Python's `surrogateescape` keeps them,
        so that a replay can put the character together without the tokenizer.
        """
        if id not in self._ids_with_text:
            return ""
        # Some tokenizers strip the space from a first token, so it is decoded after another.
        anchor = self.tokenize("a")
        text = self._plain_decode([*anchor, id]).removeprefix(self._plain_decode(anchor))
        if "\ufffd" not in text:
            return text
        token = cast(str, self.tokenizer.convert_ids_to_tokens(id))
        byte_token = BYTE_TOKEN.fullmatch(token)
        if byte_token:
            return bytes.fromhex(byte_token[1]).decode(errors="surrogateescape")
        if set(token) <= BYTE_OF_LETTER.keys():
            return bytes(map(BYTE_OF_LETTER.__getitem__, token)).decode(errors="surrogateescape")
        return text

    def _would_touch(self, left: int, right: int) -> bool:
        return not (self.piece(left)[-1:].isspace() or self.piece(right)[:1].isspace())

    def _plain_decode(self, token_ids: list[int]) -> str:
        return cast(str, self.tokenizer.decode(token_ids, clean_up_tokenization_spaces=False))


class AutoregressiveCodec(Codec):
    def encode_raw(self, prompt: str) -> list[int]:
        """A start token only if the tokenizer itself adds one, and the text does not bring it."""
        tokens = self.tokenize(prompt)
        start = [self.tokenizer.bos_token_id]
        adds_start = self.tokenizer.encode("a")[:1] == start
        return [*start, *tokens] if adds_start and tokens[:1] != start else tokens
