"""The numbers of a table's cells."""
