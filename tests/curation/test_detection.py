import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headwater.curation.minimize.detector import Detector
from headwater.curation.minimize.rules.scanner import RULES, Scanner
from headwater.errors import InputError
from headwater.settings.minimize import Minimize
from headwater.storage.cache import Cache
from support import ListTagger

# Published test numbers, reserved ranges, and keys assembled here.
PERSONAL = {
    "EMAIL": ["o'neil.a+tag@mail.example.co.uk", "josé@example.org", "почта@пример.рф"],
    "PHONE": [
        "+44 20 7946 0958",
        "(202) 555-0143",
        "202-555-0143",
        "+1 (202) 555-0143",
        "020 7946 0958",
        "+33 1 99 00 12 34",
        "+12025550143",
    ],
    "CARD": [
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "3782 822463 10005",
        "2221000000000009",
        "6205500000000000004",
    ],
    "IBAN": ["GB82 WEST 1234 5698 7654 32", "DE89370400440532013000", "BE68 5390 0754 7034"],
    "NATIONAL_ID": [
        "536-90-4399",
        "AB 12 34 56 C",
        "12345678Z",
        "390.533.447-05",
        "RSSMRA85T10A562S",
    ],
    "IP_ADDRESS": ["93.184.216.34", "2606:2800:220:1:248:1893:25c8:1946"],
    "HANDLE": ["@dana_w88", "u/dana_w88"],
    "PERSONAL_URL": ["https://www.linkedin.com/in/dana-w", "github.com/danaw"],
    "POSTCODE": ["SW1A 1AA", "K1A 0B1"],
    "ADDRESS": [
        "14 Elm Road",
        "14 elm road",
        "221 W 57th Street, Apt 4B, New York, NY 10019",
        "Hauptstraße 5, 10115 Berlin",
        "12 rue de la Paix, 75002 Paris",
        "Calle Mayor 12",
        "PO Box 417",
    ],
    "SECRET": [
        "sk-proj-" + "a1" * 20,
        "ghp_" + "A1" * 18,
        "AKIA" + "X" * 16,
        "-----BEGIN RSA PRIVATE KEY-----\nAB/c+\n-----END RSA PRIVATE KEY-----",
    ],
}
HARMLESS = [
    "at 1748503543012 ms",
    "4111 1111 1111 1112",
    "GB83 WEST 1234 5698 7654 32",
    "call on 2026-01-05",
    "from 1914-1918 and 1939-1945",
    "pi is 3.14159265358979",
    "ping 127.0.0.1 or 192.168.100.200",
    "it costs $1 200 300",
    "100 200 300 400 500",
    "ISBN 978-3-16-148410-0",
    "icon@2x.png and @mention",
    "The password is required.",
    "token = tokenizer2(text)",
    "sk-learn-is-a-well-known-library",
    "curl 8.8.8.8 and 203.0.113.7, or ::1",
    "version 12.1.3.40",
    "items[1::2] and std::cafe",
    "@property\ndef size(self): ...",
    "npm i @types/node",
    "git@github.com:org/repo.git and https://github.com/psf/requests",
    "2 miles down the road, a 3 hour drive",
    "Top 10 Road Trips",
    "a 100 year old house, for children aged 5 to 7",
    "I'm 5 minutes away, and I'm 100% sure",
    "The war began on 1 September 1939.",
    "A boy is 12 years old, and a girl twice as old.",
    "He was born on February 12, 1809.",
    "my name is not important",
    "@pytest.fixture",
    "/var/data/4111111111111111/out.csv and /home/user/app",
    "My password is incorrect, and my username is too long. The PIN is 4 digits.",
    "Mein Passwort ist abgelaufen. Mi contraseña es incorrecta.",
    "password = args.password; user_id: int",
    "I changed my password yesterday, and the password reset link expired",
    "The balance of her account is 250000, and pin 13 drives the LED.",
    "weights = [12.3456, 7.8901] and 0.1234, 0.5678",
    "Best regards,\nThe support team",
    "What causes cancer? I have a question about depression.",
    "Please call about invoice no. 7730019921. My order is under review.",
    "Tom is 23 years old, so in a year he is 23 + 1 = 24.",
    "The PIN pad froze and I was charged 1850. Order 206-555-8817, promo code 482913.",
    "The account has 1250000 points. Count one two three four five six seven.",
    "Order 48812907 has error code 5003.",
]


