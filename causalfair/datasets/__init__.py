"""Simulated and public data, each with its usual graph."""

from causalfair.datasets.biased import BiasedDataset, make_biased
from causalfair.datasets.dataset import Dataset
from causalfair.datasets.lending import make_lending
from causalfair.datasets.public import load_adult, load_compas, load_german_credit, load_law_school

__all__ = [
    "BiasedDataset",
    "Dataset",
    "load_adult",
    "load_compas",
    "load_german_credit",
    "load_law_school",
    "make_biased",
    "make_lending",
]
