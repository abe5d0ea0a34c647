"""The optional asset `leaderboard`. See README.md."""
