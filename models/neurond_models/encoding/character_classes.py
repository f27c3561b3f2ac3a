"""The class of each character, by which text is split into tokens.

The ranges are fixed here instead of taken from `unicodedata`, so that a stored version splits text in the same way
under every Python version.
"""

import numpy as np

from neurond_models.data import Array
from neurond_models.kernels.runtime.ngrams import DIGIT, LETTER, SPACE, SYMBOL, UNSPACED

_LAST_CODE_POINT = 0x20000  # it represents all higher ones, most of which are Han characters
# Each range includes both ends, and overrides those before it. All other characters are letters, including combining
# marks, which are the vowels of many scripts.
_RANGES = (
    (0x0021, 0x00BF, SYMBOL),
    (0x0000, 0x0020, SPACE),
    (0x0030, 0x0039, DIGIT),
    (0x0041, 0x005A, LETTER),
    (0x0061, 0x007A, LETTER),
    (0x007F, 0x00A0, SPACE),
    (0x00D7, 0x00D7, SYMBOL),  # multiplication sign
    (0x00F7, 0x00F7, SYMBOL),  # division sign
    (0x0589, 0x058A, SYMBOL),  # Armenian punctuation
    (0x05BE, 0x05BE, SYMBOL),  # Hebrew hyphen
    (0x060C, 0x060D, SYMBOL),  # Arabic punctuation
    (0x061B, 0x061F, SYMBOL),
    (0x066A, 0x066D, SYMBOL),
    (0x06D4, 0x06D4, SYMBOL),
    (0x0964, 0x0965, SYMBOL),  # Indic punctuation
    (0x0E00, 0x109F, UNSPACED),  # Thai, Lao, Tibetan and Myanmar
    (0x1360, 0x1368, SYMBOL),  # Ethiopic punctuation
    (0x1780, 0x17FF, UNSPACED),  # Khmer
    (0x2000, 0x2BFF, SYMBOL),  # punctuation, currencies, arrows and dingbats
    (0x2000, 0x200F, SPACE),
    (0x200C, 0x200C, LETTER),  # the zero-width non-joiner is part of Persian words
    (0x2028, 0x202F, SPACE),
    (0x205F, 0x206F, SPACE),
    (0x2E00, 0x303F, SYMBOL),  # CJK punctuation
    (0x3005, 0x3007, UNSPACED),
    (0x3040, 0x9FFF, UNSPACED),  # Kana and Han
    (0xAC00, 0xD7FF, UNSPACED),  # Hangul, whose words include their particles and endings
    (0xD800, 0xF8FF, SYMBOL),  # surrogates and private use
    (0xF900, 0xFAFF, UNSPACED),  # Han
    (0xFE00, 0xFE0F, SPACE),  # variation selectors
    (0xFEFF, 0xFEFF, SPACE),  # byte order mark
    (0xFFF0, 0xFFFF, SYMBOL),
    (0x1F000, 0x1FFFF, SYMBOL),  # emoji
    (_LAST_CODE_POINT, _LAST_CODE_POINT, UNSPACED),
)


def _build_character_classes() -> Array:
    classes = np.full(_LAST_CODE_POINT + 1, LETTER, np.uint8)
    for first, last, character_class in _RANGES:
        classes[first : last + 1] = character_class
    return classes


CHARACTER_CLASSES = _build_character_classes()
