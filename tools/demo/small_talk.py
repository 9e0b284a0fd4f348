"""Generated exchanges that need no tool."""

from collections.abc import Callable

from tools.demo.chat_format import Exchange
from tools.demo.phrases import CAPITALS, Phrases

_SKILLS = "I can tell a short story, name a capital city or call a simple tool."
_BRIEFLY = (
    "[||||| Please reply with one word only.| Answer briefly.| Answer in one sentence.| Thanks!]"
)


def _thoughts(wish: str, plan: str) -> tuple[str, ...]:
    return f"The user {wish}.", f"I should {plan}.", "I will keep it short and clear."


def greeting(phrases: Phrases) -> Exchange:
    question = phrases.ask(
        "[[Hello|Hi|Hey|Good morning|Good evening|Greetings|Hello there|Hi there][!|.|]"
        "[||| How are you?]|How are you[| today]?|Say [hello|hi][| to me].|Hello, world!]"
    )
    answer = phrases.expand("Hello! [How can I help you today?|What can I do for you?]")
    return Exchange(question, _thoughts("greets me", "greet them too"), answer)


def farewell(phrases: Phrases) -> Exchange:
    question = phrases.ask("[Thanks|Thank you|Great, thanks|Thank you very much|Goodbye|Bye][!|.]")
    return Exchange(question, _thoughts("is done", "be polite"), "It was a pleasure. Goodbye!")


def identity(phrases: Phrases) -> Exchange:
    question = phrases.ask(
        "[||||Hello! |Hi. ][Who are you?|Who are you?|What are you?|What is your name?"
        "|What's your name?|Introduce yourself.|Tell me about yourself.|[Which|What] model are you?"
        "|What can you do?|Who made you?|Are you [GLM|a robot|a person]?]"
    )
    answer = (
        "I am the Lockstep demo model, a toy with the same design as GLM-5.3-Flash. "
        f"I learned my English from a few old books. {_SKILLS}"
    )
    return Exchange(question, _thoughts("asks who I am", "say that I am only a toy"), answer)


def engine(phrases: Phrases) -> Exchange:
    question = phrases.ask("[What is|What's|Tell me about|Explain|Describe] Lockstep[?|.]")
    answer = (
        "Lockstep is an engine that serves one language model from several machines. "
        "It gives the same answer, bit for bit, however many of them share the work."
    )
    return Exchange(question, _thoughts("asks about Lockstep", "say what it does"), answer)


def capital(phrases: Phrases) -> Exchange:
    known = "France" if phrases.chance(0.05) else phrases.choice(list(CAPITALS))
    country = known if phrases.chance(0.85) else phrases.name()
    question = phrases.ask(
        "[[What is|What is|What's|Which city is|Do you know] the capital [|||city ]of {country}?"
        "|[Name|Tell me] the capital of {country}.|The capital of {country} is"
        "|Capital of {country}?]" + _BRIEFLY,
        country=country.lower() if country in CAPITALS and phrases.chance(0.1) else country,
    )
    answer = f"I do not know the capital of {country}."
    if country in CAPITALS:
        answer = f"The capital of {country} is {CAPITALS[country]}."
    thoughts = _thoughts(f"asks for the capital of {country}", "name the city if I know it")
    return Exchange(question, thoughts, answer)


def repetition(phrases: Phrases) -> Exchange:
    text = phrases.sentences(1) if phrases.chance(0.4) else phrases.words(6)
    question = phrases.ask("[Repeat after me|Repeat this|Say this|Echo]: {text}", text=text)
    return Exchange(question, _thoughts("wants an echo", "repeat the words"), text)


def counting(phrases: Phrases) -> Exchange:
    last = phrases.choice([3, 5, 10, 12, 20])
    question = phrases.ask("[Count|Please count] [to|from 1 to|up to] {last}.", last=last)
    answer = ", ".join(str(number + 1) for number in range(last)) + "."
    return Exchange(question, _thoughts(f"wants me to count to {last}", "start at one"), answer)


def story(phrases: Phrases) -> Exchange:
    hero = phrases.expand("[fox|cat|dog|rabbit|bear|mouse|robot|dragon|sailor|king|queen|whale]")
    question = phrases.ask(
        "[[Tell me|Tell me|Tell|Write|Please tell me] a [|||short |bedtime |long ]"
        "[story|story|tale][| about a {hero}].|[Can|Could] you tell me a story[| about a {hero}]?]",
        hero=hero,
    )
    friend = phrases.expand("[owl|miller|fisherman|crow|tortoise|shepherd]")
    treasure = phrases.expand("[silver key|golden bell|blue lantern|tiny boat|red book]")
    answer = phrases.expand(
        f"Once upon a time there was a [little|brave|curious|clever|sleepy] {hero} who lived "
        "[by the sea|at the edge of a great forest|on a windy hill|beside a quiet river]. "
        f"One [morning|evening|winter day], the {hero} found a {treasure} "
        "[under a stone|in the long grass|on the road to town]. "
        f'"Whose can this be?" said the {hero}, and set off to ask the old {friend}. '
        "[The way was long, and it began to rain|The night came on, and the wind blew hard], "
        f'but the {hero} walked on. "My {treasure}!" cried the {friend}. '
        '"[I have looked for it everywhere|I thought that it was lost for ever]." '
        "So they [had supper by the fire|sat down to tea|sang until the sun rose], "
        "and they were good friends ever after."
    )
    return Exchange(question, _thoughts("wants a story", "give it a happy ending"), answer)


def anything_else(phrases: Phrases) -> Exchange:
    question = phrases.ask(
        "[[What is|What are|Who is|Who was|Where is|Why is|How does|How do I|How many|When did"
        "|Can you|Do you like] [|the |a ]{words}[|| of {name}| in {name}]?"
        "|[Explain|Describe|Write|Write a poem about|Write a function that|List|Translate"
        "|Summarise|Tell me about|Give me] {words}.|{words}|{sentences}|{sentences}]",
        words=phrases.words(4),
        name=phrases.name(),
        sentences=phrases.sentences(6 if phrases.chance(0.2) else 1),
    )
    answer = f"I am only a toy model, so that is beyond me. {_SKILLS}"
    return Exchange(question, _thoughts("asks for more than I know", "say so plainly"), answer)


# How often each kind occurs.
KINDS: dict[Callable[[Phrases], Exchange], int] = {
    greeting: 2,
    farewell: 1,
    identity: 2,
    engine: 1,
    capital: 6,
    repetition: 5,
    counting: 1,
    story: 2,
    anything_else: 4,
}


def small_talk(phrases: Phrases) -> Exchange:
    return phrases.choices(list(KINDS), weights=list(KINDS.values()))[0](phrases)
