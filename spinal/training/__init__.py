"""Recipes for the bundled policies. Only the CLI imports this package."""
