"""The source files behind a decoder, task or grader, so that an edit to any of them is noticed."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import cache_from_source, find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from dllm_bench.hashing import digest
from dllm_bench.shipped_code import EXTENSIBLE, is_shipped

LIBRARY_FOLDERS = [
    Path(folder)
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
]


class Source(NamedTuple):
    path: Path
    content: bytes

    @property
    def is_edited(self) -> bool:
        return not self.path.is_file() or self.path.read_bytes() != self.content


# Each file as it was first read, which is the code that this process runs.
IMPORTED: dict[Path, Source] = {}


def imported_source(path: Path) -> Source:
    if path not in IMPORTED:
        IMPORTED[path] = Source(path, path.read_bytes())
    return IMPORTED[path]


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_ours(module: str) -> bool:
    return package_of(module) == "dllm_bench"


def is_extensible(module: str) -> bool:
    """Whether it lies in one of the package's folders that users add to."""
    return is_ours(module) and package_of(module.removeprefix("dllm_bench.")) in EXTENSIBLE


def locate(module: str) -> ModuleSpec | None:
    """Find a module without running it or its parents."""
    parent = module.rpartition(".")[0]
    with suppress(ImportError, ValueError):
        if not parent or module in sys.modules:
            return find_spec(module)
        outer = locate(parent)
        if outer and outer.submodule_search_locations:
            # By its last name alone, since a namespace package would look its parent up.
            return PathFinder.find_spec(module[len(parent) + 1 :], outer.submodule_search_locations)
    return None


def imports_in(source: Source, package: str) -> Iterator[str]:
    """Every module that the file may import, inside a function too."""
    with suppress(SyntaxError, ValueError):  # a compiled extension, or a file that cannot run
        for node in ast.walk(ast.parse(source.content)):
            match node:
                case ast.Import(names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module, names, level):
                    with suppress(ImportError):
                        base = resolve_name("." * level + (module or ""), package)
                        yield from (f"{base}.{alias.name}" for alias in names)
                case ast.Call(
                    ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                    [ast.Constant(str(name)), *_],
                ):
                    yield name
                case ast.Constant(str(name)) if is_ours(package) and name.endswith(".py"):
                    yield f"{package}.{name.removesuffix('.py')}"  # a grader's child process


@cache
def imports_to_follow(source: Source, package: str) -> list[str]:
    """What shipped code imports from outside the package is a library, wherever it lies."""
    imports = imports_in(source, package)
    return list(filter(is_ours, imports) if is_shipped(*source) else imports)


def modules_held_by(module: str) -> Iterator[ModuleType]:
    """The modules that it loaded by a computed name or a path, which its text does not show."""
    for value in vars(sys.modules[module]).values():
        if isinstance(value, ModuleType) and not value.__name__.startswith(f"{module}."):
            yield value


@cache
def sources_of(cls: type) -> dict[str, Source]:
    """By module, as they were when the class was imported. Installed libraries are left out."""

    def is_library(module: str, path: Path) -> bool:
        is_installed = any(path.is_relative_to(folder) for folder in LIBRARY_FOLDERS)
        # The class itself may come from a package that the user has installed.
        is_own_package = package_of(module) == package_of(cls.__module__)
        return is_installed and not is_own_package and not is_ours(module)

    sources: dict[str, Source] = {}
    specs: dict[str, ModuleSpec | None] = {}
    bases = [base.__module__ for base in cls.__mro__]
    if is_ours(cls.__module__):
        waiting = list(filter(is_ours, bases))
    else:
        specs = {held.__name__: held.__spec__ for held in modules_held_by(cls.__module__)}
        waiting = bases + list(specs)
    seen = {""}
    while waiting:
        module = waiting.pop()
        if module in seen or (is_ours(module) and not is_extensible(module)):
            continue
        seen.add(module)
        parent = module.rpartition(".")[0]
        waiting.append(parent)
        spec = specs.get(module) or locate(module)
        if spec and spec.has_location and not is_library(module, Path(str(spec.origin))):
            sources[module] = imported_source(Path(str(spec.origin)))
            is_package = spec.submodule_search_locations is not None
            waiting += imports_to_follow(sources[module], module if is_package else parent)
    return sources


def own_sources(cls: type) -> dict[str, Source]:
    """The sources that the user has written or edited, inside the package or outside it."""
    sources = sources_of(cls).items()
    return {module: source for module, source in sources if not is_shipped(*source)}


def sources_hash(sources: Iterable[Source]) -> str | None:
    contents = {source.path: source.content for source in sources}
    return digest(sorted(contents.values())) if contents else None


def code_hash(cls: type) -> str | None:
    """None for a class whose code is all as it was shipped; that has a version instead."""
    return sources_hash(own_sources(cls).values())


def would_import_edited_code(cls: type) -> bool:
    """Whether a helper that is still to be imported differs from the one that was hashed."""
    sources = sources_of(cls)
    return any(sources[module].is_edited for module in sources.keys() - sys.modules.keys())


def can_import_again(module: str) -> bool:
    """The package's own code holds on to its tasks and graders, but not to its decoders."""
    return not is_ours(module) or module.startswith("dllm_bench.decoders.")


def stale_modules(sources: dict[str, Source]) -> set[str]:
    """Shipped modules stay loaded, so that their classes stay the same, unless they use an edit."""
    own = {name for name, source in sources.items() if source.is_edited or not is_shipped(*source)}
    for module in sources.keys() - own:
        package = module.rpartition(".")[0]
        for imported in imports_to_follow(sources[module], package):
            if imported in own or imported.rpartition(".")[0] in own:
                return set(sources)
    return own


def import_target(target: str) -> Any:
    """The object at a dotted path. A class whose files were edited is imported afresh."""
    module, _, name = target.rpartition(".")
    found = getattr(import_module(module), name)
    sources = sources_of(found) if isinstance(found, type) else {}
    sources = {key: source for key, source in sources.items() if can_import_again(key)}
    if not any(source.is_edited for source in sources.values()):
        return found
    for stale in stale_modules(sources):
        source = sources[stale]
        forget(stale)
        IMPORTED.pop(source.path, None)
        # Python trusts its bytecode if the file keeps its size and its time to the second.
        with suppress(OSError):
            Path(cache_from_source(source.path)).unlink()
    forget(module)
    invalidate_caches()
    found = getattr(import_module(module), name)
    sources_of(found)
    return found


def forget(module: str) -> None:
    """`from package import module` would otherwise find it on its package."""
    parent, _, name = module.rpartition(".")
    if sys.modules.pop(module, None) and parent in sys.modules:
        vars(sys.modules[parent]).pop(name, None)
