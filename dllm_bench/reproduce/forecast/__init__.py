"""What a night should give: the real scheduler and verdicts, on estimated costs and drawn items."""
