"""The check for packages that come only with one of the distribution's extras."""

from importlib.util import find_spec

from ..errors import Unsupported


def need_extra(extra: str, what: str, *packages: str) -> None:
    if missing := ", ".join(name for name in packages if not find_spec(name)):
        install = f'pip install -c constraints.txt -e ".[{extra}]"'
        raise Unsupported(f"{what} needs {missing}. In the checkout: {install}")
