"""Recognition of matrix products: `walk` sums up what loops store, and `fit` proves that it is a product."""
