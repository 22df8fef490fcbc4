"""Causal and counterfactual fairness audits for tabular models."""

import lazy_loader

from causalfair._utils import former_paths as _former_paths

_former_paths.install()

# The public names are listed in __init__.pyi. Each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
