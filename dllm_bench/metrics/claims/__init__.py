"""The evidence for a paper's claims, and the verdicts on them."""
