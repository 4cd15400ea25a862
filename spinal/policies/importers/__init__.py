"""Reads other frameworks' files and works out the spec. Start at `api.import_policy`.

Each importer follows what its framework's code does, and holds the mapping from its keys to the spec.
Every value keeps its source, which `spinal check` prints. A value that no file states is asked for,
or recorded as unknown or unconfirmed so that hardware refuses the policy.
"""
