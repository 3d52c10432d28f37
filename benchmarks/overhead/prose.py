"""Seeded text that never repeats, so that no cache gets hits that a real program would not give it."""

from random import Random

_WORDS = """
the the the a a of of to to and and in is that for it with as on was we you not this but from by are
order customer invoice refund shipment warehouse account balance report quarter region supplier ledger
query table column index request response error timeout retry deploy service cluster release migration
token key password session user admin access policy limit budget estimate forecast revenue margin café
check compare explain update cancel confirm review summarise find list shows failed returned increased
late missing pending recent larger unusual monthly average total because before after between although
""".split()  # noqa: SIM905
_WORDS_IN_A_SENTENCE = 13.5
_ENDINGS = (". ", ". ", ". ", ". ", "? ", ".\n", ".\n\n", " — see above. ")


class Prose:
    def __init__(self, seed: int) -> None:
        self._random = Random(seed)

    def words(self, count: int) -> list[str]:
        return self._random.choices(_WORDS, k=count)

    def identifier(self, prefix: str) -> str:
        return f"{prefix}_{self._random.getrandbits(96):024x}"

    def text(self, fewest_sentences: int, most_sentences: int) -> str:
        count = self._random.randint(fewest_sentences, most_sentences)
        return "".join(self._sentence() for _ in range(count)).strip()

    def about_words(self, count: int) -> str:
        sentences = round(count / _WORDS_IN_A_SENTENCE)
        return self.text(sentences, sentences)

    def characters(self, count: int) -> str:
        return self.text(count // 50, count // 50)[:count].strip()

    def _sentence(self) -> str:
        words = self.words(self._random.randint(7, 18))
        words.insert(self._random.randrange(1, len(words)), self._detail())
        return " ".join(words).capitalize() + self._random.choice(_ENDINGS)

    def _detail(self) -> str:
        number = self._random.randrange(100, 99_999)
        [word] = self.words(1)
        details = (f"#{number}", f"${number / 100:,.2f}", f'"{word}",', f"`{word}_id={number}`", f"({word}):")
        return self._random.choice((*details, f"https://example.com/{word}/{number}"))
