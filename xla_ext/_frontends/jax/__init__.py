"""All that knows JAX as a front end. Only `private_api.py` uses its private names."""