SCANNER = Scanner(Minimize().actions, Minimize())
RULES_ALONE = Detector(Minimize(detector="rules"), [], Cache())


def detected(text, detect=RULES_ALONE, all_types=False):
    [spans] = detect({"row": [text]}, all_types)["row"]
    return [(span.type, text[span.start : span.end]) for span in spans]


def with_names(*names, **settings):
    return Detector(Minimize(**settings), [ListTagger(names)], Cache())


@pytest.mark.parametrize(("kind", "value"), [(k, v) for k, vs in PERSONAL.items() for v in vs])
@pytest.mark.parametrize("sentence", ["{}", "🙂 Use {}.", "It is ({}), then", "Try {} and 12 more"])
def test_a_value_is_found_whole(kind, value, sentence):
    assert detected(sentence.format(value)) == [(kind, value)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my password is hunter2!x.", [("SECRET", "hunter2!x")]),
        ("postgres://app:s3cret@db/prod", [("SECRET", "s3cret")]),
        ("Call me on 5550143", [("PHONE", "5550143")]),
        ("card 4111 1111 1111 1111 12 28", [("CARD", "4111 1111 1111 1111")]),
        ("my card number is 1800 1607 0420 458", [("CARD", "1800 1607 0420 458")]),
        ("passport no. X1234567 please", [("NATIONAL_ID", "X1234567")]),
        ("I was born on 3 March 1987.", [("BIRTH_DATE", "3 March 1987")]),
        ("DOB: 03/04/1987", [("BIRTH_DATE", "03/04/1987")]),
        ("I'm 34, and my son is seven years old", [("AGE", "34"), ("AGE", "seven")]),
        ("my IP is 203.0.113.7", [("IP_ADDRESS", "203.0.113.7")]),
        ("my name is dana whitfield and I", [("PERSON", "dana whitfield")]),
        ("write to dana [at] example [dot] com", [("EMAIL", "dana [at] example [dot] com")]),
        ("my site is https://danaw.dev.", [("PERSONAL_URL", "https://danaw.dev")]),
        ("my password is purpleotter", [("SECRET", "purpleotter")]),
        ("I set the pw to Tr0ut!river, no luck", [("SECRET", "Tr0ut!river")]),
        ("the password for the portal is 'blue-otter'", [("SECRET", "blue-otter")]),
        ("PIN 4821 and cvv 318", [("SECRET", "4821"), ("SECRET", "318")]),
        ("my pin is four eight two one ok", [("SECRET", "four eight two one")]),
        (r'"{\"Password\": \"purpleotter\"}"', [("SECRET", "purpleotter")]),
        ("Mi contraseña es nubeverde.", [("SECRET", "nubeverde")]),
        ("我的密码是Lotus882，登不上", [("SECRET", "Lotus882")]),
        (
            "sort code 20-45-11, account 53771902",
            [("ACCOUNT_ID", "20-45-11"), ("ACCOUNT_ID", "53771902")],
        ),
        ("MRN 00482913", [("ACCOUNT_ID", "00482913")]),
        ("mon numéro de client est FR-220914", [("ACCOUNT_ID", "FR-220914")]),
        ("the visa ending in 4417", [("CARD", "4417")]),
        ("https://example.com/j/81?pwd=aB3dE9&lang=en", [("SECRET", "aB3dE9")]),
        ("I'm at 52.5163, 13.3777 now", [("ADDRESS", "52.5163, 13.3777")]),
        ("send it to forty two elm street please", [("ADDRESS", "forty two elm street")]),
        ("请寄到杭州市西湖区文三路90号3栋502室。", [("ADDRESS", "杭州市西湖区文三路90号3栋502室")]),
        (r"/home/ivarga/a.py, C:\Users\tbrekke\b", [("HANDLE", "ivarga"), ("HANDLE", "tbrekke")]),
        ("call me312-555-0148", [("PHONE", "312-555-0148")]),
        ("mail da\u200bna@example.com.", [("EMAIL", "da\u200bna@example.com")]),
        ("\uff13\uff11\uff12-555-0148", [("PHONE", "\uff13\uff11\uff12-555-0148")]),
        ("Hola, me llamo Inés Barrera y no llegó", [("PERSON", "Inés Barrera")]),
        ("我叫林晓梅，手机13800138000", [("PERSON", "林晓梅"), ("PHONE", "13800138000")]),
        ("मेरा नाम कविता राव है", [("PERSON", "कविता राव")]),
        ("Ich habe mit Frau Kowalczyk gesprochen", [("PERSON", "Kowalczyk")]),
        ("it's dana dot w at example dot com", [("EMAIL", "dana dot w at example dot com")]),
        ("I was just diagnosed with epilepsy", [("SPECIAL_CATEGORY", "epilepsy")]),
        ("As a devout Sikh I asked twice", [("SPECIAL_CATEGORY", "Sikh")]),
        ("my son takes fluoxetine", [("SPECIAL_CATEGORY", "fluoxetine")]),
        ("the booking is under femi adeyemi i think", [("PERSON", "femi adeyemi")]),
        ("reg LM68 PQZ, expiry 04/29", [("VEHICLE_ID", "LM68 PQZ"), ("CARD", "04/29")]),
        ("the code you sent me is 771204", [("SECRET", "771204")]),
        ("es avenida de la paz 9, 2º A, 41003", [("ADDRESS", "avenida de la paz 9, 2º A, 41003")]),
        ("Nací el 4 de marzo de 1991.", [("BIRTH_DATE", "4 de marzo de 1991")]),
        ("Please help.\nKind regards,\nnoor haddad", [("PERSON", "noor haddad")]),
        ("tried 4471 as the pin, twice", [("SECRET", "4471")]),
        ("my PIN was 4821 and is now 7730", [("SECRET", "4821"), ("SECRET", "7730")]),
        ("the backup code I have says 7hq2-m9xd", [("SECRET", "7hq2-m9xd")]),
        ("is Wint3r#Fell88 too weak", [("SECRET", "Wint3r#Fell88")]),
        ("use 30-94-57 and 41877206", [("ACCOUNT_ID", "30-94-57"), ("ACCOUNT_ID", "41877206")]),
        ("pay GB83 WEST 1234 5698 7654 32", [("IBAN", "GB83 WEST 1234 5698 7654 32")]),
        ("it was left at 16 heron way", [("ADDRESS", "16 heron way")]),
        ("I live at 12 East Side", [("ADDRESS", "12 East Side")]),
        (
            "try oh one six three two nine six oh double four",
            [("PHONE", "oh one six three two nine six oh double four")],
        ),
        ("邮箱是li@example.com谢谢", [("EMAIL", "li@example.com")]),
    ],
)
def test_context_is_used_and_left_alone(text, expected):
    assert detected(text) == expected


