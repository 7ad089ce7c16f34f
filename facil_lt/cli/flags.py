"""Turns declared settings into command-line options."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from facil_lt.config.parts import REGISTRIES
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option, flag, options_of, spell
from facil_lt.core.settings import CORE_OPTIONS, FILE_SETTINGS, Settings
from facil_lt.core.workspace import Workspace
from facil_lt.data.choices import CHOICE_NAMES, LabelChoices

METAVARS = {"dataset": "NAME|PATH", "approach": "NAME|FILE.py", "stage2": "NAME|FILE.py"}
METAVARS |= dict.fromkeys(FILE_SETTINGS, "PATH")
METAVARS |= {"split_column": "NAME[=TEST]"}


class SettingFlag(click.Option):
    """Yields text, or None when it is not given: `resolve` converts, checks and fills in defaults."""

    def __init__(self, option: Option[Any], section: str) -> None:
        name, default = option.name, option.default
        self.section = section
        if isinstance(default, bool):
            shown = f"{option.help}  [default: {'on' if default else 'off'}]"
            super().__init__([f"{flag(name)}/{flag('no_' + name)}", name], default=None, help=shown)
            return
        kinds = {int: "N", float: "X", list: "N,N", str: "NAME"}
        metavar = "|".join(option.choices) or METAVARS.get(name) or kinds[type(default)]
        shown = f"{option.help}  [default: {spell(name, default).partition(' ')[2] or 'none'}]"
        super().__init__([flag(name), name], metavar=metavar, help=shown)


def _flags(options: Iterable[Option[Any]], section: str, existing: list[click.Parameter]) -> list[click.Parameter]:
    taken = {parameter.name for parameter in existing}
    return [SettingFlag(option, section) for option in options if option.name not in taken]


def _named(option: str, arguments: list[str]) -> list[str]:
    words = [word for argument in arguments for word in re.sub(f"^{option}=", f"{option}\0", argument).split("\0")]
    values = [value for name, value in itertools.pairwise(words) if name == option]
    lists = ([value] if Path(value).is_file() else value.split(",") for value in values)
    return [name.strip() for names in lists for name in names if name.strip()]


class SettingsCommand(click.Command):
    """A command that takes every setting, and passes those that were given as `given`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params += _flags(options_of(Settings).values(), "Settings (defaults shown for cifar100)", self.params)
        for kind in REGISTRIES:
            for part in sorted(kind.built_in.values(), key=lambda part: len(part.cls.__mro__)):
                self.params += _flags(part.options.values(), f"With --{kind.setting} {part.name}", self.params)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A plug-in's settings become options once `--approach` or `--stage2` has named it."""
        added = ctx.meta["plug-in flags"] = []
        for kind in REGISTRIES:
            inherited = {name for known in kind.built_in.values() for name in known.options}
            for name in _named(flag(kind.setting), args):
                options = kind.find(name).options
                if taken := [p.opts[0] for p in self.params if p.name in options.keys() - inherited]:
                    raise FacilError(f"{name} declares {', '.join(taken)}, which facil-lt has already: rename it.")
                added += _flags(options.values(), f"With --{kind.setting} {name}", self.params + added)
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return super().get_params(ctx) + ctx.meta.get("plug-in flags", [])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        values = {p.name: ctx.params.pop(str(p.name)) for p in self.get_params(ctx) if isinstance(p, SettingFlag)}
        ctx.params["given"] = {name: value for name, value in values.items() if value is not None}
        places = {field.name: ctx.params.pop(field.name, None) for field in dataclasses.fields(Workspace)}
        ctx.params["workspace"] = Workspace(**{name: value for name, value in places.items() if value is not None})
        return super().invoke(ctx)


FOLDER = click.Path(file_okay=False, path_type=Path)


def label_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """One option for each field of `LabelChoices`. The command receives them together, as `choices`."""

    @functools.wraps(command)
    def with_choices(*arguments: Any, **options: Any) -> Any:
        given = {name: value for name in CHOICE_NAMES if (value := options.pop(name)) is not None}
        return command(*arguments, choices=LabelChoices(**given), **options)

    file = click.Path(exists=True, dir_okay=False, path_type=Path)
    for name in reversed(CHOICE_NAMES):
        option = CORE_OPTIONS[name]
        click.option(flag(name), type=file if name in FILE_SETTINGS else option.type, help=option.help)(with_choices)
    return with_choices


def workspace_options[F: Callable[..., Any]](command: F) -> F:
    """One option for each field of `Workspace`. A `SettingsCommand` passes them on as `workspace`."""
    options = [
        click.option("--results", type=FOLDER, default="results", show_default=True, help="Folder for runs and cache."),
        click.option("--data-dir", type=FOLDER, help="Folder of datasets.  [default: $FACIL_LT_DATA, or your cache]"),
        click.option("--device", default="auto", help="cpu, cuda, cuda:N or mps.  [default: cuda if present, or cpu]"),
        click.option(
            "--threads", type=click.IntRange(1, 1024), help="CPU threads a run.  [default: its share of the cores]"
        ),
        click.option("--cuda-graphs", is_flag=True, help="Replay each step as a CUDA graph. Not yet run on a GPU."),
        click.option("--tensorboard", is_flag=True, help="Write TensorBoard logs into the run's folder."),
        click.option(
            "--cache-gb",
            type=click.FloatRange(0),
            default=Workspace.cache_gb,
            show_default=True,
            help="Size limit of the phases that runs share; 0 shares none.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
