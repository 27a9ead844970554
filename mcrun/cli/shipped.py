"""The configs that come with mcrun, and how `mcrun init` copies them."""

from pathlib import Path

from mcrun.errors import InputError, counted, listed

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def copy_configs(folder: Path) -> str:
    """Copies the configs that are missing from `folder`, and returns a message for the user.

    A file that is there already is kept, since it may hold the user's changes.
    """
    target = folder / "configs"
    copied = 0
    kept = []
    try:
        for source in sorted(CONFIGS.rglob("*.*")):
            copy = target / source.relative_to(CONFIGS)
            if "__pycache__" in source.parts:
                continue
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(source.read_bytes())
                copied += 1
            elif copy.read_bytes() != source.read_bytes():
                kept.append(copy.name)
    except OSError as error:
        raise InputError(
            f"can't write to {target}: {error.strerror}. Choose another folder."
        ) from None
    own = f" Kept your own {listed(kept)}." if kept else ""
    first = target / "blackjack.yaml"
    return f"Copied {counted(copied, 'file')} to {target}.{own}\nTry: mcrun predict {first}"