@pytest.mark.parametrize(
    ("question", "answer", "values"),
    [
        ("What is your PIN?", "4821", ["4821"]),
        ("Thanks. Please confirm your account number.", "I think it's 5377 1902?", ["5377 1902"]),
        ("And your password?", "sure, it's purpleotter", ["purpleotter"]),
        ("Could I have your full name?", "noor haddad", ["noor haddad"]),
        ("Could I have your full name?", "Why do you need it", []),
        ("Did you reset your password?", "yes", []),
        ("How many did you order?", "4821", []),
        ("Your customer number?", "no only the invoice number, 7730418", []),
        ("Could you confirm your date of birth?", "6/9/74", ["6/9/74"]),
        ("What was the name of your first school?", "oakfield i think", ["oakfield"]),
        ("Can I take your surname?", "Winter, like the season", ["Winter"]),
        ("What is the zip code of Beverly Hills?", "90210", []),
    ],
)
def test_an_answer_is_read_with_its_question(question, answer, values):
    asked, answered = RULES_ALONE({"row": [question, answer]})["row"]
    assert (asked, [answer[span.start : span.end] for span in answered]) == ([], values)


def test_a_question_stays_open_until_it_is_answered_or_another_is_asked():
    def values(*turns):
        found = RULES_ALONE({"row": turns})["row"]
        return [
            turn[s.start : s.end] for turn, spans in zip(turns, found, strict=True) for s in spans
        ]

    assert values("What is your PIN?", "hang on", "No rush.", "4821") == ["4821"]
    assert values("What is your PIN?", "forgot it", "Which model is it?", "4821") == []


