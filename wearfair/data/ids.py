"""Finding the same participant in two files."""

import re
from collections.abc import Callable, Iterable

from wearfair.data.values import id_key

ID_COLUMNS = (
    *("participant", "participant_id", "subject", "subject_id", "patient", "patient_id"),
    *("speaker", "user", "user_id", "id"),
)


def loose_key(name: str) -> str:
    """A spreadsheet saves `007` as `7`."""
    return re.sub(r"^0*(\d+)$", r"\1", id_key(name))


def match_ids(ids: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Pair `ids` with `known` ones: equal, or else alike but for case or leading zeros where only one is."""
    left, right = set(ids), set(known)
    matches = {name: name for name in left & right}
    for key in (id_key, loose_key):
        ours, theirs = _only(left - matches.keys(), key), _only(right - set(matches.values()), key)
        matches.update({name: theirs[shared] for shared, name in ours.items() if shared in theirs})
    return matches


def _only(names: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return {shared: group[0] for shared, group in groups.items() if len(group) == 1}
