"""What the text in a cell means, and how a label stays text in a spreadsheet."""

import polars as pl

# A spreadsheet runs a cell that begins like this, unless an apostrophe comes first.
_FORMULA = r"'*[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def guarded(text: pl.Expr) -> pl.Expr:
    risky = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_PLAIN_NUMBER)
    return pl.when(risky).then(text.str.replace("^", "'")).otherwise(text)


def unguarded(text: pl.Expr) -> pl.Expr:
    return text.str.replace(f"^'({_FORMULA})", "$1")


def as_label(text: pl.Expr) -> pl.Expr:
    def clean(labels: pl.Series) -> pl.Series:
        # Each step is slow and seldom changes anything, so look before taking it.
        if labels.str.starts_with("'").any():
            labels = pl.select(unguarded(pl.lit(labels))).to_series()
        plain = labels.str.len_bytes().equals(labels.str.len_chars())
        return labels if plain else labels.str.normalize("NFC")

    return text.map_batches(clean, pl.String, is_elementwise=True)


def as_flag(text: pl.Expr) -> pl.Expr:
    word = text.str.to_lowercase()
    return (
        pl.when(word.is_in(["1", "1.0", "1,0", "true", "yes"]))
        .then(True)
        .when(word.is_in(["0", "0.0", "0,0", "false", "no"]))
        .then(False)
    )


def as_plain_number(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def as_number(text: pl.Expr, mark: str) -> pl.Expr:
    """A number whose decimal mark is `mark`. It may group thousands, or be 25% or 1/3."""
    other = "," if mark == "." else "."
    group = rf"[{other}'\s]"
    pattern = rf"^[-+]?(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?\s*%?$"
    parts = text.str.replace("\N{MINUS SIGN}", "-", literal=True).str.splitn("/", 2)
    above = parts.struct[0].str.strip_chars()
    digits = above.str.replace_all(f"{group}|%", "").str.replace(mark, ".", literal=True)
    below = as_plain_number(parts.struct[1].str.strip_chars().fill_null("1"))
    hundred = pl.when(above.str.ends_with("%")).then(100.0).otherwise(1.0)
    return pl.when(above.str.contains(pattern)).then(as_plain_number(digits) / (below * hundred))
