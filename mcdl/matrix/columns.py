"""Which column of a long table holds what: found by its usual name, or by position."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from mcdl.errors import InputError, require

ENTRY = ("row", "col", "value")
# For each role, its usual names. An earlier name wins over a later one.
NAMES = {
    "row": "user uid customer member reviewer viewer visitor rater student person participant respondent row u i",
    "col": "item iid movie mid product film book isbn asin song track artist game anime business joke "
    "question col column title j",
    "value": "value rating ratings rate score stars overall val grade prediction count plays playcount weight r",
    "time": "time timestamp ts date datetime unixreviewtime createdat ratedat",
    "source": "source src from fromnode node1 truster follower",
    "target": "target dst dest destination to tonode node2 trustee followee friend neighbour neighbor",
    "weight": "weight w similarity sim trust strength value score",
}
MAIN_VALUES = 10  # so many of the value's names are equally good; the later ones, such as count, may be extras
EVENT = "rating|rated|review|event|interaction|order|purchase|transaction|visit|created"  # as in review_date
ID = r"(.* )?(ids?|idx|uuid|key|code|zip|zipcode|postcode|isbn)|id .*|(category|genre|tag|shop|store|session|order)id"
TIME = r"(.* )?(date|datetime|year|at)|(.* )?(timestamp|ts)( .*)?"
KEY = "ids?|idx|index|no|number|key"  # userId is a better label than user, and that than userName
WIDE_HINT = "for a wide table, with a line per row, use `mcdl impute` or PartialMatrix.from_dense"


def plain(name: Any) -> str:
    """A name without case, punctuation, units in brackets or a RecBole type: "User ID" and userId are equal."""
    return words(name).replace(" ", "")


def rank(name: Any, role: str) -> float | None:
    """How well a column's name suits a role: lower is better, and None is not at all."""
    usual, text = NAMES[role].split(), plain(name)
    suffixes = [(0.5, "")] if role in ("value", "weight", "time") else [(0, KEY), (0.5, ""), (50, "name|title")]
    for penalty, suffix in suffixes:
        if (match := re.fullmatch(f"(.+?)(?:{suffix})", text)) and match[1] in usual:
            return usual.index(match[1]) + penalty
    qualified = {"value": ".*(rating|score|stars)", "time": f"({EVENT})(time|timestamp|date|datetime|at)|timestamp.*"}
    return 100 if role in qualified and re.fullmatch(qualified[role], text) else None


