"""Detection of a split or of exclusions in a column that the study does not map."""

import re
from collections.abc import Collection, Iterator, Mapping

from amsf_ray.core.errors import Problem
from amsf_ray.core.text import is_missing_value, normalize_text, quote_text, strip_punctuation
from amsf_ray.study.headers import split_words
from amsf_ray.study.records import TRAIN_COHORT, Manifest, Role

MAX_SPLIT_VALUES = 20

# Patterns are matched against case-folded text.
_TRAIN_WORDS = (
    r"train(ing)?|trn|development|derivation|discovery|learning|entra[iî]nement|apprentissage"
    r"|entrenamiento|trein(o|amento)|addestramento|allenamento|tr[äæe]ning|trening\w*|e[gğ]itim"
    r"|обуч\w*|трениров\w*|训练|訓練|建模|学習|トレーニング|훈련|학습|تدريب"
)
_HELD_OUT_WORDS = (
    r"test(ing|e|owy)?|tst|val|valida[tcçz]\w+|valid[ei]+r\w+|h[eo]ldout|eval(uation)?"
    r"|replication|lockbox"
    r"|prueba|pr[üu]fung|do[gğ]rulama|тест\w*|валидац\w*|测试|測試|验证|驗證"
    r"|検証|評価|テスト|테스트|검증|اختبار"
)
_SPLIT_AFFIXES = (
    r"(is|in|for|use|set|s|data|daten|satz|cohorte?|kohorte|group|split|fold|images|de|di|conjunto"
    r"|kollektiv|gruppe|ensemble|(pro|retro)spective|temporal"
    r"|(in|ex)tern[aeo]?l?|independent|выборка|[内外]部|独立|集|组|組|队列|用|データ|세트|\d)*"
)
_TRAIN_VALUE = re.compile(rf"{_SPLIT_AFFIXES}({_TRAIN_WORDS}){_SPLIT_AFFIXES}")
_HELD_OUT_VALUE = re.compile(rf"{_SPLIT_AFFIXES}({_HELD_OUT_WORDS}){_SPLIT_AFFIXES}")
# Split names that are also a scanner model, an organ, an amino acid, a skin test or a visit.
_CLINICAL_TERM = re.compile(r"(discovery|val)\d*|test[ie]s|teste|tst|evaluation")
# Words that do not change the meaning of a header, as in `ML split` or `holdout_flag`.
_QUALIFIER = re.compile(
    r"flag|indicator|ml|ai|cv|model(l?ing)?|random|assign(ed|ment)|allocation"
    r"|cases?|patients?|samples?|rows?|yn|used|reserved|member|final|outer|inner|seed|v"
)
_LEGEND = re.compile(r"[(\[]\s*(\d|y(es)?\s*/).*", re.IGNORECASE)  # `(1 = yes)`, `(y/n)`
_LEGEND_ENTRY = re.compile(r"\b(\d)\s*[=:]\s*([^\W\d_]+)\s*(?=$|[,;/)\]\d])")  # `2 = test`
_ABBREVIATED_SPLITS = (
    *({"tr", name} for name in ("te", "ts", "tst", "va", "val")),
    *({"dev", name} for name in ("val", "valid", "evaluation")),
)
_SPLIT_HEADER = re.compile(
    rf"{_SPLIT_AFFIXES}(split|partition|partici[oó]n|aufteilung|k?fold|cvfold|subset|set"
    r"|cohort(name|type)|cohorte|kohorte|coorte|划分|劃分|分割|数据集|выборка"
    rf"|({_TRAIN_WORDS})(or|vs)?({_HELD_OUT_WORDS})*){_SPLIT_AFFIXES}"
)
_EXCLUSION_WORDS = (
    r"\b(e[xs]clu(?!siv)[dsiír]\w*|excl(us?)?\b|aus(zu)?schl(u|ie)\w*|ausgeschlossen"
    r"|uitgesloten|uitsluit\w*|studienabbruch|nicht (verwenden|einschliessen|eingeschlossen)"
    r"|e[kx]s?klu\w*|wyklucz\w*|hariç|исключ\w*|withdr[ae]w\w*|widerruf\w*|zurückgezogen"
    r"|drop(ped)? ?out|opt(ed)?[- ]?out|ineligible|not eligible|unusable"
    r"|(do not|don['’]?t) (use|include)|not (to )?be (used|included)|not included|non.?inclusion"
    r"|screen(ing)? fail\w*|(remov\w*|dropped) from (the )?(analysis|study|cohort)|off study"
    r"|leave out|objected|objection|opposition du patient|omit\w*|discard\w*)"
    r"|[不未]纳入|排除|剔除|除外|撤回|退出|脱落|제외|철회|استبعاد|مستبعد"
)
_CONSENT = (
    r"consent\w*|consens[oi]|\bicf\b|einwillig\w*|einverst[aä]nd\w*|toestemming|согласи\w*"
    r"|同意|동의"
)
_REFUSAL = (
    r"\b(refus\w*|declin\w*|den[iy]\w*|revo[ck]\w*|retir\w*|retrait|ritir\w*|отоз\w*|отзыв)\b"
    r"|拒|撤|거부"
)
_NEGATION = (
    r"\b(no|not|non|sin|sem|sans|pas|kein\w*|geen|without|missing|нет|без)\b|[不未无無]|なし"
    rf"|{_REFUSAL}"
)
_REFUSED_CONSENT = rf"({_CONSENT}).{{0,30}}({_REFUSAL})|({_REFUSAL}).{{0,30}}({_CONSENT})"
_SAME_CLAUSE = r"[^,;.。]{0,30}"
_EXCLUSION_VALUE = re.compile(
    rf"{_EXCLUSION_WORDS}|{_REFUSED_CONSENT}"
    rf"|({_CONSENT}){_SAME_CLAUSE}({_NEGATION})|({_NEGATION}){_SAME_CLAUSE}({_CONSENT})"
    r"|^((skip|drop(ped)?|remove|delete|ignore|reject(ed)?|duplicate) ?($|[-:,(])|删除$)"
)
# Clinical phrases with a keyword, such as "cannot exclude malignancy", say nothing about a row.
_CLINICAL_PHRASE = re.compile(
    r"(\bcannot|\bcan['’]t|\bnot|\bto(?! be))( be)? exclud\w*|不(能|可)?(排除|除外)|не исключ\w*"
    r"|diagnosis of exclusion|signal drop.?out|withdrawal time|\bincluding\b|\bat inclusion"
    r"|(nuclear|cytoplasmic|viral) inclusions?|inclusion (bod(y|ies)|cysts?)"
    r"|(therapy|treatment|drug|alcohol|steroids?) (was )?(withdr[ae]w|omit)\w*"
    r"|(transplant|surgery|cisplatin) (in)?eligib\w*"
    r"|\b(in)?eligible for (surgery|resection|transplant|\w*therapy)"
)
_ANALYSIS = r"(the )?(analysis|study|cohort)"
_EXCLUSION_HEADER = re.compile(
    rf"{_EXCLUSION_WORDS}|{_REFUSED_CONSENT}|^(is |to (be )?|why |reason (for |to )?)?"
    r"(skip(ped)?|drop(ped)?|remov(ed?|al)|ignored?|reject(ed|ion)?|delete)( reason| row)?$"
    rf"|^(qc fail(ed|ure)?|fail(ed)? qc|drop from {_ANALYSIS})$"
)
_REASON_HEADER = re.compile(r"reasons?|grund|motivo?|motif|raison|reden|причина|原因|理由|사유")
_INCLUSION_HEADER = re.compile(
    rf"\b(inclu[dsií]\w*|eligib\w*|einschlu\w*|eingeschlossen|включ\w*|usable)|{_CONSENT}|纳入|入组"
    rf"|^(keep|use|valid|qc( pass(ed)?| result| status)?|((used?|keep) )?(in|for) {_ANALYSIS}"
    r"|analy[sz](ed|able)|evaluable|enrolled|selected)$"
)
_FALSE_VALUE = re.compile(
    r"no?|false|f|0(\.0)?|none|nein|non|não|nee|нет|否|无|無|なし|いいえ|아니오|fail(ed)?"
    r"|falsch|faux|falso|ложь|[✗✘☐]"
)
_TRUE_VALUE = re.compile(
    r"y(es)?|true|t|1(\.0)?|x|ja|oui|s[ií]m?|да|是|はい|예|ok|pass(ed)?|included?"
    r"|wahr|vrai|vero|verdadei?ro|истина|[✓✔√☑]"
)


