"""The leaderboard: entries, their ranking, and its tables and page."""
