"""Files that are nearly right, for fuzzing readers."""

from hypothesis import strategies as st

_PIECES = [
    *(bytes([byte]) for byte in b'\n\t -.09=\\"{}[](),:\0\xff\x1c'),
    *(b"", b"nan", b"1e999", b"-1e29", b"null", b"|||", b"9" * 30, b"<s>", b"</s>", b"\\ud800"),
    *(text.encode() for text in ("\u00a0", "\u00b2", "\u2028", "e\u0301")),
]


@st.composite
def damaged(draw, text):
    """`text` as bytes, with a few stretches replaced by odd pieces or by other stretches."""
    content = text.encode()
    for _ in range(draw(st.integers(1, 3))):
        at, other = (draw(st.sampled_from(range(len(content) + 1))) for _ in range(2))
        piece = draw(st.sampled_from([content[other : other + 20], *_PIECES]))
        content = content[:at] + piece + content[at + draw(st.sampled_from([0, 1, 3, 12])) :]
    return content
