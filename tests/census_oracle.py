"""The census transforms and their statistics, written plainly: exact, and very slow."""

import statistics
from fractions import Fraction

import numpy as np


def plain_codes(image, window, transform="modified"):
    rows, columns = window
    height, width = image.shape
    pixels = image.tolist()
    codes = np.empty(image.shape)
    for y, x in np.ndindex(height, width):
        code = Fraction(0)
        for k, (row, column) in enumerate(np.ndindex(rows, columns)):
            near_y = min(max(y + row - rows // 2, 0), height - 1)
            near_x = min(max(x + column - columns // 2, 0), width - 1)
            neighbour, centre = pixels[near_y][near_x], pixels[y][x]
            if transform == "classical":
                digit = int(neighbour > centre)
            else:
                digit = (neighbour > centre + (rows + columns)) - (neighbour < centre - (rows + columns))
            if digit:
                code += digit * Fraction(2) ** (rows * columns // 2 - k)
        codes[y, x] = float(code)
    return codes


def plain_statistics(codes):
    values = codes.ravel().tolist()
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
    return {
        "mean": statistics.mean(values),
        "median": median,
        "variance": statistics.pvariance(values),
        "first_quartile": first,
        "third_quartile": third,
        "minimum": min(values),
        "maximum": max(values),
        "mode": min(statistics.multimode(values)),
    }
