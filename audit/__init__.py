"""Tracing, erasure, exports, reports and the audit pack."""

from typing import Any

Json = dict[str, Any]
