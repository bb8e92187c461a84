"""The small networks that EB-Decode and Learn2PD consult. Each gives a logit for each position."""

import torch
from torch import Tensor, nn

LPS_FEATURES = 5


def encoder(width: int, dropout: float, norm_first: bool) -> nn.TransformerEncoder:
    layer = nn.TransformerEncoderLayer(
        width, 4, 2 * width, dropout, "gelu", batch_first=True, norm_first=norm_first
    )
    return nn.TransformerEncoder(layer, num_layers=2, enable_nested_tensor=False)


class BlockSelector(nn.Module):
    """LBS: which masked positions are ready to form the next block."""

    def __init__(self, model_width: int, length: int) -> None:
        super().__init__()
        self.entropy = nn.Sequential(
            nn.Linear(1, 64), nn.GELU(), nn.Linear(64, 64), nn.LayerNorm(64)
        )
        self.token = nn.Linear(model_width, 64, bias=False)
        self.fuse = nn.Linear(128, 128, bias=False)
        self.position = nn.Parameter(0.02 * torch.randn(length, 128))
        self.encoder = encoder(128, dropout=0.0, norm_first=False)
        self.head = nn.Linear(128, 1)

    def forward(self, entropy: Tensor, embeddings: Tensor, padding: Tensor | None = None) -> Tensor:
        """`entropy` is divided by ln V. `embeddings` are the model's own, for the top tokens."""
        features = torch.cat([self.entropy(entropy[..., None]), self.token(embeddings)], dim=-1)
        hidden = self.fuse(features) + self.position[: entropy.shape[1]]
        return self.head(self.encoder(hidden, src_key_padding_mask=padding))[..., 0]


class PositionSelector(nn.Module):
    """LPS: which of a block's predictions are already final."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(LPS_FEATURES, 32), nn.LayerNorm(32), nn.GELU())
        self.encoder = encoder(32, dropout=0.1, norm_first=True)
        self.head = nn.Linear(32, 1)

    def forward(self, features: Tensor, padding: Tensor | None = None) -> Tensor:
        return self.head(self.encoder(self.embed(features), src_key_padding_mask=padding))[..., 0]


class ConfidenceFilter(nn.Module):
    """Learn2PD's filter, over the top probabilities of a whole block."""

    def __init__(self, block_length: int, width: int | None = None) -> None:
        super().__init__()
        width = width or block_length
        self.layers = nn.Sequential(
            nn.Linear(block_length, width), nn.ReLU(), nn.Linear(width, block_length)
        )

    def forward(self, confidence: Tensor) -> Tensor:
        return self.layers(confidence)


NETWORKS: dict[str, type[nn.Module]] = {
    "lbs": BlockSelector,
    "lps": PositionSelector,
    "learn2pd": ConfidenceFilter,
}
