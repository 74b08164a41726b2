"""Queries on the strings of `tests.support.distinct_strings`, whose dictionaries the device reads."""

from collections.abc import Callable
from random import Random

ESCAPED = {"%": r"\%", "_": r"\_", "\\": "\\\\"}
REGEX_PARTS = (".", ".*", "[0-9]+", "[^/]*", "(a|e)", "(?:ws)?", r"\d{2}", "x?", "s*", r"\/", "e{0,1}", "|", "^", "$")


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class Strings:
    """`samples` are values of each column of strings. Constants are made of them, so that they often match."""

    def __init__(self, random: Random, samples: dict[str, list[str]], table: str) -> None:
        self.random, self.samples, self.table = random, samples, table

    def value(self, column: str) -> str:
        value = self.random.choice(self.samples[column])
        return self.random.choice([value, value, value[: self.random.randrange(12)], value + " ", value.upper()])

    def piece(self, column: str) -> str:
        value = self.value(column)[:400]
        start = self.random.choice([0, self.random.randrange(len(value) + 1)])
        return value[start : start + self.random.choice([1, 2, 3, 6, 12, 400])]

    def like(self, column: str) -> str:
        def token(character: str) -> str:
            return self.random.choices([ESCAPED.get(character, character), "_", "%", "%_"], [20, 2, 1, 0.5])[0]

        pieces = ["".join(map(token, self.piece(column))) for _ in range(self.random.choice([1, 1, 2]))]
        return self.random.choice(["", "%", "%"]) + "%".join(pieces) + self.random.choice(["", "%", "%"])

    def regex(self, column: str) -> str:
        def token(character: str) -> str:
            literal = "\\" + character if character in r"\.?*+|()[]{}^$" else character
            return self.random.choice(REGEX_PARTS) if self.random.random() < 0.15 else literal

        return "".join(map(token, self.piece(column)[:12]))

    def test(self) -> str:
        choice, column = self.random.choice, self.random.choice(["url", "url", "phrase", "code"])
        count = choice([1, 2, 3, 40])
        quantifier, negation = choice(["ANY", "ALL"]), choice(["", "", "NOT "])
        null = choice(["", "", "", ", NULL"])
        forms: list[Callable[[], str]] = [
            lambda: f"{column} {choice(['=', '<>', '<', '<=', '>', '>='])} {quoted(self.value(column))}",
            lambda: f"{column} {negation}IN ({', '.join(quoted(self.value(column)) for _ in range(count))}{null})",
            lambda: f"{column} {negation}{choice(['LIKE', 'LIKE', 'ILIKE'])} {quoted(self.like(column))}",
            lambda: f"{column} {negation}{choice(['LIKE', 'ILIKE'])} {quoted(self.like(column))}",
            lambda: (
                f"{column} {choice(['~~', '!~~', '~~*', '<', '=', '<>', '^@'])} {quantifier} "
                f"(ARRAY[{', '.join(quoted(self.like(column)) for _ in range(min(count, 3)))}{null}]::text[])"
            ),
            lambda: f"{column} {choice(['~', '~*', '!~', '!~*'])} {quoted(self.regex(column))}",
            lambda: f"{column}::text {choice(['^@', '~<~', '~>=~'])} {quoted(self.piece(column))}",
            lambda: f"{choice(['length', 'octet_length'])}({column}) {choice('<>=')} {self.random.randrange(30)}",
            lambda: f"token {choice(['=', '<', '>='])} md5('{self.random.randrange(15000)}')::uuid",
            lambda: f"{column} IS {negation}NULL",
            lambda: f"site {choice('<>=')} {self.random.randrange(23)}",
            lambda: f"id {choice('<>')} {self.random.randrange(25000)}",
        ]
        return choice(forms)()

    def condition(self, depth: int = 2) -> str:
        if depth == 0 or self.random.random() < 0.5:
            return self.test()
        left, right = self.condition(depth - 1), self.condition(depth - 1)
        return f"{self.random.choice(['', 'NOT '])}({left} {self.random.choice(['AND', 'OR'])} {right})"

    def query(self) -> str:
        choice, rows = self.random.choice, f"FROM {self.table} WHERE {self.condition()}"
        columns = ["url", "url", "phrase", "code", "token"]
        column, string = choice(columns), choice(["url", "phrase"])
        chosen = f"CASE WHEN {self.test()} THEN url ELSE {choice([quoted(self.value('url')), 'NULL'])} END"
        key = choice([*columns, "site", chosen])
        aggregate = choice(["count(*)", "sum(amount)", f"count(DISTINCT {column})", f"min({string})", f"max({string})"])
        direction, limit = choice(["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]), choice([1, 10, 700])
        return choice(
            [
                f"SELECT count(*), sum(id) {rows}",
                f"SELECT count(*) FILTER (WHERE {self.test()}), sum(length({string})), {aggregate} {rows}",
                f"SELECT id, {column} {rows} AND site = 3",
                f"SELECT {column}, id {rows} ORDER BY 1 {direction}, 2 LIMIT {limit}",
                f"SELECT site, {column} {rows} ORDER BY 1, 2 {direction} LIMIT {limit}",
                f"SELECT {key}, {aggregate} {rows} GROUP BY 1 HAVING count(*) > 2",
                f"SELECT {key}, {aggregate} {rows} GROUP BY 1 ORDER BY 2 {direction}, 1 LIMIT {limit}",
                f"SELECT {key}, {column}, count(*) {rows} GROUP BY 1, 2 ORDER BY 1 {direction}, 2 LIMIT {limit}",
                f"SELECT count(*), count(k), max(n) FROM (SELECT {key} AS k, count(*) AS n {rows} GROUP BY 1) g",
            ]
        )
