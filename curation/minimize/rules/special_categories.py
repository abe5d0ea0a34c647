"""What people disclose of their own health, faith, sexuality, union or criminal record.

A term counts only where the writer applies it to themselves or to a relative.
"""

import re
from collections.abc import Iterator

from headwater.curation.minimize.rules.dates import RELATIVES
from headwater.curation.minimize.rules.rule import any_of, follows, rule
from headwater.curation.minimize.spans import Span

CONDITION = any_of(
    r"(?:type_(?:[12]|one|two)_)?diabetes hiv aids hepatitis(?:_[abc])? herpes epilepsy asthma"
    r" (?:(?:breast|lung|skin|prostate|bowel|ovarian|cervical|colon)_)?cancer dementia"
    r" (?:alzheimer|parkinson|crohn|huntington|co?eliac|kidney|heart|liver).?s?_(?:disease|failure)"
    r" alzheimer.?s parkinson.?s crohn.?s tourette.?s multiple_sclerosis lupus copd ibs depression"
    r" (?:anxiety|bipolar|eating|panic)(?:_disorder)? schizophrenia ptsd ocd adhd autism anorexia"
    r" bulimia dyslexia miscarriage abortion cerebral_palsy cystic_fibrosis sickle_cell migraines"
    r" (?:(?:rheumatoid|ulcerative)_)?\w{3,14}(?:itis|aemia|kemia|myalgia|opathy|phoma|noma)"
    r" (?:endometri|osteopor|scler|cirrh|psych|tubercul)osis glaucoma psoriasis hypertension"
)
MEDICINE = any_of(
    "chemo(?:therapy)? dialysis ivf hrt insulin methadone lithium metformin adderall ritalin prozac"
    " zoloft lexapro xanax ozempic warfarin suboxone truvada tamoxifen methotrexate levothyroxine"
    r" lamotrigine gabapentin antidepressants? \w{2,12}(?:oxetine|traline|opram|azepam|zolam|apine"
    "|idone|statin|opril|olol|sartan|umab|imab|glutide|triptyline|faxine|codone)"
)
_TRAIT = any_of(
    "diabetic hiv.positive epileptic asthmatic co?eliac schizophrenic autistic anorexic bulimic"
    " dyslexic alcoholic pregnant deaf muslim christian catholic protestant jewish hindu sikh"
    " buddhist mormon atheist jehovah.?s_witness gay lesbian bisexual trans(?:gender)? queer"
    " non-?binary union_(?:rep|member|steward) shop_steward unison teamsters?"
    " on_(?:parole|probation)"
    " criminal_record felon[y]? dui dwi undocumented asylum_seeker"
)
HEALTH = f"(?:{CONDITION}|{MEDICINE})"
_TERM = f"(?:{_TRAIT}|{HEALTH})"
_TERMS = re.compile(rf"(?i)\b{_TERM}\b")
_FILLER = any_of(
    r"a an the and also been just now recently currently still severe mild chronic bad being"
    " treated practi[sc]ing"
    r" devout observant orthodox openly recovering diagnosed with w from for on of got take taking"
    r" starting started \d{1,4}(?:mg)? weeks? months? stage have prescribed member"
)
_OF_ONESELF = re.compile(
    rf"(?i)(?:\b(?:I['’]?m|I['’]?ve|we['’]?re|(?:I|we|s?he|who|my {RELATIVES}) (?:am|are|is|was"
    r"|have|has|had|got|takes?|suffers?|live))"
    r"|\b(?:my|diagnosed|been on|prescribed me|since|refill)"
    rf"|(?:^|[.!?,] )(?:as(?= an? )|being))(?: (?:{_FILLER}|{_TERM}),?){{0,8}} $"
)
# After these, any words up to the end of the phrase are the disclosure.
_OPEN_ENDED = re.compile(
    r"(?i)\b(?:I|I['’]?ve|my)\b[^.\n]{0,48}?\b(?:diagnosed with (?:an? )?|(?=convict))"
    r"((?:convict\w+ (?:of|for) |(?!convict))"
    r"(?:(?!(?:and|but|so|in|from|last|this|on|at|years?|back|which|when"
    r"|will|stop|affect|mean|that)\b)[a-z-]+ ?){1,3})"
)


@rule("SPECIAL_CATEGORY", trigger=rf"(?i)\b{_TERM}\b|diagnosed|convict")
def disclosures(text: str) -> Iterator[Span]:
    for match in _TERMS.finditer(text):
        if follows(_OF_ONESELF, text, match.start(), 96):
            yield Span(*match.span(), "SPECIAL_CATEGORY")
    for match in _OPEN_ENDED.finditer(text):
        yield Span(match.start(1), match.start(1) + len(match[1].rstrip()), "SPECIAL_CATEGORY")
