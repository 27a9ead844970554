import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.4.0"


@cache
def build() -> str:
    """The version with a hash of the source: installs from two commits can share a number."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    for source in sorted([*package.rglob("*.py"), *package.glob("problems/*/*.txt")]):
        if not source.is_relative_to(package / "configs"):  # only a wheel has the examples here
            digest.update(source.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__}+{digest.hexdigest()[:12]}"