@pytest.mark.parametrize("text", HARMLESS)
def test_look_alikes_are_left(text):
    assert detected(text) == []


def test_fault_15_16_and_17_timestamps_rare_cards_and_reserved_addresses():
    text = "At 1748503543012, 2221000000000009 and 6205500000000000004 came from 127.0.0.1, 8.8.8.8"
    assert detected(text) == [("CARD", "2221000000000009"), ("CARD", "6205500000000000004")]
    strict = with_names(policy={"reserved_ip": "redact"})
    assert detected(text, strict)[2:] == [("RESERVED_IP", "127.0.0.1"), ("RESERVED_IP", "8.8.8.8")]


def test_what_the_default_retains_is_still_detected():
    text = "A senior nurse, Irish, since Monday 4 May 2020: https://example.com/a"
    assert detected(text) == []
    assert [name for name, _ in detected(text, all_types=True)] == [
        "JOB_TITLE", "NATIONALITY", "DATE", "DATE", "URL",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("Who was Abraham Lincoln?", False),
        ("Explain Einstein's ideas to my son.", False),
        ("The film was directed by Dana Whitfield.", False),
        ("I'm Dana Whitfield, and I loved the film.", True),
        ("Who is Dana Whitfield?", True),
        ("The film won an award. Dana Whitfield took the parcel.", True),
        ("Please forward this to Dana Whitfield.", True),
        ("My neighbour Abraham Lincoln is loud.", True),
        ("Who is Dana Whitfield? The number is +44 20 7946 0958.", True),
        ("The patient Dana Whitfield is an actor.", True),
    ],
)
def test_a_name_is_private_unless_it_reads_as_public(text, private):
    detect = with_names("Abraham Lincoln", "Einstein", "Dana Whitfield")
    types = {name for name, _ in detected(text, detect, all_types=True)}
    assert ("PERSON" in types, "PUBLIC_PERSON" in types) == (private, not private)


def test_a_value_found_in_one_place_is_found_throughout_the_record():
    texts = ["Ask Rose Whitfield. My password is hunter22.", "Whitfield has a rose and hunter22"]
    _, spans = with_names("Rose Whitfield")({"row": texts})["row"]
    assert [texts[1][span.start : span.end] for span in spans] == ["Whitfield", "hunter22"]


def test_a_short_code_is_not_taken_for_the_name_that_it_spells():
    assert detected("I'm Mia, flying to MIA", with_names("Mia")) == [("PERSON", "Mia")]


def test_the_user_s_patterns_and_lists():
    detect = with_names(
        "Dana Whitfield",
        patterns={"employee_id": r"badge (E-\d{4})"},
        allow=["help@example.com", "dana whitfield"],
        deny=["project kestrel", "王伟"],
    )
    text = "🙂 badge E-1234: Dana Whitfield, HELP@example.com, x@example.com,"
    text += " Project  Kestrel 给王伟看"
    assert detected(text, detect) == [
        ("EMPLOYEE_ID", "E-1234"),
        ("EMAIL", "x@example.com"),
        ("DENIED", "Project  Kestrel"),
        ("DENIED", "王伟"),
    ]
    with pytest.raises(InputError, match=r"minimize\.patterns\.X is not a valid"):
        with_names(patterns={"x": r"(?<=a)b"})


