"""A whole approach in one file:

facil-lt train --dataset digits --approach examples/balanced_replay.py --anchor-weight 2
"""

import torch
import torch.nn.functional as F

from facil_lt import Approach, Option


class BalancedReplay(Approach):
    """Balanced softmax over the new images and the exemplars, with features anchored to the previous network's."""

    anchor_weight = Option(1.0, "Weight of the pull toward the previous network's features.", at_least=0)

    needs_exemplars = True
    tradeoff = "anchor_weight"

    def phases(self, task, teacher):
        counts = torch.bincount(task.images.label_tensor(), minlength=self.classes)
        self.log_counts = counts.log()
        yield from super().phases(task, teacher)

    def supervised_loss(self, output, labels):
        return F.cross_entropy(output.logits + self.log_counts, labels)

    def distillation_loss(self, output, teacher):
        return self.anchor_weight * (1 - F.cosine_similarity(output.features, teacher.features)).mean()
