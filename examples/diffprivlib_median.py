"""Find an input that breaks diffprivlib's median: `python examples/diffprivlib_median.py`.

In diffprivlib 0.6.6 one missing value survives clipping, and the median is then NaN, without
noise. The search is told only where to start, and that records may be NaN or infinite.
"""

import numpy as np
from diffprivlib import BudgetAccountant, tools

import dpverify


def release(data):
    # A fresh accountant keeps the calls off the process-wide one.
    return tools.median(np.array(data), epsilon=1.0, bounds=(0, 1), accountant=BudgetAccountant())


def mended(data):
    return release(np.nan_to_num(data, nan=0.5))


def main():
    for mechanism in (release, mended):
        report = dpverify.audit(
            mechanism,
            around=[0.2, 0.4, 0.6, 0.8],
            neighbours="replace",
            bounds=(0, 1),
            special_values=True,
            epsilon=1.0,
            method="sampling",
            trials=4000,
            confidence=0.9999,  # diffprivlib is not seeded here, so make a false alarm rare
        )
        print(f"{mechanism.__name__}: {report.verdict}\n{report}\n")


if __name__ == "__main__":
    main()