def test_each_distinct_text_is_tagged_once_and_only_where_it_may_hold_a_name():
    tagger, cache = ListTagger(["Dana"], words={"the", "Paris", "parcel", "came", "ask"}), Cache()
    records = {"1": ["The parcel came. Ask Dana."] * 2, "2": ["Ask Dana.", "ask dana"]}
    for _ in range(2):
        spans = Detector(Minimize(), [tagger], cache)(records)
    assert tagger.seen == ["Ask Dana.", "ask Dana"]
    assert [[span[:2] for span in in_text] for in_text in spans["2"]] == [[(4, 8)], [(4, 8)]]


def test_a_later_tagger_reads_only_where_a_likely_name_is_left():
    words = {"ask", "about", "it", "the", "is", "late", "with", "was", "rude"}
    first, second = ListTagger(["Dana"], words), ListTagger(["oluwaseun"])
    texts = ["Ask Dana about it.", "The zither is late.", "oluwaseun was rude"]
    found = Detector(Minimize(), [first, second], Cache())({"1": texts})["1"]
    assert [[span[:2] for span in spans] for spans in found] == [[(4, 8)], [], [(0, 9)]]
    assert second.seen == ["oluwaseun was rude"]


@pytest.mark.parametrize(("tagged", "start"), [("Ask Dana Solheim", 4), ("Ask Solheim", 0)])
def test_a_verb_is_taken_off_a_name_only_if_a_full_name_remains(tagged, start):
    [[span]] = Detector(Minimize(), [ListTagger([tagged])], Cache())({"1": [f"{tagged} now."]})["1"]
    assert span[:2] == (start, len(tagged))


def test_an_unknown_label_is_never_ignored_in_silence():
    tagger = ListTagger([])
    tagger.labels = ["PER", "VIN"]
    with pytest.raises(InputError, match=r"minimize\.labels\.VIN"):
        Detector(Minimize(), [tagger], Cache())
    assert (
        Detector(Minimize(labels={"VIN": "vehicle"}), [tagger], Cache()).actions["VEHICLE"]
        == "surrogate"
    )


FRAGMENTS = [value for values in PERSONAL.values() for value in values] + HARMLESS
FRAGMENTS += [
    "password:",
    "call",
    "1",
    "12",
    "born",
    "on",
    "age",
    "I'm",
    "years",
    "old",
    "my",
    "name",
    "is",
    "zip",
    "ssn",
    "Suite",
    "Via",
    "Rua",
    "Elm",
]
FRAGMENTS += [
    "live at",
    "Road",
    "May 5",
    "aged",
    "y/o",
    "corner of",
    "and",
    "Apt. 4",
    "de",
    "12345",
]


@given(
    st.lists(
        st.tuples(st.sampled_from(FRAGMENTS), st.sampled_from([" ", " ", ", ", "\n", ""])),
        max_size=7,
    )
)
@settings(max_examples=1500)
def test_a_trigger_never_hides_a_finding(fragments):
    text = "".join(fragment + glue for fragment, glue in fragments)
    assert sorted(SCANNER(text)) == sorted(span for rule in RULES for span in rule.find(text))


REPEATED_UNITS = [
    "1",
    "1 ",
    "1.",
    "1-",
    "a@",
    "a.",
    "@a ",
    "A ",
    "Aa ",
    "1 Aa ",
    "1 Aa, ",
    "a:",
    "`",
    "born ",
]
REPEATED_UNITS += [
    "sk-",
    "eyJ",
    "GB82 ",
    "password:",
    "pin one ",
    "account no ",
    "路",
    "name is ",
    "http://",
    "www.",
    "ssn ",
    "Rua ",
    "é",
    " ",
]
REPEATED_UNITS += [
    "-----BEGIN PRIVATE KEY-----",
    "a@b.co ",
    "my name is Ab ",
    "1 Elm Road, ",
    "\n",
    "4111 ",
]


@pytest.mark.parametrize("unit", REPEATED_UNITS)
def test_scanning_takes_linear_time(unit):
    """Sixteen times the text would take 256 times as long in quadratic time."""

    def seconds(size):
        text, started = unit * (size // len(unit)), time.process_time()
        for rule in RULES:
            list(rule.find(text))
        detected(text, all_types=True)
        return time.process_time() - started

    assert seconds(16_000) < 80 * max(seconds(1_000), 0.002)
