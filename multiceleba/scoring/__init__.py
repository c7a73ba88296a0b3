"""Prediction files, metrics, intervals and leaderboard entries."""
