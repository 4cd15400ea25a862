"""Reads what other frameworks wrote and works out the spec. `api.import_policy` is the way in."""
