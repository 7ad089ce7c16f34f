"""Digests of the code that can change a result. Comments, layout, docstrings and messages are left out."""

import ast
import functools
import hashlib
import importlib.util
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).resolve().parents[1]
STAMP = "__source_digest__"
"""Set on a plug-in's modules as they load, since their files may be edited while they run."""
LOOKS = ("label", "colour")
"""The attributes of a method that only tables and figures read."""

_TRAINS = ("approaches", "stages", "networks", "training", "data.transforms", "core.seeds", "core.devices")
"""The package's other modules reach a result only through settings and images, which are compared by value."""
_LIBRARIES = ("torch", "torchvision", "timm", "numpy", "__main__")
"""Never a plug-in's own code, even when they run from a checkout."""
_PROSE = object()


def _assigns_looks(node: ast.stmt) -> bool:
    match node:
        case ast.Assign([ast.Name(name)], ast.Constant(str())):
            return name in LOOKS
    return False


def _outline(node: object) -> object:
    """Unlike `ast.dump`, the same under every version of Python."""
    match node:
        case list():
            return [outline for item in node if (outline := _outline(item)) is not _PROSE]
        case ast.Expr(ast.Constant(str())):
            return _PROSE
        case ast.ClassDef(name, bases, keywords, body, decorators):
            return _outline([name, bases, keywords, decorators, [line for line in body if not _assigns_looks(line)]])
        case ast.Raise():
            return "raise"
        case ast.Constant(value):
            return repr(value)
        case ast.Call(ast.Name("Option") | ast.Subscript(ast.Name("Option")), [default, *_], keywords):
            return _outline([default, *(keyword for keyword in keywords if keyword.arg != "help")])
        case ast.JoinedStr(parts):
            return [_outline(part) for part in parts if not (isinstance(part, ast.Constant) and part.value == "")]
        case ast.AST():
            fields = ((name, _outline(value)) for name, value in ast.iter_fields(node))
            return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]
    return node


@functools.cache
def _read(source: bytes, file: Path) -> tuple[str, list[tuple[int, list[str]]]]:
    """The digest of a file, and the level and dotted parts of every name that it may import."""
    tree, imports = ast.parse(source, str(file)), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.level, [*filter(None, (node.module or "").split(".")), a.name]) for a in node.names]
    return hashlib.sha256(repr(_outline(tree)).encode()).hexdigest(), imports


def digest_of(files: Iterable[Path]) -> str:
    return hashlib.sha256(repr(sorted(_read(file.read_bytes(), file)[0] for file in files)).encode()).hexdigest()[:16]


def is_users(file: Path) -> bool:
    """Neither this package's, nor Python's, nor an installed library's."""
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    ours = file.is_relative_to(PACKAGE) or file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return file.suffix == ".py" and not (installed or ours) and file.is_file()


def _along(folder: Path, parts: list[str]) -> Iterator[Path]:
    """The files that importing a dotted name from a folder runs."""
    for end in range(1, len(parts) + 1):
        stem = folder.joinpath(*parts[:end])
        yield from [file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()][:1]


def _folders_of(top: str) -> list[Path]:
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            return [Path(place).parent for place in spec.submodule_search_locations or [spec.origin or ""]]
    return []


def _imported_by(file: Path, beside: Path | None) -> Iterator[Path]:
    for level, parts in _read(file.read_bytes(), file)[1]:
        if file.is_relative_to(PACKAGE):
            if parts[0] == PACKAGE.name and ".".join(parts[1:]).startswith(_TRAINS):
                yield from _along(PACKAGE, parts[1:])
        elif level:
            yield from _along(file.parents[level - 1], parts)
        elif parts[0] not in (PACKAGE.name, *_LIBRARIES):
            near = list(_along(beside, parts)) if beside else []
            far = (found.resolve() for folder in _folders_of(parts[0]) for found in _along(folder, parts))
            yield from near or filter(is_users, far)


def reached_from(files: Iterable[Path], beside: Path | None = None) -> set[Path]:
    """The files with all that they import: the package's training code for its own, the user's code for the user's."""
    found, pending = set(), list(files)
    while pending:
        if (file := pending.pop()) not in found:
            found.add(file)
            pending += _imported_by(file, beside)
    return found


def file_of(module: ModuleType | None) -> Path:
    return Path(getattr(module, "__dict__", {}).get("__file__") or "").resolve()


@functools.cache
def module_digest(module: ModuleType | None) -> str:
    if stamp := getattr(module, "__dict__", {}).get(STAMP):
        return stamp
    if (file := file_of(module)).is_relative_to(PACKAGE) or is_users(file):
        return digest_of(reached_from([file]))
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else ""
