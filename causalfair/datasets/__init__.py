"""Simulated and public data, each with its usual graph."""

from causalfair.datasets.dataset import Dataset
from causalfair.datasets.public import load_adult, load_compas, load_german_credit, load_law_school
from causalfair.datasets.simulated import BiasedDataset, make_biased, make_lending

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
