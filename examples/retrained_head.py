"""A whole second stage in one file:

facil-lt train --dataset digits --approach lwf --stage2 examples/retrained_head.py --retrain-epochs 4
"""

from facil_lt import Cosine, EncodedFeed, Objective, Option, Phase, Stage, class_balanced


class RetrainedHead(Stage):
    """Classifier re-training (Kang 2020): trains the whole head on class-balanced batches, with the backbone frozen."""

    label = "cRT"

    retrain_epochs = Option(10, "Epochs that train the head again.", at_least=1)
    retrain_lr = Option(0.05, "Rate at the start of their cosine schedule.", above=0)

    needs_exemplars = True

    def phases(self, task, approach):
        network, epochs = approach.network, self.retrain_epochs
        feed = EncodedFeed(approach.feed(task.images, class_balanced(1)), network)
        optimiser = approach.sgd(network.head.parameters(), Cosine(self.retrain_lr, epochs))
        yield Phase("re-training", network, feed, Objective(), [optimiser], epochs)
