"""Patterns in the corners of RE2's syntax, with what they select from a few topics."""

NAMES = ("p-1", "p-22", "p.x", "P-Up", "p_q")

SELECTIONS = {
    r"p-\d": "p-1",
    r"(^p-.*)|(^p_q$)": "p-1 p-22 p_q",
    r"(?i)p-[^\d]+": "P-Up",
    r"(?i:P)-(?-i:Up)|P-1": "P-Up",
    r"p-(?P<n>2){2}": "p-22",
    r"p-(?<n>[12]){1,2}?": "p-1 p-22",
    r"p[[:punct:]][[:^digit:]]": "p.x p_q",
    r"\Qp.x\E|\Qp-.": "p.x",
    r"\p{Lu}\p{Pd}\pL\P{^Ll}": "P-Up",
    r"\Ap\b.\w\z": "p-1 p.x",
    r"p\B.*": "p_q",
    r"\x70\055\x{31}": "p-1",
    r"p[]._-]\D": "p.x p_q",
    r"p-1|p-2{,2}|é": "p-1",
    r"(?sU)(p|)*^*-(1*)*": "p-1",
}

MALFORMED = (
    "(",
    "a)",
    "[a",
    "[]",
    "[z-a]",
    "*a",
    "a**",
    "a++",
    "a{2}{3}",
    "a{3,2}",
    "a{1001}",
    "(?=a)",
    "(?<!a)b",
    "(?x)a",
    "(?i-)a",
    r"(a)\1",
    r"\Z",
    r"\xg",
    r"\p{Nope}",
    "[[:nope:]]",
    "a\\",
)


def finish(work):
    """What a generator of work returns, and the pieces that it yielded."""
    pieces = []
    try:
        while True:
            pieces.append(next(work))
    except StopIteration as end:
        return end.value, pieces
