"""A user's own images, in any layout."""

from pathlib import Path

from facil_lt.core.settings import Settings
from facil_lt.data.assembly import assemble
from facil_lt.data.choices import LabelChoices
from facil_lt.data.dataset import Dataset
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.layouts import read_listing


def load(data_dir: Path, settings: Settings, preprocessing: Preprocessing) -> Dataset:
    path = settings.files["dataset"]
    return assemble(read_listing(path, LabelChoices.of(settings)), path, settings, preprocessing)
