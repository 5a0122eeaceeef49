"""Every function of the Berkeley Function Calling Leaderboard works as a tool."""

import json

import jsonschema
import pytest

from pantheon import Agent
from tests.bfcl import SETS, function_for, questions
from tests.support import shared_data

# Questions with an accepted value that their own function definition forbids.
CONTRADICTORY = {
    "simple_python_149": "lists inside `company_names`, an array of strings",
    "simple_python_307": "true for `venue`, a string",
    "simple_python_358": '"gluten free" for `diet`, whose enum has "Gluten Free"',
    "multiple_76": '"bronze" for `material`, whose enum has "Bronze"',
}


def chosen(accepted, nth=0):
    """Return each parameter's nth accepted value, or its last. "" means it may be left out."""
    values = {key: [v for v in options if v not in ("", None)] for key, options in accepted.items()}
    return {key: concrete(each[min(nth, len(each) - 1)]) for key, each in values.items() if each}


def concrete(value):
    if isinstance(value, dict):
        nested = all(isinstance(each, list) for each in value.values())
        return chosen(value) if nested else value
    return [concrete(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", SETS)
async def test_every_function_gives_a_valid_schema_and_receives_its_ground_truth(name):
    refused = {}
    for question in questions(shared_data("bfcl"), name):
        agent = Agent("bfcl")
        for each in question["function"]:
            agent.tool(function_for(each), name=each["name"])
        for ours, theirs in zip(await agent.definitions(), question["function"], strict=True):
            schema = ours["function"]["parameters"]
            jsonschema.Draft202012Validator.check_schema(schema)
            assert ours["function"]["description"] == theirs["description"].strip()
            assert set(schema.get("required", ())) == set(theirs["parameters"]["required"])
            for key, each in theirs["parameters"]["properties"].items():
                described = schema["properties"][key].get("description", "")
                assert described == each.get("description", "").strip()
        for [(function, accepted)] in map(dict.items, question["truth"]):
            for nth in range(max(map(len, accepted.values()), default=1)):
                result = await agent.call_tool(function, chosen(accepted, nth))
                if result.outcome != "success" or json.loads(result.content) != chosen(
                    accepted, nth
                ):
                    refused[question["id"]] = (result.content, chosen(accepted, nth))

    assert refused.keys() == {key for key in CONTRADICTORY if key.startswith(name)}, refused
