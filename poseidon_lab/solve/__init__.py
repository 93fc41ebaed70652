"""Pricing, the dynamic program, and scoring whole kernels."""
