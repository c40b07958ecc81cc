"""Finds the part of a name that a person's files share, where no known word or number shows it."""

from collections import Counter, defaultdict

_FEWEST_USES = 6  # of an affix
_MOST_AFFIXES = 8  # under ten, so that the last digit of a running number is none


def personal_words(phrases: set[tuple[str, str]]) -> dict[str, str]:
    """Maps each phrase, given with its class, to the words that name the person: "ann rest" to "ann"."""
    uses: dict[str, Counter[str]] = defaultdict(Counter)  # the phrases that hold a word, by class
    for phrase, label in phrases:
        for word in set(phrase.split()):
            uses[word][label] += 1
    tags = _tags(phrases, uses)
    kept = {
        phrase: [word for word in phrase.split() if word not in tags]
        or [min(phrase.split(), key=lambda word: uses[word].total())]
        for phrase, _ in phrases
    }
    for end in (0, -1):
        # Most phrases share this word with others of their class only, so the other words vary by file.
        ends = Counter(words[end] for words in {tuple(words) for words in kept.values()})
        personal = [word for word, count in ends.items() if count > 1 and len(uses[word]) == 1]
        if len(personal) >= max(4, 0.7 * len(ends)):
            kept = {phrase: [words[end]] for phrase, words in kept.items()}
    whole = {" ".join(words) for words in kept.values()}

    def shortest(words: list[str]) -> str:  # "ann old" is "ann", if that is a name too
        starts = (" ".join(words[:length]) for length in range(1, len(words) + 1))
        return next(start for start in starts if start in whole).replace(" ", "")

    return {phrase: shortest(words) for phrase, words in kept.items()}


def _tags(phrases: set[tuple[str, str]], uses: dict[str, Counter[str]]) -> set[str]:
    """Returns the common words that mostly stand beside a recurring, more personal one."""
    beside_a_name: Counter[str] = Counter()
    for phrase, label in phrases:
        recurring = [uses[word] for word in phrase.split() if uses[word][label] > 1]
        beside_a_name.update(
            word
            for word in set(phrase.split())
            if any(
                2 * name.total() <= uses[word].total() or len(name) < len(uses[word]) for name in recurring
            )
        )
    return {word for word, count in beside_a_name.items() if count >= max(4, 0.7 * uses[word].total())}


def without_affixes(values: set[str], at_start: bool) -> dict[str, str]:
    """Maps values to their stems, if nearly all end in one of a few affixes, as 00701 and 00702 do.

    With `at_start`, affixes at the start count too.
    """
    for step in (1, -1) if at_start else (1,):
        stems = _stems({value[::step] for value in values})
        if len(set(stems.values())) <= 0.6 * len(values) and len(stems) >= 0.9 * len(values):
            return {value: stems.get(value[::step], value[::step])[::step] or "0" for value in values}
    return {value: value for value in values}


def _stems(values: set[str]) -> dict[str, str]:
    """Returns the stem of each value that has a common ending."""
    uses = Counter(value[start:] for value in values for start in range(max(0, len(value) - 12), len(value)))
    fewest = max(_FEWEST_USES, len(values) / _MOST_AFFIXES)
    stems = {}
    for value in values:
        cut = len(value)
        while cut and uses[value[cut - 1 :]] >= max(fewest, 0.45 * uses[value[cut:]]):
            cut -= 1
        if cut < len(value):
            stems[value] = value[:cut]
    return stems
