"""What a user says about their files, where the files alone leave a doubt."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from facil_lt.core.settings import Settings


@dataclass(frozen=True)
class LabelChoices:
    """One field for each flag of the same name. Empty means that the flag was not given."""

    train_labels: Path | None = None
    test_labels: Path | None = None
    path_column: str = ""
    label_column: str = ""
    split_column: str = ""
    bit_depth: int = 0
    """For `Preprocessing`: a listing opens no image."""

    @classmethod
    def of(cls, settings: Settings) -> "LabelChoices":
        values = {**settings.values, **settings.files}
        return cls(**{name: values[name] for name in CHOICE_NAMES if values[name]})


CHOICE_NAMES = tuple(field.name for field in dataclasses.fields(LabelChoices))
NO_CHOICES = LabelChoices()
