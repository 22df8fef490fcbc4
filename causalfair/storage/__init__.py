"""The module that pickles name: `causalfair.storage.Name` finds a class wherever it is defined.

- `names` says where each stable name is defined now.
- `former_paths` says what pickles of formats 0 and 1 call the same things.
- `imports` makes the import system honour both tables.
- `formats` stamps a stored state with its format, and applies `migrations` to an earlier one.
"""

from causalfair.storage.imports import resolve


def __getattr__(name: str) -> object:
    return resolve(name)
