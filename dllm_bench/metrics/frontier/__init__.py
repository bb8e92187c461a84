"""The numbers of a frontier: each decoder's curve, and its speed at one accuracy."""
