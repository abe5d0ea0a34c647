"""Dependencies that only some methods or deployments need."""

from importlib.util import find_spec

from headwater.errors import InputError


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise an error with the install command unless the extra's modules are installed."""
    if not all(map(find_spec, modules)):
        command = f'pip install ".[{extra}]"'
        raise InputError(f"{feature} needs an extra. In the checkout, run: {command}")
