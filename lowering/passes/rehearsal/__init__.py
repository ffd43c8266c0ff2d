"""Makes a CPU behave as the profile's backend: it rejects what that would, and errs as that would.

It is a check on the workarounds, so it imports none of their code and recognises forms by itself.
"""
