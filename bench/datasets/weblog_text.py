"""The web log's strings, as DuckDB expressions of a rank. Different ranks give different strings."""

from bench.datasets.draws import below, chance, pick, skewed

# What the queries search for. Each is in about one URL in 4,000, and in one title in 1,500.
RARE_WORDS = ("quasar", "zephyr", "mosaic", "falcon", "tundra", "walnut")

_LATIN = """
    news sport weather video music photo forum market travel hotel flight recipe garden auto parts rental city school
    health film series review price sale catalog phone laptop camera shoes dress kids games online free best cheap
    job bank credit map route ticket concert book story guide repair kitchen sofa winter summer beach river house flat
    office tools fishing football chess puzzle radio mail search"""
_OTHER = """
    погода новости купить смотреть квартира работа рецепт музыка фильм билеты отзывы карта магазин цена фото игры
    café größe mañana élève ταξίδι καιρός 天気 新闻"""
_WORDS = tuple(_LATIN.split())
_MIXED_WORDS = (*_WORDS[:24], *_OTHER.split())
_DOMAINS = ("example", "test", "invalid")
_HOSTS = 20_000
# The most frequent values are all ordinary, so that the shares of long and rare ones hold for rows as for values.
_ORDINARY_RANKS = 1000


def _words(vocabulary: tuple[str, ...], rank: str, name: str, separator: str, fewest: int, most: int) -> str:
    words = [pick(vocabulary, below(len(vocabulary), rank, f"{name} {index}")) for index in range(most)]
    count = f"{fewest} + {below(most - fewest + 1, rank, f'{name} count')}"
    chosen = [
        word if index < fewest else f"CASE WHEN {count} > {index} THEN {word} END" for index, word in enumerate(words)
    ]
    return f"concat_ws('{separator}', {', '.join(chosen)})"


def _sometimes(probability: float, rank: str, name: str, text: str) -> str:
    return f"CASE WHEN {rank} >= {_ORDINARY_RANKS} AND {chance(probability, rank, name)} THEN {text} END"


def _rare(words: list[str], rank: str, name: str) -> str:
    return pick(words, below(len(words), rank, f"{name} rare word"))


def address(rank: str, name: str) -> str:
    """A URL of about 90 bytes. A few have a long query string, and some have a word that is not ASCII."""
    host = skewed(_HOSTS, rank, f"{name} host")
    rare = _rare(list(RARE_WORDS), rank, name)
    session = f"repeat(md5({rank}::text), 6 + {below(10, rank, f'{name} length')})"
    return f"""concat(
        {pick(("http://", "https://", "https://www."), f"{host} % 3")},
        {pick(_WORDS, f"{host} % {len(_WORDS)}")}, {host}, '.',
        {_sometimes(0.001, rank, f"{name} rare host", f"{rare} || '.'")},
        {pick(_DOMAINS, f"{host} // 3 % 3")}, '/', {_words(_WORDS, rank, name, "/", 3, 7)},
        '/item-', to_hex({rank}), '?ref=', {below(10**9, rank, f"{name} ref")},
        {_sometimes(0.0015, rank, f"{name} rare source", f"'&from=' || {rare}")},
        {_sometimes(0.2, rank, f"{name} query", "'&q=' || " + _words(_MIXED_WORDS, rank, f"{name} q", "+", 1, 2))},
        {_sometimes(0.045, rank, f"{name} long", f"'&session=' || {session}")})"""


def title(rank: str) -> str:
    rare = _rare([word.capitalize() for word in RARE_WORDS], rank, "title")
    brand = _sometimes(0.007, rank, "title rare", f"' - ' || {rare}")
    return f"concat({_words(_MIXED_WORDS, rank, 'title', ' ', 5, 10)}, ' №', {rank}, {brand})"


def phrase(rank: str) -> str:
    return f"concat({_words(_MIXED_WORDS, rank, 'phrase', ' ', 2, 6)}, ' ', {rank})"
