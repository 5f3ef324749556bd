"""Fetchers that speak HTTP."""