def check_unmapped_columns(
    manifest: Manifest,
    headers: Mapping[str, str],
    *,
    role: Role,
    misspelled_headers: Collection[str],
) -> Iterator[Problem]:
    """Yield an error for each unmapped column that would change which rows are used, or how.

    Args:
        manifest: A manifest with its rows and `extra_columns` read.
        headers: The header expected for each standard column.
        role: The use of the manifest. A split is irrelevant in a source, and in a table that is
            only scored.
        misspelled_headers: Headers that already have an error, and are skipped.
    """
    cohorts = {row.line: row.cohort for row in manifest.rows if row.line is not None}
    for column in manifest.extra_columns:
        if column.name in misspelled_headers:
            continue
        cells = {line: column.cells.get(line, "") for line in cohorts}
        if line := _find_exclusion(column.name, cells):
            key, description = "exclude", "flag rows for exclusion"
            usage = "Any text in that column excludes a row, so clear the cells of the other rows."
        elif role in ("target", "evaluate") and (
            line := _find_split(column.name, cells, cohorts, role)
        ):
            key, description = "cohort", "contain a train/test split"
            usage = (
                f"Write `{TRAIN_COHORT}` in it for training patients; any other name is held out."
            )
        else:
            continue
        cause = f"Column {quote_text(column.name)} is not mapped, but appears to {description}"
        if role in ("target", "source"):
            remedy = (
                f"To apply it, set `columns: {{{key}: {column.name}}}`. {usage} "
                "To ignore it, add it to `unused_columns`."
            )
        else:
            remedy = (
                f"To apply it, rename it `{headers[key]}`. {usage} "
                "To ignore it, delete it from a copy of the table."
            )
        yield Problem(cause, remedy, manifest.file, line)


