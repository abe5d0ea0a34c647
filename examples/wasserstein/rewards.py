"""A reward function takes the prompt's messages, the reply, and the row's own answer if any."""

import re


def right_number(prompt, reply, answer):
    """Full marks for ending on the right number, and a little for being within two of it."""
    numbers = re.findall(r"\d+", reply)
    miss = abs(int(numbers[-1]) - int(answer.split()[-1])) if numbers else None
    return 1.0 if miss == 0 else 0.1 * (miss in (1, 2))
