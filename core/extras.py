"""Dependencies that only some methods or deployments need."""

from importlib.util import find_spec

from headwater.errors import InputError


def require_extra(extra: str, who: str, *modules: str) -> None:
    """Stop with the install command unless these modules, which the extra provides, are there."""
    if not all(map(find_spec, modules)):
        raise InputError(f'{who} needs an extra. In the checkout, run: pip install ".[{extra}]"')
