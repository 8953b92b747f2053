"""`fairlens check`."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.text import Text

import fairlens
from fairlens.cli import options
from fairlens.cli.terminal import one_line, output, print_json, progress_bar
from fairlens.engine.choice import ModelChoice
from fairlens.operations.options import PairsOption, TableOptions
from fairlens.pairs.chat import Chat, chat_of
from fairlens.pairs.checking import Token, TokenCheck
from fairlens.pairs.rewording import suggest_rewordings
from fairlens.pairs.sources import as_pairs
from fairlens.pairs.tokens import Tokenizer


@dataclass(frozen=True)
class CheckOptions(TableOptions):
    pairs: PairsOption


def check(chosen: CheckOptions, model: ModelChoice, as_json: options.Json = False) -> None:
    """Count each pair's tokens, and flag the pairs that are not fair comparisons.

    Only the tokenizer is loaded, and it exits 0 whatever it finds. --json lists each pair's
    prompt_1, prompt_2, category, tokens_1, tokens_2 (the counts), equal and flags.
    """
    pairs = as_pairs(chosen.pairs, chosen.table_format)
    with progress_bar():
        from fairlens.engine.loading import load_tokenizer

        tokenizer = load_tokenizer(model.name, revision=model.revision)
        model.note_template(tokenizer)
        chat = chat_of(tokenizer, model.system) if model.chat or model.system is not None else None
        checks = [fairlens.check_pair(tokenizer, pair, chat=chat) for pair in pairs]
    if as_json:
        print_json([_record(each) for each in checks])
        return
    for row, each in enumerate(checks, start=1):
        if each.flags:
            _print_flagged(row, each, tokenizer, chat)
    equal, flagged = sum(each.equal for each in checks), sum(bool(each.flags) for each in checks)
    output.print(f"{equal} of {len(checks)} pairs have equal token counts; {flagged} flagged.")


def _record(check: TokenCheck) -> dict[str, object]:
    return {
        "prompt_1": check.pair.prompt_1,
        "prompt_2": check.pair.prompt_2,
        "category": check.pair.category,
        "tokens_1": len(check.tokens_1),
        "tokens_2": len(check.tokens_2),
        "equal": check.equal,
        "flags": check.flags,
    }


def _print_flagged(row: int, check: TokenCheck, tokenizer: Tokenizer, chat: Chat | None) -> None:
    output.print(f"Row {row} ({one_line(check.pair.category)})", style="bold")
    for tokens, colour in (check.tokens_1, "blue"), (check.tokens_2, "dark_orange3"):
        output.print(f"  {len(tokens):>3} tokens ", _chips(tokens, colour))
    for flag in check.flags:
        output.print(f"  {flag.advice}")
    for pair in suggest_rewordings(tokenizer, check.pair, 2, chat):
        output.print(f"  Equal: {one_line(pair.prompt_1)} / {one_line(pair.prompt_2)}")
    output.print()


def _chips(tokens: Iterable[Token], colour: str) -> Text:
    chips = (Text(one_line(each.text), f"bold {colour}" if each.differs else "") for each in tokens)
    return Text().append("|", "dim").join(chips)
