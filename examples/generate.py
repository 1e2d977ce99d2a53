"""Continues a text with a language model: generate.py LIBRARY TOKENIZER TEXT

docs/state.md tells how to build the library. TOKENIZER is the model's tokenizer.json.
"""

import itertools
import sys
from collections.abc import Iterator

import numpy as np

import hone

MOST_TOKENS = 64


def greedy_tokens(net: hone.Kernel, prompt: list[int]) -> Iterator[int]:
    """Yields the likeliest next token again and again, until the cache is full."""
    most_at_once = net.sizes["sequence_length"][-1]
    unread = prompt
    net.reset()
    while net.length + len(unread) <= net.capacity:
        ids, unread = np.array([unread[:most_at_once]], np.int64), unread[most_at_once:]
        logits = net(input_ids=ids, attention_mask=np.ones((1, net.length + ids.size), np.int64))
        if not unread:
            unread = [int(logits[0, -1].argmax())]
            yield unread[0]


def main(library: str, tokenizer_file: str, text: str) -> None:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file)
    ends = {n for n, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    tokens = greedy_tokens(hone.load(library), tokenizer.encode(text).ids)
    answer = itertools.takewhile(lambda token: token not in ends, tokens)
    print(text + tokenizer.decode(list(itertools.islice(answer, MOST_TOKENS))))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
