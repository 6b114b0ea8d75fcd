"""The papers' tables and plots, each run by its name on the user's data."""
