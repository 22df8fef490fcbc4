"""Makes pickles independent of the package's layout.

Pickle, cloudpickle and skops write a class or function as its `__module__` and its name, and read
it back by importing that module. Users call them directly, so it is the import system that has to
translate. As a module is imported, the things that it defines get their stable names, and the
names that it held in a release are forwarded.

`import causalfair` runs this module, so it imports nothing that is slow to load.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType

from causalfair.storage.former_paths import FORMER_PATHS
from causalfair.storage.names import NAMES, RETIRED

TYPE_CHECKING = False  # `typing` would add half to the time of our import
if TYPE_CHECKING:
    from typing import Any

STABLE_MODULE = "causalfair.storage"
_PREFIX = "causalfair."


def install() -> None:
    """Watch the package's imports from now on."""
    sys.meta_path.insert(0, _Finder())
    _add_former_modules("causalfair", sys.modules["causalfair"].__path__)


def resolve(name: str) -> Any:
    """Import and return the class or function that has this stable name."""
    if name in RETIRED:
        return import_module(f"{STABLE_MODULE}.formats").retired_class(name)
    # skops writes `__name__`, which is not the stable name where a class has been renamed.
    place = NAMES.get(name) or _places_by_own_name().get(name)
    if place is None:
        raise AttributeError(
            f"module {STABLE_MODULE!r} has no attribute {name!r}. If a later release stored it, "
            "upgrade causalfair."
        )
    module, _, own_name = place.partition(":")
    return getattr(import_module(_PREFIX + module), own_name)


@cache
def _places_by_own_name() -> dict[str, str]:
    return {place.partition(":")[2]: place for place in NAMES.values()}


class _Finder:
    """Finds the package's modules as Python would, and has `_Loader` load them.

    It does not derive from `importlib.abc`, which would double the time of our import.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = _real_spec(name, path) if name.startswith(_PREFIX) else None
        if spec is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


def _real_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Ask the other finders for a module. A folder that holds only `__pycache__` is none."""
    for finder in sys.meta_path:
        if not isinstance(finder, _Finder) and (spec := finder.find_spec(name, path)):
            return spec if spec.has_location else None
    return None


class _Loader:
    """Runs a module through its real loader, and then applies both tables to it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        _add_former_modules(module.__name__, getattr(module, "__path__", []))
        self._loader.exec_module(module)
        _give_stable_names(module)
        _forward_former_names(module)


def _give_stable_names(module: ModuleType) -> None:
    """Relabel what `NAMES` places in this module, so that pickles name it by its stable name."""
    start = module.__name__.removeprefix(_PREFIX) + ":"
    for name, place in NAMES.items():
        if place.startswith(start) and (thing := vars(module).get(place.removeprefix(start))):
            _relabel(thing, name)


def _relabel(thing: Any, name: str) -> None:
    """Give a function, or a class and its methods, a stable name."""
    if isinstance(thing, type):  # cloudpickle stores a bound method by its function's name
        for key, member in vars(thing).items():
            method = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            if isinstance(method, FunctionType) and method.__module__ == thing.__module__:
                method.__module__, method.__qualname__ = STABLE_MODULE, f"{name}.{key}"
    thing.__module__, thing.__qualname__ = STABLE_MODULE, name
    if thing.__name__ in NAMES or thing.__name__ in RETIRED:  # or skops would get its namesake
        thing.__name__ = name


def _add_former_modules(parent: str, path: Sequence[str]) -> None:
    """Put a stand-in in `sys.modules` for each former module under `parent` that is gone.

    A stand-in is never imported, so `parent` need not be a package, and the stand-in does not
    replace a function of its name there.
    """
    for child, family in _former_children().get(parent, {}).items():
        if _real_spec(child, path) is None:
            for name in family:
                module = sys.modules[name] = ModuleType(name)
                module.__spec__ = ModuleSpec(name, None)
                _forward_former_names(module)


@cache
def _former_children() -> dict[str, dict[str, set[str]]]:
    """Map each former package to its children, and each child to all the modules at or below it."""
    children: dict[str, dict[str, set[str]]] = {}
    for former in FORMER_PATHS:
        lineage = ["causalfair"]
        for part in former.split("."):
            lineage.append(f"{lineage[-1]}.{part}")
        for depth, parent in enumerate(lineage[:-1], start=1):
            family = children.setdefault(parent, {}).setdefault(lineage[depth], set())
            family.update(lineage[depth:])
    return children


def _forward_former_names(module: ModuleType) -> None:
    """Let a module answer for the stored names that it held in a release."""
    if module.__name__.removeprefix(_PREFIX) in FORMER_PATHS:
        vars(module)["__getattr__"] = partial(_former, module.__name__)


def _former(module: str, name: str) -> Any:
    """Return what `module.name` was in a release."""
    stable_name = former_names(module.removeprefix(_PREFIX)).get(name)
    if stable_name is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve(stable_name)


def former_names(module: str) -> dict[str, str]:
    """Map each stored name that a released module held to its stable name."""
    entries = [entry.split(" as ") for entry in FORMER_PATHS[module]]
    return {names[0]: names[-1] for names in entries}
