from facil_lt.approaches.base import Approach


class Finetuning(Approach):
    """Plain training on the new images and any exemplars: the lower baseline."""

    label = "Finetuning"

    isolates_heads = True
