"""Methods from outside the package: a file, or an installed entry point."""

import functools
import hashlib
import importlib
import inspect
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from facil_lt.core.code import STAMP, digest_of, file_of, is_users, reached_from
from facil_lt.core.errors import FacilError

MODULE_PREFIX = "facil_lt_plugin_"


@dataclass(frozen=True)
class Source:
    """A plug-in's file, with all of the user's code that it imports."""

    digest: str
    format1_digest: str
    """What the first release wrote into records and models: of the bytes of the file and of those beside it."""
    format1_is_whole: bool
    contents: dict[Path, bytes] = field(compare=False)

    @classmethod
    def of(cls, files: set[Path], in_format1: list[Path]) -> "Source":
        contents = {file: file.read_bytes() for file in files}
        format1 = hashlib.sha256(b"\0".join(map(contents.__getitem__, in_format1))).hexdigest()[:12]
        return cls(digest_of(files), format1, len(files) == len(in_format1), contents)

    def is_current(self) -> bool:
        return all(file.is_file() and file.read_bytes() == content for file, content in self.contents.items())

    def mentions(self, name: str) -> bool:
        return any(name.encode() in content for content in self.contents.values())

    def stamp(self, modules: Iterable[types.ModuleType]) -> None:
        for module in modules:
            vars(module)[STAMP] = self.digest


def entry_points(group: str) -> dict[str, metadata.EntryPoint]:
    return {point.name.lower(): point for point in metadata.entry_points(group=group)}


def defined_in(module: types.ModuleType, root: type) -> list[Any]:
    """The module's own subclasses of `root`, less those that only serve as the base of another."""
    classes = {value for value in vars(module).values() if inspect.isclass(value) and issubclass(value, root)}
    own = [cls for cls in classes - {root} if cls.__module__ == module.__name__]
    return [cls for cls in own if not any(cls in other.__mro__[1:] for other in own)]


def _modules_in(files: set[Path]) -> dict[str, types.ModuleType]:
    names = {file.name for file in files}
    loaded = {name: module for name, module in sys.modules.copy().items() if name != "__main__"}
    paths = {name: getattr(module, "__dict__", {}).get("__file__") or "" for name, module in loaded.items()}
    return {
        name: loaded[name] for name, path in paths.items() if Path(path).name in names and Path(path).resolve() in files
    }


def _execute(path: Path) -> tuple[types.ModuleType, list[types.ModuleType]]:
    """The module, and those that it brought in. All run afresh from source: cached bytecode can hide a quick edit."""
    beside = {file for file in reached_from([path], path.parent) if file.is_relative_to(path.parent)}
    stamped = {file_of(module) for module in sys.modules.copy().values() if STAMP in getattr(module, "__dict__", {})}
    shadowed = {file.relative_to(path.parent).parts[0].removesuffix(".py") for file in beside - {path}}
    for name in {*_modules_in(beside | set(filter(is_users, stamped))), *shadowed}:
        if not name.startswith(MODULE_PREFIX):
            sys.modules.pop(name, None)
    module = types.ModuleType(MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12])
    module.__file__, sys.modules[module.__name__], before = str(path), module, set(sys.modules)
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.dont_write_bytecode = wrote_bytecode
    return module, [sys.modules[name] for name in sys.modules.keys() - before]


def _loaded_without_a_statement(module: types.ModuleType, brought_in: list[types.ModuleType]) -> Iterator[Path]:
    """Through importlib or runpy."""
    for value in [*vars(module).values(), *brought_in]:
        if inspect.ismodule(value):
            yield file_of(value)
        elif inspect.isfunction(value):
            yield Path(value.__code__.co_filename).resolve()


def _explain(source: object, error: Exception) -> FacilError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(source)]
    return FacilError(f"Cannot load {source}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}")


@dataclass
class _File:
    """Runs again only when it, or a file that it imports, has changed."""

    path: Path
    loaded: tuple[types.ModuleType, Source] | None = None

    def current(self) -> tuple[types.ModuleType, Source]:
        if not (self.loaded and self.loaded[1].is_current()):
            path, folder = self.path, self.path.parent
            module, brought_in = _execute(path)
            files = reached_from([path, *filter(is_users, _loaded_without_a_statement(module, brought_in))], folder)
            beside = [file for file in files - {path} if file.is_relative_to(folder)]
            source = Source.of(files, [path, *sorted(beside, key=lambda file: _dotted(file.relative_to(folder)))])
            source.stamp(_modules_in(files).values())
            self.loaded = module, source
        return self.loaded


def _dotted(file: Path) -> str:
    return ".".join(file.with_suffix("").parts).removesuffix(".__init__")


_file = functools.cache(_File)


def load_file(path: Path, root: type) -> tuple[Any, Source]:
    try:
        module, source = _file(path).current()
    except Exception as error:
        raise _explain(path, error) from error
    if len(found := defined_in(module, root)) != 1:
        names = ", ".join(sorted(cls.__name__ for cls in found)) or "none"
        raise FacilError(f"{path} must define one subclass of facil_lt.{root.__name__}; it has {names}.")
    return found[0], source


@functools.cache
def load_entry_point(point: metadata.EntryPoint, root: type) -> tuple[Any, Source]:
    """Its code is the whole of the top-level package that holds it."""
    try:
        cls = point.load()
    except Exception as error:
        raise _explain(point.value, error) from error
    if not (inspect.isclass(cls) and issubclass(cls, root)):
        raise FacilError(f"The entry point {point.name} = {point.value} is not a subclass of facil_lt.{root.__name__}.")
    package = sys.modules[cls.__module__.partition(".")[0]]
    folders = [Path(folder).resolve() for folder in getattr(package, "__path__", [])]
    own = [file for folder in folders for file in sorted(folder.rglob("*.py"))] or [file_of(package)]
    source = Source.of(reached_from(own), own)
    source.stamp(_modules_in(set(source.contents)).values())
    return cls, source
