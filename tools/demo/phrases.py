"""Random words and phrases for generated conversations."""

import random
import re
from collections.abc import Sequence

_CAPITALS = """
France:Paris, Germany:Berlin, Italy:Rome, Spain:Madrid, Portugal:Lisbon, England:London,
the United Kingdom:London, Scotland:Edinburgh, Ireland:Dublin, Norway:Oslo, Sweden:Stockholm,
Finland:Helsinki, Denmark:Copenhagen, Iceland:Reykjavik, Poland:Warsaw, Austria:Vienna,
Hungary:Budapest, Greece:Athens, Belgium:Brussels, the Netherlands:Amsterdam, Switzerland:Bern,
Russia:Moscow, Ukraine:Kyiv, Turkey:Ankara, Egypt:Cairo, Kenya:Nairobi, Nigeria:Abuja,
Morocco:Rabat, China:Beijing, Japan:Tokyo, South Korea:Seoul, India:New Delhi, Thailand:Bangkok,
Vietnam:Hanoi, Australia:Canberra, New Zealand:Wellington, Canada:Ottawa, Mexico:Mexico City,
the United States:Washington, Cuba:Havana, Peru:Lima, Chile:Santiago, Argentina:Buenos Aires,
Brazil:Brasília
"""
CAPITALS = dict(pair.strip().split(":") for pair in _CAPITALS.split(","))
CITIES = (
    *CAPITALS.values(),
    *("New York", "San Francisco", "Los Angeles", "Boston", "Chicago", "Seattle", "Toronto"),
    *("Sydney", "Shanghai", "Hong Kong", "Singapore", "Mumbai", "Zürich", "São Paulo", "Kyoto"),
)

_CHOICE = re.compile(r"\[([^\[\]]*)\]")


class Phrases(random.Random):
    """A seeded source of text. Words from the books are too many to memorise, so a model has to
    learn to copy them.
    """

    def __init__(self, seed: int, paragraphs: Sequence[str] = ()) -> None:
        super().__init__(seed)
        text = " ".join(paragraphs)
        self._words = sorted(set(re.findall(r"\b[a-z]{3,10}\b", text)))
        self._sentences: list[str] = re.findall(r"(?<=[.?!] )[A-Z][\w ,;']{8,160}[.?!]", text)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def expand(self, pattern: str) -> str:
        """Replaces each `[a|b|c]`, innermost first, by one of its parts."""
        while "[" in pattern:
            pattern = _CHOICE.sub(lambda match: self.choice(match[1].split("|")), pattern)
        return pattern

    def ask(self, pattern: str, **slots: object) -> str:
        """Expands `pattern` as a person might type it, leaving the slots' values as they are."""
        text = self.expand(pattern)
        text = text.lower() if self.chance(0.15) else text
        text = text.rstrip(".?!") if self.chance(0.2) else text
        return text.format(**slots)

    def word(self) -> str:
        return self.choice(self._words)

    def words(self, most: int) -> str:
        return " ".join(self.choices(self._words, k=self.randint(1, most)))

    def sentences(self, most: int) -> str:
        return " ".join(self.choices(self._sentences, k=self.randint(1, most)))

    def name(self) -> str:
        return self.words(2 if self.chance(0.3) else 1).title()

    def city(self) -> str:
        return self.choice(CITIES) if self.chance(0.45) else self.name()
