"""The report on runs with a full batch: their table, figures and findings."""
