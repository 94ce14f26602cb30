"""Python's syntax in our matcher, beside `re` itself, and with patterns that are hostile."""

import re
from contextlib import suppress
from random import Random

import pytest

from common.regex import PatternError, Regex

ATOMS = (*"aaabbB-.é", r"\.", r"\w", r"\W", "[ab]", "[^a]", "[]a]", r"\x61", r"\141", r"\n", "{")
ANCHORS = ("^", "$", r"\b", r"\B", r"\A", r"\Z", "(?<=a)", "(?<!ab|b.)", r"(?#\))")
REPEATS = ("", "", "", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{,2}", "{1,}", "{1,2}?")
OPENINGS = (*"((((", "(?:", "(?i:", "(?s:", "(?m:", "(?a:", "(?=", "(?!", "(?>")


def random_pattern(random, depth=2):
    def piece():
        if random.random() < 0.08:
            return random.choice(ANCHORS)
        if depth and random.random() < 0.35:
            repeat = random.choice(REPEATS) if depth == 1 else ""  # more, and `re` takes seconds
            return f"{random.choice(OPENINGS)}{random_pattern(random, depth - 1)}){repeat}"
        return random.choice(ATOMS) + random.choice((*REPEATS, "*+"))

    options = range(random.randint(1, 2))
    return "|".join("".join(piece() for _ in range(random.randint(0, 3))) for _ in options)


def numbered(groups):
    return groups and tuple(text for key, text in groups.items() if isinstance(key, int))


def compare(pattern, texts):
    """Returns how many of the texts match."""
    ours, theirs = Regex(pattern), re.compile(pattern)
    for text in texts:
        found = theirs.fullmatch(text)
        assert ours.matches(text) == bool(found), (pattern, text)
        assert numbered(ours.fullmatch(text)) == (found and (text, *found.groups())), (
            pattern,
            text,
        )
        replaced = ours.replace_all(text, lambda groups: f"<{groups[0]}>")
        assert replaced == theirs.sub(r"<\g<0>>", text), (pattern, text)
    return sum(map(ours.matches, texts))


@pytest.mark.parametrize("seed", range(4))
def test_matches_groups_and_replacements_are_those_of_re(seed):
    random, matches = Random(seed), 0
    for _ in range(150):
        pattern = random_pattern(random)
        if random.random() < 0.3:
            pattern = f"(a|.b?)?(?:{pattern})" + random.choice([r"\1", r"(?i:\1)*", "(?(1)a|b)"])
        texts = [
            "".join(random.choices("aaaaAbbb-.É\n", k=random.randint(0, 4))) for _ in range(20)
        ]
        matches += compare(pattern, texts)
    assert matches > 150


def test_any_text_is_refused_or_read_as_re_reads_it():
    random, accepted = Random(1), 0
    pieces = [*"aa1()(){}[]\\|*?+^-:,# ", "(?x)", "(?x:", "(?P<n>", "(?P=n)", "(?(n)"]
    for _ in range(4000):
        pattern = "".join(random.choices(pieces, k=5))
        if not re.search(r"\[[^]]*(\[|--|\|\|)", pattern):  # `re` warns of those
            with suppress(PatternError):
                compare(pattern, ["a", "aa", "a1", "a a", "a{", "]"])
                accepted += 1
    assert 400 < accepted < 3000


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(?!.*-internal$).*", "orders"),
        (r"(?x) raw - (\w+)  # the table", "raw-orders"),
        (r"(?i)\N{LATIN SMALL LETTER E WITH ACUTE}\u00e9", "ÉÉ"),
        (r"(?ai)x(?u:\w)(?-i:x)", "Xéx"),
        (r"(?P<half>.+)-(?P=half)", "ab-ab"),
        (r"[\w.-]{1,249}", "a" * 249),
        ("|".join(f"topic-{n}" for n in range(1000)), "topic-999"),
        (".*", "é" * 32_000),
    ],
    ids=lambda text: text[:25],
)
def test_a_pattern_that_users_may_have_matches(pattern, text):
    assert compare(pattern, [text, "x-internal"]) >= 1
    assert Regex(pattern).matches(text)


def test_a_group_may_be_named_as_in_java():
    assert Regex(r"(?<cn>\w+)(,)?").fullmatch("me") == {0: "me", 1: "me", 2: None, "cn": "me"}


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*b", "(.*)*b", "((?!b)a*)*b", "(.*?){9}b"])
def test_what_takes_re_years_is_within_the_limit(pattern):
    assert not Regex(pattern).matches("a" * 249)
    assert Regex(pattern).fullmatch("a" * 249) is None


@pytest.mark.parametrize(
    "pattern",
    [r"(a*)(a*)(a*)\1\2\3b", "(?:(?=(?:(?=(?:(?=a*).)*).)*).)*b", "(a?)" * 999 + r"\1b"],
    ids=lambda text: text[:25],
)
def test_a_match_that_takes_too_much_work_is_given_up_and_not_tried_again(pattern, monkeypatch):
    regex = Regex(pattern)
    for _ in range(2):
        with pytest.raises(PatternError, match="takes too much work"):
            regex.matches("a" * 249)
        monkeypatch.delattr("common.regex.backtrack", raising=False)


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [
        ("(", "expected a regular expression"),
        ("a{" + "9" * 5000 + "}", "expected a regular expression"),
        ("(" * 101 + ")" * 101, "nest more than 100"),
        ("((){1000}){1000}", "over 100000 parts"),
    ],
    ids=lambda text: text[:25],
)
def test_a_pattern_that_is_malformed_or_past_a_limit_is_refused(pattern, problem):
    with pytest.raises(PatternError, match=problem):
        Regex(pattern)
