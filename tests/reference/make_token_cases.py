"""Writes varied strings with the ids that a tokenizer file's own library gives them, for test_tokenizer.

    make_token_cases.py TOKENIZER COUNT > CASES.json
    PIRUN_TEST_TOKENIZER=TOKENIZER PIRUN_TEST_TOKEN_CASES=CASES.json test_tokenizer

The library is `tokenizers` for a tokenizer.json, and `sentencepiece` for a .model file. With a byte-level file, every
third case ignores its rule for digits, as transformers 5.5 does.
"""

import json
import random
import sys

import sentencepiece
import tokenizers

WORDS = [
    *["pick", "up", "the", "Red", "cube", "and", "put", "it", "in", "BOWL", "fold_the_towel", "don't", "Task:"],
    *[
        "State:",
        ";\nAction: ",
        "-1",
        "255",
        "3.14",
        "café",
        "e\u0301",
        "把红色方块放进碗里",
        "привет",
        "مرحبا",
        "🤖",
        "👩‍🔬",
    ],
    *["<eos>", "<bos>", "<pad>", "<unk>", "<eos", "<<eos>>", "<0x41>", "<loc0012>", "<table>", "</b>", "<unused7>"],
    *[
        "it's",
        "we'll",
        "THEY'RE",
        "'d",
        "''ve",
        "  3",
        "x²",
        "½",
        "٣٤",
        "Ⅷ",
        "\x85",
        "\x1c",
        "\u2028",
        "\u200b",
        "\xad",
    ],
    *["<|im_end|>", "<image>", "<global-img>", "<fake_token_around_image>", "\x04", "\U00040000"],
    *["▁", "▁▁", "\r\n", "\u00a0", "\u3000", "\x01", "\x7f", "\ufffd", "\U0010ffff"],
]
SCRIPTS = [(0x20, 0x7E), (0x61, 0x7A), (0xA0, 0x24F), (0x370, 0x6FF), (0x3040, 0x9FFF), (0x1F300, 0x1FAFF)]
SCRIPTS += [(0x01, 0xD7FF), (0x2000, 0x21FF), (0xE000, 0x323AF)]


def fragment(source: random.Random, pieces: list[str]) -> str:
    kind = source.randrange(8)
    if kind == 0:
        return source.choice(" \n\t.a0") * source.choice([1, 2, 3, 4, 5, 9, 31, 32, 70])
    if kind == 1:
        first, last = source.choice(SCRIPTS)
        return "".join(chr(source.randint(first, last)) for _ in range(source.randint(1, 6)))
    if kind == 2:
        return " ".join(str(source.randint(-1, 255)) for _ in range(3))
    if kind < 5:
        return source.choice(pieces).replace("▁", " ")
    return source.choice(["", " ", " "]) + source.choice(WORDS)


def varied_texts(pieces: list[str], count: int) -> list[str]:
    source = random.Random(1)
    return ["".join(fragment(source, pieces) for _ in range(source.randrange(12))) for _ in range(count)]


def make_cases(path: str, count: int) -> list[dict[str, object]]:
    if path.endswith(".model"):
        model = sentencepiece.SentencePieceProcessor(model_file=path)
        texts = varied_texts([model.id_to_piece(i) for i in range(len(model))], count)
        return [{"text": text, "special_tokens": False, "ids": model.encode(text)} for text in texts]
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    own_rules = tokenizer.pre_tokenizer
    byte_level = isinstance(tokenizer.decoder, tokenizers.decoders.ByteLevel)
    vocabulary = tokenizer.get_vocab()
    pieces = [tokenizer.decode([vocabulary[piece]], False) if byte_level else piece for piece in sorted(vocabulary)]
    cases: list[dict[str, object]] = []
    for index, text in enumerate(varied_texts([piece for piece in pieces if "\0" not in piece], count)):
        special, joined = index % 4 > 0, byte_level and index % 3 == 0
        tokenizer.encode_special_tokens = not special
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False) if joined else own_rules
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        cases.append({"text": text, "special_tokens": special, "joined_digits": joined, "ids": ids})
    return cases


if __name__ == "__main__":
    lines = [json.dumps(case, separators=(",", ":")) for case in make_cases(sys.argv[1], int(sys.argv[2]))]
    print("[\n" + ",\n".join(lines) + "\n]")
