"""Low-rank adapters on any timm ViT:

facil-lt train --dataset photos/ --approach examples/lora.py --lora-rank 4
"""

import torch.nn.functional as F
from torch import nn

from facil_lt import Approach, Group, Option


class LowRank(nn.Module):
    """A frozen layer, plus a low-rank term that starts at zero."""

    def __init__(self, layer, rank):
        super().__init__()
        self.layer = layer
        self.down = nn.Linear(layer.in_features, rank, bias=False)
        self.up = nn.Linear(rank, layer.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, tokens):
        return self.layer(tokens) + self.up(self.down(tokens))


class Lora(Approach):
    """LoRA (Hu 2022) in every block's attention, with the tokens held near the previous task's."""

    label = "LoRA"

    lora_rank = Option(8, "Rank of each adapter.", at_least=1)
    lora_token_weight = Option(1.0, "Weight of the pull toward the previous task's tokens.", at_least=0)

    defaults = {
        "network": "timm/vit_small_patch16_224.augreg_in21k",
        "pretrained": True,
        "optimizer": "adamw",
        "schedule": "cosine",
        "lr": 5e-4,
    }

    def build(self):
        network = super().build()
        network.backbone.requires_grad_(False)
        for block in network.backbone.blocks:
            block.attn.qkv = LowRank(block.attn.qkv, self.lora_rank)
        return network

    def parameter_groups(self):
        return [Group(self.network.head.parameters(), lr_factor=10, weight_decay=0.0)]

    def distillation_loss(self, output, teacher):
        similarities = F.cosine_similarity(output.extras["tokens"], teacher.extras["tokens"], dim=2)
        return self.lora_token_weight * (1 - similarities.float()).mean()
