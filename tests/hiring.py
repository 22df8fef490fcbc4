"""A simulated population with both of each person's worlds, for grades, shortlists and pay."""

import numpy as np
import pandas as pd
from scipy.special import expit

import causalfair as cf

GRAPH = cf.CausalGraph(
    "age -> {group skill test}; group -> {skill test}; skill -> test", sensitive="group"
)
ROLES = {"sensitive": "group", "confounders": ["age"]}
GRADES = ["sub", "near", "prime"]


def population(n, effect=0.6, seed=0, *, pool_size=None, sorting=0.0, older=0.0):
    """Give a table, and the same people with everyone in group A.

    Group B loses `effect` in skill, which may be an array. With `sorting`, B applies more to the
    vacancies whose applicants are weaker. `older` adds to the age of group B alone.
    """
    rng = np.random.default_rng(seed)
    vacancy = rng.permutation(n) // (pool_size or n)
    quality = sorting * rng.normal(size=vacancy.max() + 1)[vacancy]
    age = rng.normal(size=n)
    in_b = rng.random(n) < expit(-0.4 - 0.5 * age - quality)
    age = age + older * in_b
    noise = rng.normal(size=(2, n))

    def world(member):
        skill = 0.5 * age + quality - effect * member + noise[0]
        test = 0.6 * skill + 0.2 * age - 0.3 * effect * member + 0.8 * noise[1]
        columns = {"group": np.where(member, "B", "A"), "age": age, "skill": skill, "test": test}
        return pd.DataFrame(columns | {"vacancy": vacancy})

    return world(in_b), world(np.zeros(n, dtype=bool))


def score(rows):
    return expit(0.7 * rows["skill"] + 0.5 * rows["test"] + 0.2 * rows["age"])


def grade(rows):
    return np.array(GRADES)[np.searchsorted([0.35, 0.6], score(rows))]


def pay(rows):
    return (50_000 * np.exp(0.15 * rows["skill"] + 0.1 * rows["age"])).round()


def would_be_listed(data, scores, moved, places):
    """Mark those whom fewer than `places` of the others at their vacancy would beat."""
    listed = np.empty(len(data), dtype=bool)
    scores, moved = np.asarray(scores), np.asarray(moved)
    for rows in data.groupby("vacancy").indices.values():
        beats = scores[rows] > moved[rows, None]
        np.fill_diagonal(beats, False)
        listed[rows] = beats.sum(axis=1) < places
    return listed