def _find_first_line(cells: Mapping[int, str], values: Collection[str]) -> int | None:
    return next((line for line, text in cells.items() if text in values), None)


def _extract_keywords(header: str) -> str:
    """Return the words of `header` without its legend and qualifiers: `drop_flag` is `drop`."""
    words = split_words(_LEGEND.sub("", header)).split()
    return " ".join(word for word in words if not _QUALIFIER.fullmatch(word))


def _find_exclusion(header: str, cells: Mapping[int, str]) -> int | None:
    """Return the first line that the column `header` appears to exclude, or None."""
    words, keywords = (
        _CLINICAL_PHRASE.sub("_", text) for text in (split_words(header), _extract_keywords(header))
    )
    values = {text: normalize_text(text) for text in set(cells.values())}
    missing_values = {text for text in values if is_missing_value(text)}
    false_values = {text for text, value in values.items() if _FALSE_VALUE.fullmatch(value)}
    is_sparse = 2 * sum(text in missing_values for text in cells.values()) > len(cells)
    exclusion_values = {
        text
        for text, value in values.items()
        if _EXCLUSION_VALUE.search(_CLINICAL_PHRASE.sub("_", value.replace("_", " ")))
    }
    if any(map(_EXCLUSION_HEADER.search, (words, keywords))) or (
        is_sparse and _REASON_HEADER.fullmatch(words)
    ):
        exclusion_values = values.keys() - missing_values - false_values
    elif any(map(_INCLUSION_HEADER.search, (words, keywords))):
        exclusion_values |= false_values
        exclusion_values |= {text for text, value in values.items() if re.match(_NEGATION, value)}
        if any(map(_TRUE_VALUE.fullmatch, values.values())):
            exclusion_values |= missing_values
        # 1 = yes, 2 = no. A longer header, such as `consent version`, has another meaning.
        if " " not in keywords and values.keys() - missing_values == {"1", "2"}:
            exclusion_values.add("2")
    return _find_first_line(cells, exclusion_values)


