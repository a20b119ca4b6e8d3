"""A local module that generators.py imports. It is hashed: do not edit it."""

OFFSET = 0.25


def get_offset():
    return OFFSET
