"""Dependencies that only some methods or deployments need."""

from importlib.util import find_spec

from headwater.errors import InputError

_MODULES = {
    "language": ["py3langid"],
    "control": ["gymnasium"],
    "federated": ["flwr"],
    "elicitation": ["botorch"],
    "ray": ["ray"],
    "storage": ["boto3", "dagster_postgres"],
}


def require_extra(extra: str, who: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise InputError(f'{who} needs an extra. In the checkout, run: pip install ".[{extra}]"')
