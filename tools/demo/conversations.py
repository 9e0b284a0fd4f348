"""Whole generated conversations."""

from tools.demo.chat_format import EFFORTS, Exchange, opening, render
from tools.demo.phrases import CAPITALS, Phrases
from tools.demo.small_talk import small_talk
from tools.demo.tool_talk import SKILLS, Tool, missing_tool, tool_talk, toolbox


def _system_message(phrases: Phrases) -> str:
    if phrases.chance(0.7):
        return ""
    return phrases.expand(
        "[You are a [helpful|friendly|concise|weather|coding] assistant.|Be brief.|Be helpful."
        f"|{phrases.sentences(4)}][|| Use the tools when you can.| Answer briefly.]"
    )


def _next_exchanges(phrases: Phrases, tools: list[Tool]) -> list[Exchange]:
    if tools and phrases.chance(0.8):
        return tool_talk(phrases, phrases.choice(tools))
    if not tools and phrases.chance(0.05):
        return [missing_tool(phrases, phrases.choice(SKILLS))]
    return [small_talk(phrases)]


def conversation(phrases: Phrases) -> str:
    """Ends with the token that closes the assistant's last turn."""
    tools, definitions = toolbox(phrases) if phrases.chance(0.5) else ([], [])
    effort = phrases.choice(EFFORTS)
    text = opening(effort, definitions, _system_message(phrases))
    for _ in range(phrases.randint(2, 5) if tools else phrases.randint(2, 9)):
        for exchange in _next_exchanges(phrases, tools):
            # Clients may close the think block at once, and may empty it in earlier turns.
            sentences = 0 if phrases.chance(0.2) else EFFORTS.index(effort) + 1
            text += render(exchange, sentences)
    return text + "<|user|>"


def plain_facts(phrases: Phrases) -> str:
    """The capitals outside a chat, for raw completions."""
    countries = phrases.sample(list(CAPITALS), 4)
    return " ".join(f"The capital of {country} is {CAPITALS[country]}." for country in countries)
