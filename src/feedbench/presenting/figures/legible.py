"""Makes any text safe to draw. Names come from users' data, and may hold any character and have any length."""

import unicodedata

from matplotlib.category import StrCategoryFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, Formatter, FuncFormatter

CHARACTERS_PER_INCH = 16
"""Of the smallest font."""
_MOST_CHARACTERS, _MOST_LINES = 600, 10
# Controls, invisible marks such as a BOM, surrogates, unassigned code points, and line and paragraph separators.
# Matplotlib raises on several of them, on some only in a PDF.
_UNDRAWABLE = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")
# Ordinary words in Persian and other scripts need these two.
_JOINERS = "\u200c\u200d"


def _spelt(character: str) -> str:
    undrawable = unicodedata.category(character) in _UNDRAWABLE and character not in _JOINERS
    return ascii(character)[1:-1] if undrawable else character


def _shortened(text: str, most: int) -> str:
    """The middle goes, since names often differ only at one of their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def legible_line(text: str, most: int = _MOST_CHARACTERS) -> str:
    r"""One line of at most `most` characters. What cannot be drawn is spelt out, as in `cat\r`, so names stay apart."""
    return _shortened("".join(map(_spelt, text)), most)


def make_legible(figure: Figure) -> None:
    """Applies `legible_line` to each line of each text in the figure, so that no line is wider than the figure."""
    width = int(figure.get_figwidth() * CHARACTERS_PER_INCH)

    def legible(text: str) -> str:
        return "\n".join(legible_line(line, width) for line in text.split("\n", _MOST_LINES - 1))

    def wrapped(formatter: Formatter) -> Formatter:
        return FuncFormatter(lambda value, place: legible(str(formatter(value, place))))

    # A tick gets its text from the formatter at each drawing. These are the kinds that can hold names.
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(formatter := axis.get_major_formatter(), FixedFormatter | FuncFormatter | StrCategoryFormatter):
            axis.set_major_formatter(wrapped(formatter))
    for text in figure.findobj(Text):
        text.set_text(legible(text.get_text()))
