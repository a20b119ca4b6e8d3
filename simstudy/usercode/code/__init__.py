"""Referencing user code from a config, sending it to workers, and fingerprinting it."""

from simstudy.usercode.code.bundle import CodeBundle, build_code_bundle
from simstudy.usercode.code.reference import CodeReference, CodeReferenceField

__all__ = ["CodeBundle", "CodeReference", "CodeReferenceField", "build_code_bundle"]
