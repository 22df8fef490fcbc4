"""The multinomial logit for many levels and many rows: Adam on float32 minibatches.

A dozen passes come within a small part of the sampling error of the optimum, for which L-BFGS
takes hundreds. The order of the rows is fixed, so the fit is the same every time.
"""

import numpy as np
from scipy import linalg, sparse

from causalfair._utils.arrays import Floats, Ints, slices
from causalfair.mechanisms.regression.basis import Design

_BATCH_ROWS = 1024
_PASSES = 12
_FEWEST_STEPS = 1000
_COMMON_FROM = 0.02  # the share of rows in which a column of the design is filled
_COMMON_RATE, _RARE_RATE = 0.03, 0.3  # a rare column is in few batches, so takes longer steps
_MOMENTUM = 0.9


def descend(design: Design, level: Ints, ridge: Floats, start: Floats, weights: Floats) -> Floats:
    """The coefficients that about maximise the penalised likelihood of each row's level."""
    rng, n_rows = np.random.default_rng(0), len(level)
    order = rng.permutation(n_rows)
    design, level = sparse.csr_array(design)[order], level[order]
    weights = weights[order, None].astype(np.float32)
    weighted = (weights != 1).any()
    is_common = np.bincount(design.indices, minlength=len(start)) > _COMMON_FROM * n_rows
    common, rare = design[:, is_common].toarray(), design[:, ~is_common].astype(np.float32)
    # Uncorrelated columns let one rate suit them all.
    width = common.shape[1]
    variances, axes = linalg.eigh(common.T @ common / n_rows + 1e-3 * np.eye(width))
    whiten = axes / np.sqrt(variances) @ axes.T
    common = (common @ whiten).astype(np.float32)
    prior = (whiten @ (ridge[is_common] * whiten) / n_rows).astype(np.float32)
    rare_prior = (ridge[~is_common] / n_rows).astype(np.float32)

    free = np.vstack([linalg.solve(whiten, start[is_common]), start[~is_common]]).astype(np.float32)
    rates = np.where(np.arange(len(free)) < width, _COMMON_RATE, _RARE_RATE).astype(np.float32)
    parts = np.array_split(np.arange(n_rows), len(slices(n_rows, 1, _BATCH_ROWS)))
    batches = [(common[rows], rare[rows], level[rows], weights[rows]) for rows in parts]
    passes = max(_PASSES, _FEWEST_STEPS // len(batches))
    schedule = np.concatenate([rng.permutation(len(batches)) for _ in range(passes)])
    mean, square = np.zeros_like(free), np.zeros_like(free)
    for step, index in enumerate(schedule):
        x, z, y, w = batches[index]
        misses = _misses(x @ free[:width] + z @ free[width:], y)
        if weighted:
            misses *= w
        gradient = np.vstack(
            [
                x.T @ misses + len(y) * (prior @ free[:width]),
                z.T @ misses + len(y) * rare_prior * free[width:],
            ]
        )
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += max(1e-3, 1 / (step + 1)) * (gradient**2 - square)
        free -= rates[:, None] * (1 - step / len(schedule)) * mean / (np.sqrt(square) + 1e-6)
    coefficients = np.empty_like(start)
    coefficients[is_common], coefficients[~is_common] = whiten @ free[:width], free[width:]
    return coefficients


def _misses(logits: Floats, level: Ints) -> Floats:
    """Each level's chance, less 1 for the level that was seen."""
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(logits, -30, out=logits), out=logits)  # subnormal numbers are very slow
    logits *= 1 / logits.sum(axis=1, keepdims=True)
    logits[np.arange(len(level)), level] -= 1
    return logits