def _find_split(
    header: str, cells: Mapping[int, str], cohorts: Mapping[int, str | None], role: Role
) -> int | None:
    """Return the first line on which a split in the column `header` would be ignored, or None."""
    values = {text: strip_punctuation(text) for text in set(cells.values())}
    if len(values) > MAX_SPLIT_VALUES:
        return None
    training_values, held_out_values = _classify_split_values(header, values)
    training_cells = {line: text for line, text in cells.items() if cohorts[line] == TRAIN_COHORT}
    if role == "evaluate":  # every row is reported as held out, unless its cohort is `train`
        held_out_cells = {line: text for line, text in cells.items() if line not in training_cells}
        return _find_first_line(held_out_cells, training_values)
    if any(cohorts.values()):
        return _find_first_line(training_cells, held_out_values)
    if training_values or held_out_values:
        return _find_first_line(cells, training_values | held_out_values)
    is_split = _has_abbreviations(values.values()) or _is_split_header(header, values.values())
    return min(cells) if is_split and len(values) > 1 else None


def _classify_split_values(header: str, values: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """Return the cells that mean training, and those that mean held out.

    `values` maps each distinct cell of the column `header` to its text without punctuation.
    """
    true_values = {text for text in values if _TRUE_VALUE.fullmatch(normalize_text(text))}
    false_values = {
        text for text in values if not text or _FALSE_VALUE.fullmatch(normalize_text(text))
    }
    if true_values and true_values | false_values == values.keys():  # a flag such as `is_test`
        for name in map(strip_punctuation, (header, _extract_keywords(header))):
            if _HELD_OUT_VALUE.fullmatch(name):
                return false_values, true_values
            if _TRAIN_VALUE.fullmatch(name):
                return true_values, false_values
    legend = dict(_LEGEND_ENTRY.findall(normalize_text(header)))
    meanings = {text: legend.get(value, value) for text, value in values.items()}
    # If both sides are named, other words may accompany them: `train_CHUM` and `test (site B)`.
    training_values, held_out_values = (
        {
            text
            for text, meaning in meanings.items()
            if any(map(pattern.fullmatch, [meaning, *split_words(text).split()]))
        }
        for pattern in (_TRAIN_VALUE, _HELD_OUT_VALUE)
    )
    if training_values - held_out_values and held_out_values - training_values:
        return training_values - held_out_values, held_out_values
    training_values, held_out_values = (
        {text for text, meaning in meanings.items() if pattern.fullmatch(meaning)}
        for pattern in (_TRAIN_VALUE, _HELD_OUT_VALUE)
    )
    split_values = training_values | held_out_values
    if (
        all(_CLINICAL_TERM.fullmatch(values[text]) for text in split_values)
        and not all(map(is_missing_value, values.keys() - split_values))
        and not (_has_abbreviations(values.values()) or _is_split_header(header, values.values()))
    ):
        return set(), set()
    return training_values, held_out_values


def _has_abbreviations(values: Collection[str]) -> bool:
    return any(pair <= set(values) for pair in _ABBREVIATED_SPLITS)


def _is_split_header(header: str, values: Collection[str]) -> bool:
    """Return whether `header` names a split, given the distinct `values` of its column."""
    names = [strip_punctuation(header), strip_punctuation(_extract_keywords(header))]
    if any(map(_SPLIT_HEADER.fullmatch, names)):
        return True
    words = split_words(header).split()
    if any(map(_TRAIN_VALUE.fullmatch, words)) and any(map(_HELD_OUT_VALUE.fullmatch, words)):
        return True
    # `Test` alone may be a clinical result, so it also needs the values of a coded split.
    return set(values) == {"1", "2"} and any(map(_HELD_OUT_VALUE.fullmatch, names))
