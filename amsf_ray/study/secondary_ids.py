"""Detection of the target's other identifiers: hospital numbers, specimen numbers and names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from amsf_ray.core.text import is_missing_value, normalize_text
from amsf_ray.study.headers import split_words
from amsf_ray.study.id_index import is_distinctive, parse_integer
from amsf_ray.study.numeric_ids import MIN_LONG_NUMBER, MIN_MATCH_FRACTION
from amsf_ray.study.records import Manifest

# A header or file name prefix only adds evidence, where the values alone are inconclusive.
_PERSON_KEYWORD = re.compile(
    r"\b(patient\w*|pa[cz]ient\w*|pat|pt|pid|ptid|subj\w*|sub|case|caseid|participant\w*|person\w*"
    r"|mrn|accession|(study|hospital|record|nhs) ?(id|no|number))\b"
    r"|患者|病人|(住院|病历|病案|门诊)号|환자"
)
_DATE_OR_MEASUREMENT = re.compile(
    r"(\d\d?[-/. ]+(\d\d?|[a-z]{3,9})[-/. ]+(19|20)?\d\d|[a-z]{3,9} \d\d?,? (19|20)\d\d"
    r"|(19|20)\d\d([-/.年]\d\d?[-/.月]\d\d?日?|(0\d|1[012])[0-3]\d(\d{6})?))([ t]\d\d?:.*)?"
    r"|[-+]?(\d+[.,]\d+(e[-+]?\d+)?( ?[a-z%]+\d?)?|\d+ [a-z%]{1,5}\d?)"
)
_CODE = re.compile(r"(?=.*[0-9]{4})[^\W_]+([-_/.][^\W_]+)*")  # `S19-00412`, `4471902`
_NAME = re.compile(r"[^\W\d_]+([-_^,.' ]+[^\W\d_]+){1,3}|[\u3400-\u9fff\uac00-\ud7a3]{2,5}")
_MAX_ID_LENGTH = 64  # that of a DICOM UID
_MIN_NAME_COUNT = 20  # fewer patients may all differ in a category, such as a diagnosis

IdPairs = set[tuple[str, str]]  # (other id, patient)


def has_person_keyword(text: str) -> bool:
    """Return whether the header or file name prefix `text` refers to a person, as `pt_id` does."""
    return _PERSON_KEYWORD.search(split_words(text)) is not None


def find_secondary_ids(target: Manifest) -> Iterator[tuple[str, str]]:
    """Yield (id, patient) from the columns and image directories of `target` that identify one."""
    patient_count = len({row.patient for row in target.rows})
    for header, pairs in _list_candidates(target):
        texts = {text for text, _ in pairs}
        if _holds_for_most(texts, _is_date_or_measurement):
            continue
        if has_person_keyword(header):
            pairs = {pair for pair in pairs if is_distinctive(pair[0]) or _is_name(pair[0])}
        elif _holds_for_most(texts, _is_long_code):
            pairs = {pair for pair in pairs if _is_long_code(pair[0])}
        elif len(texts) >= max(_MIN_NAME_COUNT, MIN_MATCH_FRACTION * patient_count):
            pairs = {pair for pair in pairs if _is_name(pair[0])}
        else:
            continue
        if len({text for text, _ in pairs}) >= MIN_MATCH_FRACTION * len(pairs):
            yield from pairs


def _list_candidates(target: Manifest) -> Iterator[tuple[str, IdPairs]]:
    """Yield the header and values of each extra column, then each depth of image directory."""
    rows = [(row, row.patient) for row in target.rows if row.patient]
    for column in target.extra_columns:
        pairs = {(column.cells.get(row.line or 0, ""), patient) for row, patient in rows}
        yield column.name, {pair for pair in pairs if not is_missing_value(pair[0])}
    pairs_by_depth: dict[int, IdPairs] = defaultdict(set)
    for row, patient in rows:
        for depth, name in enumerate(row.source.image.parent.parts):
            pairs_by_depth[depth].add((name, patient))
    for pairs in pairs_by_depth.values():
        yield "", pairs


def _holds_for_most(texts: set[str], predicate: Callable[[str], bool]) -> bool:
    return sum(map(predicate, texts)) >= MIN_MATCH_FRACTION * len(texts)


def _is_date_or_measurement(text: str) -> bool:
    return _DATE_OR_MEASUREMENT.fullmatch(normalize_text(text)) is not None


def _is_long_code(text: str) -> bool:
    """Return whether `text` is a code with more digits than a counter such as `IMG_0012` has."""
    if (value := parse_integer(text)) is not None:
        return is_distinctive(str(value))
    if len(text) > _MAX_ID_LENGTH or not _CODE.fullmatch(text):
        return False
    return int(re.sub(r"[^0-9]", "", text)) >= MIN_LONG_NUMBER


def _is_name(text: str) -> bool:
    return len(text) <= _MAX_ID_LENGTH and _NAME.fullmatch(text) is not None
