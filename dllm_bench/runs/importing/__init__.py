"""Makes runs from the answers of other code bases."""
