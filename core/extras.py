"""Dependencies that only some methods need."""

from importlib.util import find_spec

from headwater.errors import InputError

_MODULES = {
    "language": "py3langid",
    "control": "gymnasium",
    "federated": "flwr",
    "elicitation": "botorch",
}


def require_extra(extra: str, who: str) -> None:
    if find_spec(_MODULES[extra]) is None:
        raise InputError(f'{who} needs an extra. In the checkout, run: pip install ".[{extra}]"')
