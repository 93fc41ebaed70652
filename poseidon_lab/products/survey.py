"""The old name of `exploring.KernelProducts.nests`."""  # SHIM

from poseidon_lab.products.routines.survey import products_in

__all__ = ["products_in"]
