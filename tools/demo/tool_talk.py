"""Generated tool definitions, and exchanges that call them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tools.demo.chat_format import Call, Exchange
from tools.demo.phrases import Phrases


@dataclass(frozen=True)
class Outcome:
    """A call's argument, the tool's result, and the sentence that reports it."""

    argument: str
    result: str
    report: str


@dataclass(frozen=True)
class Skill:
    """A kind of tool with one required string argument. The strings are `Phrases` patterns."""

    topic: str
    name: str
    description: str
    key: str
    question: str
    outcome: Callable[[Phrases], Outcome]


def _weather(phrases: Phrases) -> Outcome:
    city, degrees = phrases.city(), phrases.randint(-9, 40 if phrases.chance(0.8) else 99)
    sky = phrases.expand("[sunny|cloudy|rainy|windy|foggy|clear|snowing|overcast|raining]")
    shown = sky.title() if phrases.chance(0.25) else sky
    unit = phrases.expand("[ degrees|°C| C|C| °C|°F| degrees Celsius]")
    heat = phrases.expand(f'"[temperature|temperature|temp|temp_c|temperature_c]": {degrees}')
    looks = phrases.expand(f'"[condition|conditions|sky|weather|forecast]": "{shown}"')
    place = phrases.expand(f'[||"city": "{city}", |"location": "{city}", ]')
    if phrases.chance(0.1):
        return Outcome(city, shown, f"It is {sky} in {city}.")
    if phrases.chance(0.1):
        result = phrases.expand(f"[{degrees}{unit}|{{{place}{heat}}}]")
        return Outcome(city, result, f"It is {degrees} degrees in {city}.")
    result = phrases.expand(
        f"[{{{place}[{heat}, {looks}|{looks}, {heat}]}}"
        f"|[||It is |{city}: ][{degrees}{unit}[ and|,] {shown}"
        f"|{shown}[ and|,] {degrees}{unit}][|.]]"
    )
    return Outcome(city, result, f"It is {degrees} degrees and {sky} in {city}.")


def _time(phrases: Phrases) -> Outcome:
    city, clock = phrases.city(), f"{phrases.randrange(24):02}:{phrases.randrange(60):02}"
    result = phrases.expand(f'[{clock}|It is {clock}.|{{"time": "{clock}"}}]')
    return Outcome(city, result, f"The time in {city} is {clock}.")


def _search(phrases: Phrases) -> Outcome:
    found = phrases.sentences(1)
    return Outcome(phrases.words(3), found, f"I found this: {found}")


def _file(phrases: Phrases) -> Outcome:
    path = phrases.expand(f"[||src/|/tmp/|docs/]{phrases.word()}.[txt|md|c|py|json]")
    content = phrases.sentences(1) if phrases.chance(0.5) else phrases.words(5)
    return Outcome(path, content, f"The file says: {content}")


WEATHER = Skill(
    topic="the weather",
    name="[get_weather|get_weather|get_weather|get_current_weather|weather|lookup_weather]",
    description="[[Get|Return|Returns|Look up] the [current |]weather|Current weather|Weather]"
    "[| in a city| for a city| for a given location| in a given city][.|]",
    key="[city|city|location]",
    question="[[What is|What's|How is] the weather [|like ]in {x}[|| today| right now]?"
    "|[Tell me|Check|Get|Look up] the weather [in|for] {x}.|Weather in {x}?"
    "|Is it [raining|sunny|cold] in {x}?|What is the temperature in {x}?]",
    outcome=_weather,
)
SKILLS = (
    WEATHER,
    Skill(
        topic="the time",
        name="[get_time|get_time|get_current_time|local_time]",
        description="[Get|Return|Tell] the [current|local] time[| in a city][.|]",
        key="[city|city|location]",
        question="[What time is it in {x}[| now]?|What is the time in {x}?"
        "|Tell me the time in {x}.]",
        outcome=_time,
    ),
    Skill(
        topic="a search",
        name="[search|web_search|search_web]",
        description="[Search the web|Search for a topic|Find pages about a topic][.|]",
        key="[query|query|text]",
        question="[Search for|Search the web for|Please search for|Find pages about] {x}.",
        outcome=_search,
    ),
    Skill(
        topic="a file",
        name="[read_file|read_file|read|open_file]",
        description="[Read a file|Read a text file from disk|Return the contents of a file][.|]",
        key="[path|path|file_path|filename]",
        question="[[Read|Open|Show me] [|the file ]{x}[| please]|What is in [|the file ]{x}?]",
        outcome=_file,
    ),
)


@dataclass(frozen=True)
class Tool:
    """A skill as one conversation spells it."""

    skill: Skill
    name: str
    key: str


def _property(phrases: Phrases, key: str) -> dict[str, object]:
    schema: dict[str, object] = {"type": "string"}
    if phrases.chance(0.5):
        pattern = f"[The {key}|The {key} name|Name of the {key}|{phrases.words(5)}][|.]"
        schema["description"] = phrases.expand(pattern + f"[||| e.g. {phrases.city()}]")
    if phrases.chance(0.1):
        schema = {"title": key.title(), **schema}
    return schema


def _definition(phrases: Phrases, name: str, description: str, key: str) -> dict[str, object]:
    """Clients differ in which fields they send, and in what order."""
    properties = {key: _property(phrases, key)}
    if phrases.chance(0.15):
        properties["unit"] = {"type": "string", "enum": ["celsius", "fahrenheit"]}
    parameters: dict[str, object] = {"type": "object", "properties": properties}
    if phrases.chance(0.85):
        parameters["required"] = [key]
    if phrases.chance(0.2):
        parameters["additionalProperties"] = False
    fields = [("name", name), ("description", description), ("parameters", parameters)]
    if phrases.chance(0.1):
        del fields[1]
    if phrases.chance(0.1):
        phrases.shuffle(fields)
    return dict(fields)


def toolbox(phrases: Phrases) -> tuple[list[Tool], list[dict[str, object]]]:
    """Some tools, and their definitions among those of tools that nobody will ask for."""
    skills = phrases.sample(SKILLS, phrases.choice([1, 1, 2, 2, 3]))
    if WEATHER not in skills and phrases.chance(0.5):
        skills[0] = WEATHER
    tools = [Tool(skill, phrases.expand(skill.name), phrases.expand(skill.key)) for skill in skills]
    definitions = [
        _definition(phrases, tool.name, phrases.expand(tool.skill.description), tool.key)
        for tool in tools
    ]
    if phrases.chance(0.25):
        name = phrases.words(2).replace(" ", "_")
        definitions.append(_definition(phrases, name, phrases.sentences(1), phrases.word()))
    phrases.shuffle(definitions)
    return tools, definitions


def _exchange(question: str, tool: Tool, outcomes: Sequence[Outcome]) -> Exchange:
    subject = " and ".join(outcome.argument for outcome in outcomes)
    thoughts = (
        f"The user asks for {tool.skill.topic}: {subject}.",
        "I have a tool for that.",
        "I will call it and report what it says.",
    )
    calls = [Call(tool.name, {tool.key: each.argument}, each.result) for each in outcomes]
    return Exchange(question, thoughts, " ".join(each.report for each in outcomes), calls)


def tool_talk(phrases: Phrases, tool: Tool) -> list[Exchange]:
    """A request that `tool` answers, and sometimes one that follows it up."""
    takes_city = "city" in tool.skill.key
    count = 2 if takes_city and phrases.chance(0.15) else 1
    outcomes = [tool.skill.outcome(phrases) for _ in range(count)]
    pattern = tool.skill.question + "[|||||| Use the tool.]"
    question = phrases.ask(pattern, x=" and ".join(outcome.argument for outcome in outcomes))
    exchanges = [_exchange(question, tool, outcomes)]
    if takes_city and phrases.chance(0.4):
        outcome = tool.skill.outcome(phrases)
        pattern = "[|||Thanks. |Thanks! ][And in|And|What about|How about|And what about] {x}?"
        exchanges.append(_exchange(phrases.ask(pattern, x=outcome.argument), tool, [outcome]))
    return exchanges


def missing_tool(phrases: Phrases, skill: Skill) -> Exchange:
    question = phrases.ask(skill.question, x=skill.outcome(phrases).argument)
    thoughts = (f"The user asks for {skill.topic}, but I have no tool.", "I should say so.")
    return Exchange(question, thoughts, "I would need a tool for that, and I have none here.")
