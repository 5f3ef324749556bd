"""Describes sources, their settings, and what runs note about them. Nothing here runs a query."""
