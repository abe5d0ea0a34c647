"""Job titles and nationalities, which describe a person without naming them."""

import re
from collections.abc import Iterator

from headwater.curation.minimize.rules.rule import any_of, rule
from headwater.curation.minimize.spans import Span

# What a title is abstracted to, and the nouns that end such titles.
OCCUPATIONS = {
    "health worker": "nurse doctor physician surgeon dentist pharmacist therapist paramedic midwife"
    " psychologist psychiatrist veterinarian radiologist pediatrician hygienist aide",
    "educator": "teacher professor lecturer tutor instructor librarian counsell?or",
    "technical worker": "engineer developer programmer scientist researcher technician architect"
    " chemist biologist physicist statistician technologist surveyor",
    "legal worker": "lawyer attorney solicitor barrister paralegal",
    "office worker": "manager director executive ceo cto cfo analyst accountant auditor consultant"
    " administrator secretary receptionist clerk supervisor coordinator recruiter banker broker"
    " specialist representative bookkeeper inspector",
    "tradesperson": "plumber electrician carpenter mechanic welder machinist farmer operator"
    " installer repairer labou?rer",
    "service worker": "chef waiter waitress bartender barista cashier hairdresser janitor pilot"
    " salesperson attendant firefighter officer nanny",
    "creative worker": "designer journalist photographer translator illustrator copywriter",
}
_QUALIFIER = any_of(
    "senior junior chief lead head principal assistant software data product project marketing"
    " sales account financial civil mechanical electrical registered police school web graphic"
    " research operations hr it executive systems? network security dental flight"
)
_OCCUPATION = any_of(" ".join(OCCUPATIONS.values()))
_TITLE = re.compile(
    rf"\b(?:(?:{_QUALIFIER} ){{0,3}}{_OCCUPATION}\b|(?:mrs?|ms|dr|prof)\b\.?(?= \w))", re.IGNORECASE
)

NATIONALITIES = {
    "African": "african algerian angolan cameroonian congolese egyptian eritrean ethiopian ghanaian"
    " ivorian kenyan libyan moroccan nigerian rwandan senegalese somali south_african sudanese"
    " tanzanian tunisian ugandan zambian zimbabwean",
    "Asian": "afghan asian bangladeshi burmese cambodian chinese emirati filipino indian indonesian"
    " iranian iraqi israeli japanese jordanian kazakh korean kuwaiti lebanese malaysian mongolian"
    " nepalese nepali pakistani palestinian persian saudi singaporean sri_lankan syrian taiwanese"
    " thai turkish uzbek vietnamese yemeni",
    "European": "albanian austrian belarusian belgian bosnian british bulgarian croatian cypriot"
    " czech danish dutch english estonian european finnish french german greek hungarian icelandic"
    " irish italian latvian lithuanian maltese norwegian polish portuguese romanian russian"
    " scottish serbian slovak slovenian spanish swedish swiss ukrainian welsh",
    "North American": "american canadian cuban dominican guatemalan haitian honduran jamaican"
    " mexican puerto_rican salvadoran",
    "South American": "argentine argentinian bolivian brazilian chilean colombian ecuadorian"
    " paraguayan peruvian uruguayan venezuelan",
    "Oceanian": "australian fijian new_zealander samoan tongan",
}
_DEMONYM = any_of(" ".join(NATIONALITIES.values()))
_NATIONALITY = re.compile(rf"\b(?!(?-i:polish)){_DEMONYM}s?\b", re.IGNORECASE)


@rule("JOB_TITLE", trigger=rf"(?i){_OCCUPATION}|\b(mrs?|ms|dr|prof)\b")
def job_titles(text: str) -> Iterator[Span]:
    yield from (Span(*match.span(), "JOB_TITLE") for match in _TITLE.finditer(text))


@rule("NATIONALITY", trigger=rf"(?i){_DEMONYM}")
def nationalities(text: str) -> Iterator[Span]:
    yield from (Span(*match.span(), "NATIONALITY") for match in _NATIONALITY.finditer(text))
