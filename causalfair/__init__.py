"""Causal and counterfactual fairness audits for tabular models."""

import lazy_loader

from causalfair.storage import imports as _imports

_imports.install()

# The public names are listed in __init__.pyi. Each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
