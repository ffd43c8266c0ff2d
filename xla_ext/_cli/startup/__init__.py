"""`xla-ext run` puts this folder on PYTHONPATH, so that every Python it starts finds the hook."""
