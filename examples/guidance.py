"""Classifier-free guidance: move the logits away from those that the model gives with no prompt."""

import numpy as np
import torch

from dllm_bench import Decoder


class Guidance(Decoder):
    model_kinds = ("masked",)
    kinds_reason = "its masked prompt"

    scale: float = 0.5  # 0 is vanilla
    block_length: int = 32

    def decode(self, canvas):
        as_it_is = ([], [])
        without_prompt = (canvas.prompt, canvas.mask_id)
        for block in canvas.blocks(self.block_length):
            while canvas.has_masks(block):
                prompted, blind = yield canvas.predict_each([as_it_is, without_prompt], block)
                confidence, tokens = prompted.logits.reduce(self.guided, blind.logits).T
                best = np.argmax(confidence)
                canvas.commit(([prompted.positions[best]], [int(tokens[best])]))

    def guided(self, prompted, blind):
        """Each position's confidence and token."""
        push = (prompted - blind).nan_to_num()  # a banned token has minus infinity in both
        confidence, tokens = (prompted + self.scale * push).softmax(dim=1).max(dim=1)
        return torch.stack([confidence, tokens.double()], dim=1)
