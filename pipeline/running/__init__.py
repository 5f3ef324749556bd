"""Runs a delivery that a person names, a drill on one, or the demo."""
