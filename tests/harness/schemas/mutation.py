"""Small random changes to a JSON document."""


def containers(value):
    """Each object and array in `value`, itself included."""
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def damage(random, document, junk):
    """Drop, repeat or replace one member somewhere in `document`."""
    filled = [each for each in containers(document) if each]
    if not filled:
        return
    container = random.choice(filled)
    key = random.choice(list(container) if isinstance(container, dict) else range(len(container)))
    roll = random.random()
    if roll < 0.3:
        del container[key]
    elif roll < 0.5 and isinstance(container, list):
        container.append(container[key])
    else:
        container[key] = random.choice(junk)
