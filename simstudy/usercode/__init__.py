"""Loading, fingerprinting, seeding and calling user code, for every kind of study.

A study uses the names below in this order:

1. Its config model declares `CodeReferenceField`, `Argument`, `Option` and `Metrics` fields.
2. On the driver, `build_code_bundle` reads and fingerprints the referenced code, `Signature` matches config
   values to parameters, and `build_metrics` builds the metrics. The `CodeBundle` is sent to the workers.
3. On a worker, a `CallContext` binds and calls the functions with reproducible random streams.
   `call_pure_function` calls one that draws no random numbers.
4. The `to_*` functions convert return values, and raise `InvalidReturnValueError` for invalid ones.
"""

from simstudy.usercode.arguments import (
    Argument,
    Option,
    Signature,
    describe_types,
    parse_argument,
    restore_options,
)
from simstudy.usercode.call import FAILED, BoundFunction, call_pure_function, get_parameters
from simstudy.usercode.code import CodeBundle, CodeReference, CodeReferenceField, build_code_bundle
from simstudy.usercode.code.reference import is_reference
from simstudy.usercode.context import CallContext
from simstudy.usercode.metrics import (
    CellArgument,
    Metrics,
    build_metrics,
    collect_metric_references,
    list_user_metric_names,
)
from simstudy.usercode.values import (
    InvalidReturnValueError,
    are_results_close,
    copy_value,
    to_finite_float,
    to_float_array,
)

__all__ = [
    "FAILED",
    "Argument",
    "BoundFunction",
    "CallContext",
    "CellArgument",
    "CodeBundle",
    "CodeReference",
    "CodeReferenceField",
    "InvalidReturnValueError",
    "Metrics",
    "Option",
    "Signature",
    "are_results_close",
    "build_code_bundle",
    "build_metrics",
    "call_pure_function",
    "collect_metric_references",
    "copy_value",
    "describe_types",
    "get_parameters",
    "is_reference",
    "list_user_metric_names",
    "parse_argument",
    "restore_options",
    "to_finite_float",
    "to_float_array",
]
