"""Rounds weights so that their errors cancel on real inputs (GPTQ; Frantar et al. 2023)."""

import numpy as np
import torch

DAMPING = 0.02  # of the mean variance; keeps rare directions from being sacrificed
BLOCK = 64


def compensated(rows: np.ndarray, covariance: np.ndarray, levels: int) -> np.ndarray:
    """`rows` is [outputs, inputs], in units of each output's scale.

    Inputs are rounded in turn, the strongest first, and each one's error is spread over the rest.
    """
    order = np.argsort(-np.diag(covariance))
    damped = torch.tensor(covariance[np.ix_(order, order)], dtype=torch.float64)
    damped.diagonal().add_(
        DAMPING * damped.diagonal().median() + 1e-5 * damped.diagonal().mean() + 1e-12
    )
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(damped))
    spread = torch.linalg.cholesky(inverse, upper=True)
    spread = (spread / spread.diagonal()[:, None]).float().numpy()
    left = np.ascontiguousarray(rows[:, order].T)
    rounded = np.empty_like(left)
    for start in range(0, len(left), BLOCK):
        end = min(start + BLOCK, len(left))
        errors = left[start:end]  # each row becomes its error once it is rounded
        for row in range(start, end):
            wanted = left[row] - spread[start:row, row] @ errors[: row - start]
            rounded[row] = np.round(wanted).clip(-levels, levels)
            left[row] = wanted - rounded[row]
        left[end:] -= spread[start:end, end:].T @ errors
    return rounded[np.argsort(order)].T
