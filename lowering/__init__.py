"""HLO lowerings and passes. Internal to xla-ext; free of side effects and of torch."""
