"""The programs as a competent user of numba writes them: fused loops, few temporaries, and BLAS for products.

Each function has its original's name, arguments and results, and follows the same algorithm.
"""

import numba

# With NumPy's error model a division needs no test for zero, which would keep its loop from being vectorized.
compiled = numba.njit(fastmath=True, error_model="numpy")
