"""The web console: pages and a JSON API over `Project`, for people who use no terminal."""
