"""How kernels are compiled, linked and cached. `spinal.common.kernels` is its interface."""
