"""The plain forward passes. `static` holds the GPU's."""
