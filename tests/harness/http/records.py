"""Asks the console for records as its page does."""

import json
from urllib.parse import urlencode


def step(port, position=None, view="records", **parameters):
    answer = port.post(f"{view}?{urlencode(parameters)}", {"position": position})
    assert answer.status == 200, answer.text
    return json.loads(answer.text)


def steps(port, position=None, **parameters):
    """The answer to each step of a search, up to its end."""
    answers = [step(port, position, **parameters)]
    while not answers[-1]["done"]:
        answers.append(step(port, answers[-1]["position"], **parameters))
    return answers


def found(port, position=None, **parameters):
    return [
        record for answer in steps(port, position, **parameters) for record in answer["records"]
    ]


def offsets(records):
    return [record["offset"] for record in records]
