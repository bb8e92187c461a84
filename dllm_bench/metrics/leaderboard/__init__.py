"""The numbers of the leaderboard: each method's means over tasks, and its rank."""
