"""A reward function takes the prompt's messages, the reply, and the row's own answer if any."""


def finished_sentence(prompt, reply, answer):
    """The reply has room for only a few words, so this teaches the model to be brief."""
    return float(reply.endswith((".", "!")) and len(reply.split()) > 2)
