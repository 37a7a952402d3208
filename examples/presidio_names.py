"""Keep people's names from the model, with Presidio as a detector.

It needs `pip install presidio-analyzer` and `python -m spacy download en_core_web_sm`.
"""

import asyncio

from ag2 import Agent
from presidio_analyzer.nlp_engine import SpacyNlpEngine
from presidio_analyzer.predefined_recognizers import SpacyRecognizer

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger import TealEngine
from tealtiger.detect import register_detector

nlp = SpacyNlpEngine(models=[{"lang_code": "en", "model_name": "en_core_web_sm"}])
nlp.load()
recognizer = SpacyRecognizer(supported_entities=["PERSON"])


def find_people(text: str) -> list[tuple[int, int]]:
    results = recognizer.analyze(text, ["PERSON"], nlp.process_text(text, "en"))
    return [(result.start, result.end) for result in results]


def read_ticket(number: int) -> str:
    return f"Ticket {number} was opened by Maria Okafor, who can be reached at maria@example.org."


async def main() -> None:
    register_detector("person", find_people)
    engine = TealEngine([{"type": "pii_block", "action": "redact", "detectors": ["person"]}])

    model = ScriptedModel([Call("read_ticket", {"number": 7}), "The ticket is open."])
    agent = Agent("support", config=ScriptedConfig(model), tools=[read_ticket])
    TealTigerGuard(engine=engine).attach(agent)

    await agent.ask("What is in ticket 7?")
    print("The model was sent:", model.requests[-1]["messages"][-1]["content"])


if __name__ == "__main__":
    asyncio.run(main())
