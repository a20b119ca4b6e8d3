"""Keeps passwords and keys out of stores, reports and messages, so that they can be shared.

`credentials` masks URLs, `excerpts` reduces source files to the code that a study calls, `messages` masks
module-level strings in errors, and `engine.store.redaction` applies all three to a store.
"""
