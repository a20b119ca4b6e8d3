"""User code is tested through a custom study, so this directory shares those fixtures."""

from tests.custom.conftest import make_config, make_harness, working_directory

__all__ = ["make_config", "make_harness", "working_directory"]
