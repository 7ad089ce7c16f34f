"""Models of timm and torchvision: what each expects of its input, and how it is built without its classifier."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from facil_lt.core.errors import FacilError
from facil_lt.core.settings import Colour


class LibraryModel:
    """Finding one reads the library's own tables, and needs no network."""

    size: int
    """Side of the images that the weights were trained on."""
    normalisation: tuple[Colour, Colour]
    interpolation: str
    squash = False
    classifiers: tuple[str, ...] = ()
    """The modules that `build` left out, which a weights file may still hold."""

    def scaled_side(self, size: int) -> int:
        """The shorter side before the central crop of `size`."""
        raise NotImplementedError

    def build(self, size: int, pretrained: bool, download: bool) -> nn.Module:
        """A module from images to pooled features."""
        raise NotImplementedError

    def stage_names(self, model: nn.Module) -> list[str]:
        """The modules whose outputs may serve as feature maps."""
        raise NotImplementedError

    def adapt(self, weights: dict[str, Tensor], model: nn.Module) -> Mapping[str, Tensor]:
        return weights


class TimmModel(LibraryModel):
    def __init__(self, name: str) -> None:
        try:
            import timm
        except ImportError as error:
            raise FacilError(
                f"--network timm/{name} needs timm: run `pip install timm`, or give --network torchvision/resnet18."
            ) from error
        try:
            config: Any = timm.get_pretrained_cfg(name, allow_unregistered=False) if timm.is_model(name) else None
        except RuntimeError:
            config = None
        if config is None:
            similar = timm.list_pretrained(f"{name.partition('.')[0]}*")[:5]
            hint = f" Similar: {', '.join(similar)}." if similar else ""
            raise FacilError(f"timm has no model '{name}'.{hint}")
        self.name, self.config, self.size = name, config, config.input_size[-1]
        self.normalisation, self.interpolation = (config.mean, config.std), config.interpolation
        self.squash = config.crop_mode == "squash"
        self.classifiers = (config.classifier,) if isinstance(config.classifier, str) else config.classifier or ()

    def scaled_side(self, size: int) -> int:
        return max(size, math.floor(size / self.config.crop_pct))

    def build(self, size: int, pretrained: bool, download: bool) -> nn.Module:
        import timm

        resized: dict[str, Any] = {"img_size": size} if self.config.fixed_input_size and size != self.size else {}
        return timm.create_model(self.name, pretrained=download, num_classes=0, **resized)

    def stage_names(self, model: nn.Module) -> list[str]:
        return [stage["module"] for stage in getattr(model, "feature_info", [])]

    def adapt(self, weights: dict[str, Tensor], model: nn.Module) -> Mapping[str, Tensor]:
        """timm's own filter renames other projects' weights and resizes position embeddings."""
        convert = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
        return convert(weights, model) if convert else weights


class TorchvisionModel(LibraryModel):
    def __init__(self, name: str) -> None:
        from torchvision import models

        self.name, _, tag = name.lower().partition(".")
        if self.name not in (known := models.list_models(models)):
            raise FacilError(f"torchvision has no classifier '{self.name}'. Choose from: {', '.join(known)}.")
        versions = models.get_model_weights(self.name).__members__
        if (tag := tag.upper() or "DEFAULT") not in versions:
            raise FacilError(f"torchvision's {self.name} has no weights '{tag}'. Choose from: {', '.join(versions)}.")
        self.weights = versions[tag]
        transform = self.weights.transforms()
        self.size, self.scaled = transform.crop_size[0], transform.resize_size[0]
        self.normalisation, self.interpolation = (transform.mean, transform.std), transform.interpolation.value

    def scaled_side(self, size: int) -> int:
        return max(size, round(size * self.scaled / self.size))

    def build(self, size: int, pretrained: bool, download: bool) -> nn.Module:
        from torchvision import models

        extras: dict[str, Any] = {"image_size": size} if self.name.startswith("vit_") else {}
        if self.name in ("googlenet", "inception_v3"):
            # torchvision loads their weights only with the auxiliary classifiers in place.
            extras = {"transform_input": pretrained, "init_weights": not pretrained}
            extras |= {} if download else {"aux_logits": False}
        model: Any = models.get_model(self.name, weights=self.weights if download else None, **extras)
        if self.name == "inception_v3":
            model.aux_logits, model.AuxLogits = False, None
        linear = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
        if not linear:
            raise FacilError(f"torchvision's {self.name} has no linear classifier, so it has no features to take.")
        model.set_submodule(linear[-1], nn.Identity())
        self.classifiers = (linear[-1], "aux1", "aux2", "AuxLogits")
        return model

    def stage_names(self, model: nn.Module) -> list[str]:
        return [name for name, _ in model.named_children() if name.startswith(("layer", "features", "trunk", "stage"))]

    def adapt(self, weights: dict[str, Tensor], model: nn.Module) -> Mapping[str, Tensor]:
        """DenseNet's official files have `norm.1` for today's `norm1`."""
        return {re.sub(r"(denselayer\d+\.[a-z]+)\.([12]\.)", r"\1\2", name): value for name, value in weights.items()}


def find_model(network: str) -> LibraryModel:
    library, _, name = network.partition("/")
    return TimmModel(name) if library == "timm" else TorchvisionModel(name)
