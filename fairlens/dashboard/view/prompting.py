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


def wished(host: Host, chosen: Prompting | None) -> Prompting:
    choice = host.runner.choice
    hosts = Prompting(chat=bool(choice.chat or choice.system), system=choice.system or "")
    return chosen or hosts


def chat_for(host: Host, chosen: Prompting | None) -> Chat | None:
    """It raises if the model cannot be prompted so."""
    prompting, tokenizer = wished(host, chosen), host.runner.tokenizer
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
    """The model as it is prompted, its chat, and why that is not as wished, if it is not."""
    try:
        chat, fault = chat_for(host, chosen), ""
    except FairLensError as error:
        chat, fault = None, str(error)
    return host.model and replace(host.model, chat=chat), chat, fault
