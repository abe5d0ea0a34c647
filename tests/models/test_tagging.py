import torch

from headwater.models.hub import locate
from headwater.models.tagging import TokenTagger
from headwater.storage.cache import Cache
from support import tiny_tokenizer


def tagger_of(models):
    return TokenTagger(locate("tagger", "", models), "cpu", Cache())


def test_a_word_is_tagged_where_the_model_thinks_it_likelier_inside_an_entity_than_not(models):
    text, tagger = " Question here is asking here Stop is", tagger_of(models)
    encoded = tiny_tokenizer()(text, return_offsets_mapping=True)
    ids = torch.tensor([encoded.input_ids])
    odds = tagger._model(ids).logits[0].softmax(-1)[:, 0].logit()
    tagger._model.classifier.bias.data[0] -= odds.mean().item()  # so that some words are tagged
    outside = tagger._model(ids).logits[0].softmax(-1)[:, 0]
    [entities] = tagger([text])
    tagged = [any(e.start < end <= e.end for e in entities) for _, end in encoded.offset_mapping]
    assert tagged == (outside < 0.5).tolist()
    assert set(tagged) == {True, False}


def test_a_long_text_is_tagged_to_its_end_and_offsets_survive_emoji_and_accents(models):
    class Finds(torch.nn.Module):
        """Tags one word, wherever it stands."""

        def forward(self, ids, attention_mask):
            self.logits = 9.0 * torch.nn.functional.one_hot((ids == target).long(), 5)
            return self

    [target] = tiny_tokenizer()(" asking").input_ids
    tagger = tagger_of(models)
    tagger._model = Finds()
    text = "🙂 é e\u0301 here asking here" * 150
    [entities] = tagger([text])
    assert [text[e.start : e.end] for e in entities] == ["asking"] * 150
