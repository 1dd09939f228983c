"""A small seeded grammar, so that every command works offline."""

import random

# Each symbol's alternatives, likeliest first. Subjects agree with their verbs, and verbs choose
# their objects, so that there is something beyond bigrams to learn.
_RULES = {
    "SENTENCE": "CLAUSE | CLAUSE TIME | TIME CLAUSE | CLAUSE LINK CLAUSE",
    "CLAUSE": "ONE DOES | MANY DO",
    "ONE": "the BEING | a BEING | the QUALITY BEING | my BEING | the BEING from the PLACE",
    "MANY": "the BEINGS | NUMBER BEINGS | the QUALITY BEINGS | some BEINGS from the PLACE",
    "DOES": "is WHERE | eats FOOD | sees ONE | sleeps WHERE | walks to the PLACE | reads PRINT",
    "DO": "are WHERE | eat FOOD | see MANY | sleep WHERE | walk to the PLACE | read PRINT",
    "WHERE": "on the FURNITURE | in the PLACE | under the FURNITURE | near the PLACE",
    "BEING": "cat | dog | child | farmer | teacher | bird | horse | sailor | baker | mouse",
    "BEINGS": "cats | dogs | children | farmers | teachers | birds | horses | sailors | mice",
    "QUALITY": "old | small | young | happy | tired | hungry | quiet | clever",
    "NUMBER": "two | three | four | many | ten",
    "FURNITURE": "table | chair | bed | bench | shelf | sofa",
    "PLACE": "house | garden | kitchen | village | market | forest | harbour | school",
    "FOOD": "bread | fish | an apple | some cheese | a pear | the soup | fresh bread",
    "PRINT": "a book | the news | a letter | an old map | a long story",
    "TIME": "today | at night | every morning | in the evening | on sundays | after lunch",
    "LINK": "and | but | while | because",
}


def demo_sentences(count: int, seed: int) -> list[str]:
    rng = random.Random(seed)

    def expand(symbol: str) -> str:
        if symbol not in _RULES:
            return symbol
        choices = _RULES[symbol].split("|")
        [choice] = rng.choices(choices, [1 / (rank + 2) for rank in range(len(choices))])
        return " ".join(map(expand, choice.split()))

    return [expand("SENTENCE") for _ in range(count)]
