"""An HLO module as immutable Python objects: read, build, rewrite, write."""
