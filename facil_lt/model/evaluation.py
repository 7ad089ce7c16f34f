"""A model on a labelled folder: each class's precision and recall, the confusions, and doubtful labels."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from facil_lt.core.errors import FacilError
from facil_lt.core.text import plural
from facil_lt.data.assembly import decoded, stop_on
from facil_lt.data.choices import LabelChoices
from facil_lt.data.dataset import Pixels
from facil_lt.data.layouts import read_listing
from facil_lt.model.tally import Answer, accuracy_lines, counted, scored_split
from facil_lt.runner.saved_model import SavedModel
from facil_lt.training.calibration import images_at_once
from facil_lt.training.images import Images
from facil_lt.training.observer import Observer

DOUBT_ODDS = 10
"""A mistake casts doubt on its label if the prediction is this many times as probable, or the model trained on it."""


@dataclass(frozen=True)
class Evaluation:
    class_names: list[str]
    lines: list[str]
    """The accuracy, and what it leaves out."""
    images: pd.DataFrame
    """One row for each of `pixels`."""
    pixels: Pixels

    @property
    def scored(self) -> pd.DataFrame:
        return self.images[self.images.scored]

    @property
    def mistakes(self) -> pd.DataFrame:
        """The most confident first."""
        return self.scored.query("label != predicted").sort_values("probability", ascending=False, kind="stable")

    @property
    def doubtful(self) -> pd.DataFrame:
        return self.images[self.images.doubtful].sort_values("probability", ascending=False, kind="stable")

    @property
    def classes(self) -> pd.DataFrame:
        """In percent, the lowest recall first. A share of no images is empty."""
        scored = self.scored
        images, named, right = (
            column.value_counts().reindex(self.class_names, fill_value=0).to_numpy()
            for column in (scored.label, scored.predicted, scored.label[scored.label == scored.predicted])
        )
        table = pd.DataFrame({"class": self.class_names, "images": images})
        table["precision"], table["recall"] = (100 * pd.Series(right) / total for total in (named, images))
        return table.round(2).sort_values(["recall", "precision", "class"])

    @property
    def confusions(self) -> pd.DataFrame:
        counts = self.mistakes.groupby(["label", "predicted"]).size().reset_index(name="images")
        return counts.sort_values("images", ascending=False, kind="stable")


@torch.no_grad()
def _answers(model: SavedModel, images: Images, trained_on: np.ndarray) -> pd.DataFrame:
    """Labels that the model does not know are -1."""
    count, parts = images_at_once(len(model.class_names)), []
    by_image = (
        model.learner.features(images),
        images.label_tensor(),
        torch.tensor(trained_on, device=model.learner.device),
    )
    for features, labels, seen in zip(*(tensor.split(count) for tensor in by_image), strict=True):
        scores, unfamiliar = model.read_out(features)
        odds = scores.amax(1) - scores.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        columns = {
            "predicted": scores.argmax(1),
            "probability": scores.softmax(1).amax(1),
            "unfamiliar": unfamiliar,
            "doubtful": (odds > torch.where(seen, 0, math.log(DOUBT_ODDS))) & (labels >= 0) & ~unfamiliar,
            "trained_on": seen,
        }
        parts.append(pd.DataFrame({name: column.cpu().numpy() for name, column in columns.items()}))
    table = pd.concat(parts, ignore_index=True)
    table["predicted"] = [model.class_names[label] for label in table.predicted]
    table["probability"] = table.probability.astype(float).round(4)
    return table if model.threshold is not None else table.assign(unfamiliar=None)


def evaluate(
    model: SavedModel, path: Path, choices: LabelChoices, skip_problems: bool, observer: Observer
) -> Evaluation:
    """Labels are checked in every split, and only the held-out one is scored."""
    listing, numbers = read_listing(path, choices), {name: label for label, name in enumerate(model.class_names)}
    if not any(entry.label in numbers for entry in listing.entries):
        found = counted(Counter(entry.label or "no label" for entry in listing.entries))
        raise FacilError(f"{path} has none of the model's classes. Its labels are: {found}.")
    pixels = decoded(listing, path.absolute(), model.reading(choices.bit_depth))
    entries = listing.entries
    stop_on(listing.problems, path, skip_problems, any(entry.label in numbers for entry in entries))
    labels, split = np.array([numbers.get(entry.label, -1) for entry in entries]), scored_split(entries)

    everything = Images(model.store(pixels, "evaluation", observer), np.arange(len(entries)), labels)
    images = _answers(model, everything, model.has_seen(pixels.digests))
    images.insert(0, "label", [entry.label for entry in entries])
    images.insert(0, "image", [listing.name_of(entry) for entry in entries])
    held_out = np.array([entry.split == split for entry in entries])
    images["scored"] = held_out & (labels >= 0) & ~images.trained_on

    lines = accuracy_lines([Answer(*row) for row in images.loc[held_out, list(Answer._fields)].to_numpy()], model)
    if others := int((~held_out).sum()):
        lines.append(
            f"Only the {split} split is scored. The labels of {plural(others, 'other image')} are checked too."
        )
    lines += [*listing.notes, *(f"Skipped: {problem}" for problem in listing.problems)]
    return Evaluation(model.class_names, lines, images, pixels)
