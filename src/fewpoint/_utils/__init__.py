"""Plumbing: threads, progress, caches and settings."""
