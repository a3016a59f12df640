"""A spread of ordinary Python: containers, strings, regular expressions, JSON and calls."""
import json
import random
import re
import sys
from collections import Counter


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def one_round(source: random.Random) -> int:
    words = ["".join(source.choices("abcdefgh", k=source.randint(2, 7))) for _ in range(2000)]
    counts = Counter(re.findall(r"\b[a-d]\w+", " ".join(words)))
    ranked = sorted(json.loads(json.dumps(counts)).items(), key=lambda item: (-item[1], item[0]))
    return len(ranked) + fibonacci(17)


if __name__ == "__main__":
    seeded = random.Random(1)
    print(sum(one_round(seeded) for _ in range(int(sys.argv[1]))))
