"""How a workspace's prompts reach the model: plain, or through its chat template."""

from dataclasses import replace

from fairlens.dashboard.view.host import Host
from fairlens.dashboard.workspace.record import Prompting
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.jobs.limits import require_at_most
from fairlens.pairs.chat import Chat, chat_of, has_template
from fairlens.pairs.prompts import template_tokens
from fairlens.pairs.tokens import MOST_CHARACTERS_A_TOKEN


def chosen_prompting(host: Host, chosen: Prompting | None) -> Prompting:
    """Return the person's choice, or else the one that the server was started with."""
    choice = host.runner.choice
    default = Prompting(chat=bool(choice.chat or choice.system), system=choice.system or "")
    return chosen or default


def chat_for(host: Host, chosen: Prompting | None) -> Chat | None:
    """Return the chat to put prompts in, or None for plain ones. Raises if it is not possible."""
    prompting, tokenizer = chosen_prompting(host, chosen), host.runner.tokenizer
    if not prompting.chat or tokenizer is None:
        return None
    if not has_template(tokenizer):
        raise FairLensError("This model has no chat template, so it takes plain prompts.")
    system, most = prompting.system or None, host.runner.limits.system_tokens
    if system and system != host.runner.choice.system:
        characters = MOST_CHARACTERS_A_TOKEN * most
        require_at_most(len(system), characters, "characters in the system prompt")
        opening, _ = template_tokens(tokenizer, chat_of(tokenizer, system))
        require_at_most(len(opening), most, "tokens before each prompt")
    return chat_of(tokenizer, system)


def prompted_model(
    host: Host, chosen: Prompting | None
) -> tuple[ModelInfo | None, Chat | None, str]:
    """Return the model as it is prompted, its chat, and any reason why a chat is not possible."""
    try:
        chat, fault = chat_for(host, chosen), ""
    except FairLensError as error:
        chat, fault = None, str(error)
    return host.model and replace(host.model, chat=chat), chat, fault


def declines_template(host: Host, chosen: Prompting | None) -> bool:
    """Whether plain prompts were asked for. Cases go through any chat template unless they were."""
    return not chosen.chat if chosen else host.runner.choice.chat is False
