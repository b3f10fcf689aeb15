"""The render kernels: a plain reference, and numba and CUDA versions tested against it."""
