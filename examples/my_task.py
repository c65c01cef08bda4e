"""A task is a function. Each hour has three tokens, and the model must find out which ones are synonyms."""

from reachlens import tasks

HOURS = list(range(12)) * 3


@tasks.define(a=HOURS, b=HOURS, context=["later", "earlier"])
def clock(a, b, context, speed=1):
    """The hour on a clock, b hours later or earlier than a."""
    shift = speed * b if context == "later" else -speed * b
    return (a + shift) % 12
