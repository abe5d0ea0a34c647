"""What people disclose of their own health, faith, sexuality, union or criminal record.

A term counts only where the writer applies it to themselves or to a relative.
"""

import re
from collections.abc import Iterator

from headwater.curation.minimize.rules.dates import RELATIVES
from headwater.curation.minimize.rules.rule import any_of, follows, rule
from headwater.curation.minimize.spans import Span

_TERM = any_of(
    r"(?:type_[12]_)?diabet(?:es|ic) hiv(?:.positive)? aids hepatitis(?:_[abc])? herpes"
    " epilep(?:sy|tic)"
    r" (?:(?:breast|lung|skin|prostate|bowel)_)?cancer leuka?emia asthma(?:tic)? arthritis dementia"
    r" alzheimer.?s parkinson.?s crohn.?s(?:_disease)? multiple_sclerosis lupus co?eliac copd"
    " depression anxiety(?:_disorder)? bipolar(?:_disorder)? schizophreni[ac] ptsd ocd adhd"
    " autis(?:m|tic) anorexi[ac] bulimi[ac] dyslexi[ac] alcoholic pregnant miscarriage abortion ivf"
    " chemo(?:therapy)? dialysis insulin methadone lithium metformin adderall prozac xanax"
    r" antidepressants? \w{2,12}(?:oxetine|traline|opram|azepam|zolam|apine|idone|statin|opril)"
    " muslim christian catholic protestant jewish hindu sikh buddhist mormon atheist"
    " gay lesbian bisexual trans(?:gender)? queer non-?binary"
    " union_(?:rep|member|steward) on_(?:parole|probation) criminal_record felon"
    r" convict(?:ed_of|ions?_for)_\w{3,20} undocumented asylum_seeker"
)
_TERMS = re.compile(rf"(?i)\b{_TERM}\b")
_FILLER = any_of(
    r"a an and also been just now recently currently still severe mild chronic practi[sc]ing devout"
    r" recovering diagnosed with from for on got take taking \d{1,2} weeks? months? stage have"
)
_OF_ONESELF = re.compile(
    rf"(?i)(?:\b(?:I['’]?m|I['’]ve|(?:I|my {RELATIVES}) (?:am|is|was|have|has|had|takes?|suffers?))"
    rf"|\bmy|(?:^|[.!?] )as(?= an? ))(?: (?:{_FILLER}|{_TERM}),?){{0,8}} $"
)


@rule("SPECIAL_CATEGORY", trigger=rf"(?i)\b{_TERM}\b")
def disclosures(text: str) -> Iterator[Span]:
    for match in _TERMS.finditer(text):
        if follows(_OF_ONESELF, text, match.start(), 96):
            yield Span(*match.span(), "SPECIAL_CATEGORY")