def words(name: Any) -> str:
    """A name as plain words: userID and "User_id (raw)" are both "user id"."""
    return (
        re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", re.sub(r"[(\[].*|:(token|float)$", "", str(name))).strip().casefold()
    )


def is_id_or_time(sample: pd.DataFrame, place: int) -> bool:
    """Whether a column is an id or a time, by its name or because it holds dates or Unix times."""
    name, cells = sample.columns[place], sample.iloc[:, place].dropna().astype("str")
    dated = cells.str.fullmatch(r"([6-9]|1\d)\d{8}(\d{3})*(\.0)?|\d{1,4}([-/.])\d\d?\4\d{2,4}\b.*")
    return bool(
        re.fullmatch(f"{ID}|{TIME}", words(name)) or rank(name, "time") is not None or (len(cells) and dated.all())
    )


def is_usual(name: Any, roles: Sequence[str] = tuple(NAMES)) -> bool:
    """Whether a name is a usual one. Single letters do not count: labels look the same."""
    return len(plain(name)) > 1 and any(rank(name, role) is not None for role in roles)


def is_header(names: Sequence[Any], roles: Sequence[str] = tuple(NAMES)) -> bool:
    return sum(is_usual(name, roles) for name in names) >= 2


def entry_roles(sample: pd.DataFrame, given: Sequence[Any] = (), implicit: bool = False) -> tuple[str, ...]:
    """The roles in a table of entries. It has no value if, beside two labels, it holds only ids and times.

    If the entries are known to be `implicit`, it may hold text too.
    """
    if any(name is not None for name in given[2:]):
        return ENTRY
    try:
        pair = find(sample, ENTRY[:2], given[:2])
    except InputError:
        return ENTRY
    names = list(sample.columns)
    rest = [k for k, name in enumerate(names) if k not in pair and not _is_index(name, k, names)]
    rest = [k for k in rest if not is_id_or_time(sample, k)]
    if implicit:
        flags = {k: sample.iloc[:, k].astype("str").str.lower().isin(["false", "no"]) for k in rest}
        rest = [k for k in rest if _numbers(sample, k).notna().any() or flags[k].any()]
    # A column without a name or a cell is what a separator at the end of each line leaves.
    named = not isinstance(sample.columns, pd.RangeIndex)
    return ENTRY if any(sample.iloc[:, k].notna().any() or (named and names[k]) for k in rest) else ENTRY[:2]


def find(sample: pd.DataFrame, roles: Sequence[str], given: Sequence[Any] = (), advice: str = "") -> list[int]:
    """The position of each role's column.

    Args:
        sample: The first lines of the table. Without a header, its columns are a `RangeIndex`.
        roles: The roles to find, in their usual order.
        given: For each role, its column's name, or None to find it.
        advice: How the user can name the columns, for messages.
    """
    names = list(sample.columns)
    listing = _listing(names)
    found = {role: named(names, name) for role, name in zip(roles, given, strict=False) if name is not None}
    require(len(set(found.values())) == len(found), "one column is named twice")
    spare = [k for k, name in enumerate(names) if k not in found.values() and not _is_index(name, k, names)]
    for role in roles:
        among = _value_columns(sample, spare, advice) if role == "value" and role not in found else spare
        if role not in found and (place := by_name(names, role, among)) is not None:
            found[role] = place
            spare.remove(place)
    if missing := [role for role in roles if role not in found]:
        # An empty column, a time, or one with another role's name cannot stand in for a label or a value.
        taken = [*found, "time", *([] if len(roles) == 3 else ["value", "weight"])]
        spare = [k for k in spare if sample.iloc[:, k].notna().any() or sample.empty]
        spare = [k for k in spare if all(rank(names[k], role) is None for role in taken)]
        if missing == ["value"]:
            spare = [k for k in spare if not is_id_or_time(sample, k)]
        found |= dict(zip(missing, spare, strict=False))
        never = ", since an id or a time is never the value" * (missing[-1] == "value")
        enough = len(spare) >= len(missing) and not (never and is_id_or_time(sample, found["value"]))
        require(enough, f"found no column for {missing[-1]} among {listing}{never}; {advice}")
        doubt = _doubt(sample, found, missing, spare[len(missing) :])
        require(not doubt, f"cannot tell which columns are {', '.join(roles)} among {listing}; {advice}; {WIDE_HINT}")
    return [found[role] for role in roles]


def _value_columns(sample: pd.DataFrame, spare: list[int], advice: str) -> list[int]:
    """The column whose name says that it holds the value, if any. Two with equal claims are an error."""
    names = list(sample.columns)
    ranks = {k: score for k in spare if (score := rank(names[k], "value")) is not None}
    numeric = [k for k in spare if _numbers(sample, k).notna().any()] if ranks else []
    claims = [k for k in ranks if k in numeric] or list(ranks)
    if main := [k for k in claims if ranks[k] < MAIN_VALUES]:  # rating beats avg_rating, but not user_rating
        claims = main + [k for k in claims if re.match("user|my|your", plain(names[k]))]
    elif len(claims) == 1 and re.match("av[ge]|mean", plain(names[claims[0]])):
        claims += [k for k in numeric if k > claims[0] and not is_id_or_time(sample, k)]
    rivals = list(dict.fromkeys(names[k] for k in claims))
    require(len(rivals) < 2, f"more than one column could be the value: {_listing(rivals)}; {advice}")
    return claims


def _numbers(sample: pd.DataFrame, place: int) -> pd.Series:
    return pd.to_numeric(sample.iloc[:, place].dropna().astype("str").str.replace(",", "."), errors="coerce")


def by_name(names: Sequence[Any], role: str, among: Sequence[int]) -> int | None:
    """The position, out of `among`, of the name that best suits the role."""
    ranks = sorted((score, k) for k in among if (score := rank(names[k], role)) is not None)
    if len(ranks) > 1 and names[ranks[0][1]] == names[ranks[1][1]]:
        raise InputError(f"two columns are called {names[ranks[0][1]]!r}")
    return ranks[0][1] if ranks else None


def named(names: list[Any], name: Any) -> int:
    """The position of the column that the user calls `name`."""
    matches = [k for k, other in enumerate(names) if other == name]
    matches = matches or [k for k, other in enumerate(names) if plain(other) == plain(name)]
    require(matches, f"there is no column {name!r} among {_listing(names)}")
    require(len(matches) == 1, f"two columns are called {name!r}")
    return matches[0]


def _listing(names: list[Any]) -> str:
    return ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)


def _is_index(name: Any, place: int, names: list[Any]) -> bool:
    """A leading line number, as pandas, R and databases write. With too few other columns it is the row label."""
    unnamed = re.fullmatch(r"|#|Unnamed: \d+(\.\d+)?|index|id|\.\.\.1", str(name), re.IGNORECASE)
    enough = len(names) > 3 or is_header(names[place + 1 :], ("row", "col", "source", "target"))
    return bool(unnamed) and place < 2 and enough and not (name == "id" and not is_header(names, ("row", "col")))


def _doubt(sample: pd.DataFrame, found: dict[str, int], guessed: list[str], unused: list[int]) -> bool:
    """Whether taking columns by position could be wrong, as it would be for a wide table."""
    numbers = partial(_numbers, sample)
    for role in set(guessed) - {"value", "weight"}:
        labels = numbers(found[role])
        if labels.notna().all() and ((labels % 1 != 0).any() or (len(guessed) > 2 and len(labels) < len(sample))):
            return True
    if len(guessed) > 2 and "row" in guessed and sample.index.dtype.kind == "O" and not sample.empty:
        return all(numbers(k).notna().all() for k in found.values())  # the rows have names already
    if "value" not in found or not unused:
        return False
    if "value" not in guessed:
        return found["value"] > min(unused)
    others = [column for k in unused if (column := numbers(k)).notna().all()]
    if len(others) != 1 or not isinstance(sample.columns, pd.RangeIndex):
        return bool(others)
    # With no header, a fourth number is a time, unless it looks like a rating or the third looks like a time.
    extra, counted = others[0], len(sample) > 1 and numbers(found["row"]).tolist() == list(range(len(sample)))
    like_rating = extra.max() <= 100 and 1 < extra.nunique() < len(extra)
    return bool(like_rating or (counted and 0 < extra.max() <= 100) or (numbers(found["value"]) > 1e8).all())
