"""What the text in a cell means, and how a label stays text in a spreadsheet."""

import polars as pl

# How programs write that a value is missing. In a column of labels these may also be names.
MISSING_MARKS = ["NA", "NaN", "nan", "None", "null", "NULL", "<NA>", "\\N"]

# A spreadsheet runs a cell that begins like this, unless an apostrophe comes first.
_FORMULA = r"'*[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SPREADSHEET_ERROR = r"^(#N/A|#[A-Z/0]{3,}[!?]|Err:\d{3})$"
_SAVETXT = r"^-?\d\.\d{18}e[-+]\d+$"  # NumPy's default for any number
_INVISIBLE = "[\u200b\u200e\u200f\u2060\ufeff]"
_TRUTHS = {"1": "1 true t yes y", "0": "0 false f no n"}


def guarded(text: pl.Expr) -> pl.Expr:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    risky = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_PLAIN_NUMBER)
    return pl.when(risky).then(text.str.replace("^", "'")).otherwise(text)


def unguarded(text: pl.Expr) -> pl.Expr:
    """Removes the apostrophe that `guarded` has added."""
    return text.str.replace(f"^'({_FORMULA})", "$1")


def as_label(text: pl.Expr) -> pl.Expr:
    """Cleans labels, so that those that look the same are the same.

    A spreadsheet's error, such as #N/A, becomes null.
    """

    def clean(labels: pl.Series) -> pl.Series:
        # Each step is slow and seldom changes anything, so look before taking it.
        label, sizes = pl.first(), labels.str.len_bytes()
        if (labels.str.starts_with("#") | labels.str.starts_with("Err:")).any():
            labels = _mapped(labels, pl.when(~label.str.contains(_SPREADSHEET_ERROR)).then(label))
        if labels.str.starts_with("'").any():
            labels = _mapped(labels, unguarded(label))
        if (sizes >= 24).any():
            short = as_plain_number(label).cast(pl.String).str.strip_suffix(".0")
            saved = label.str.contains(_SAVETXT)
            labels = _mapped(labels, pl.when(saved).then(short).otherwise(label))
        if not labels.str.len_bytes().equals(labels.str.len_chars()):
            labels = labels.str.replace_all(_INVISIBLE, "").str.replace_all(r"\p{Zs}", " ")
            labels = labels.str.strip_chars().str.normalize("NFC")
        return labels

    return text.map_batches(clean, pl.String, is_elementwise=True)


def _mapped(texts: pl.Series, expression: pl.Expr) -> pl.Series:
    """Applies an expression to a series, which the expression names as `pl.first()`."""
    return texts.to_frame().select(expression.alias(texts.name)).to_series()


def spellings(labels: pl.Series) -> pl.Series:
    """Returns one spelling for all the ways in which programs write the same value.

    1, 1.0 and True agree, and so do (13, 2, False) and [13 2 0]. But 007 isn't 7, nor 1.10 1.1.
    """
    labels = labels.cast(pl.String)
    places = labels.str.contains(r"(?i)[\])]$|^-?\d+[.e][\de+]*$|true|false").arg_true()
    if places.is_empty():
        return labels
    text = _without_types(pl.first()).str.replace_all(r"\.0*([\s,\])]|$)", "$1")
    text = text.str.replace_many(["(", ")", ","], ["[", "]", " "]).str.replace_all(r"\s+", " ")
    text = text.str.replace_many(["[ ", " ]"], ["[", "]"]).str.replace(r"^\[([-\d.]+)\]$", "$1")
    # R writes 100000 as 1e+05.
    power = as_plain_number(text).cast(pl.String).str.strip_suffix(".0")
    text = pl.when(text.str.contains(r"^-?[\d.]+e\+\d+$")).then(power).otherwise(text)
    numeric = text.str.contains(r"^(-?[\d.]+|\[[-+\d.e \[\]]*\])$")
    interval = pl.first().str.contains(r"^\(.*\]$|^\[.*\)$")
    spelled = pl.when(numeric & ~interval).then(text).otherwise(pl.first())
    return labels.clone().scatter(places, _mapped(labels.gather(places), spelled))


def _without_types(text: pl.Expr) -> pl.Expr:
    """Removes the types that programs write around values.

    So np.int64(3) is 3, array([1, 0], dtype=int8) is [1, 0], and R's c(1, TRUE) is (1, 1).
    """
    text = text.str.replace_all(r"\b(np\.)?(True|TRUE|true)_?\b", "1")
    text = text.str.replace_all(r"\b(np\.)?(False|FALSE|false)_?\b", "0")
    text = text.str.replace_all(r",\s*dtype=[\w.]+", "").str.replace(r"^c\(", "(")
    return text.str.replace_all(r"\b(?:np\.\w+|array|tensor)\(([^()]*)\)", "$1")


def tuple_items(labels: pl.Series) -> pl.Series:
    """Splits labels such as (13, 2, False), [13 2 0] or ('low', 2) into lists of labels."""
    items = _without_types(pl.first()).str.extract_all(r"""'[^']*'|"[^"]*"|[^\s,()\[\]]+""")
    return _mapped(labels, items.list.eval(pl.element().str.strip_chars("'\"")))


def as_flags(labels: pl.Series) -> pl.Series:
    """Reads labels as true or false. One that is neither becomes null."""
    truths = {word: truth == "1" for truth, words in _TRUTHS.items() for word in words.split()}
    words = spellings(labels.str.replace(r",0*$", "")).str.to_lowercase()
    return words.replace_strict(truths, default=None, return_dtype=pl.Boolean)


def as_plain_number(text: pl.Expr) -> pl.Expr:
    """Reads a number as programs write it. Any other text becomes null."""
    return text.cast(pl.Float64, strict=False)


def as_number(text: pl.Expr, mark: str) -> pl.Expr:
    """Reads a number whose decimal mark is `mark`. Any other text becomes null.

    The number may group its thousands, or be written as 25%, 1/3 or True.
    """
    other = "," if mark == "." else "."
    group = rf"[{other}'\s]"
    pattern = rf"^[-+]?(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?\s*%?$"
    text = _without_types(text).str.replace(r"^\[\s*([^\s,]+)\s*\]$", "$1")
    parts = text.str.replace("\N{MINUS SIGN}", "-", literal=True).str.splitn("/", 2)
    above = parts.struct[0].str.strip_chars()
    digits = above.str.replace_all(f"{group}|%", "").str.replace(mark, ".", literal=True)
    below = as_plain_number(parts.struct[1].str.strip_chars().fill_null("1"))
    hundred = pl.when(above.str.ends_with("%")).then(100.0).otherwise(1.0)
    number = as_plain_number(digits) / (below * hundred)
    infinite = above.str.contains(r"(?i)^[-+]?inf(inity)?$")
    return pl.when((above.str.contains(pattern) | infinite) & (below != 0)).then(number)
