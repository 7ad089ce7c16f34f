from facil_lt.approaches.base import Approach


class Joint(Approach):
    """Training on every image so far: the upper baseline.

    It follows the shared schedule. The authors' own never lowers the rate within 160 epochs.
    """

    label = "Joint"
    colour = "#333333"

    keeps_all_images = True
    fixed = {"exemplars": 0, "memory": 0}
