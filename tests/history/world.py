"""The oracle of the history test: who wrote what, in which file, and who has asked for what.

It knows nothing of how Headwater stores or finds anything.
"""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from support import row

FOLDERS = ("desk", "shop")  # one for each source
SPELLINGS = {"number": int, "text": str, "float": "{}.0".format, "exponent": "{:.2E}".format}
BLANKS = (None, "", "deleted-user")


class Person(NamedTuple):
    """An author. Both sources use the same numbers, for different people."""

    folder: str
    number: int

    @property
    def marker(self):
        return f"zq{self.folder}{self.number}x"


PEOPLE = [Person(folder, number) for folder in FOLDERS for number in (101, 102, 103, 104)]


@dataclass(frozen=True)
class Message:
    author: Person
    serial: int
    written_id: object  # as the file has it

    @property
    def text(self):
        return f"{self.author.marker} {self.serial}?"

    def as_row(self, id_field):
        replies = f"Gladly, here is {self.serial}.", f"No. Stop asking {self.serial}!"
        # Three weeks in no order, so that many rows come late. Some have no date.
        day = f"2025-03-{3 + 7 * (self.serial % 3):02}" if self.serial % 7 else None
        return row(self.text, *replies, day=day, **{id_field: self.written_id})


@dataclass
class Source:
    name: str
    id_field: str = "who"
    spelling: str = "number"


@dataclass
class Reading:
    """What Headwater last read. A file that was rotated away keeps its place."""

    sources: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)


@dataclass
class World:
    sources: dict = field(default_factory=lambda: {name: Source(name) for name in FOLDERS})
    files: dict = field(default_factory=dict)  # the messages on disk, by path
    last_read: Reading = field(default_factory=Reading)
    ever_read: set = field(default_factory=set)  # the texts that Headwater has seen with their id
    requests: dict = field(default_factory=dict)  # (kind, person) of the open ones, by id
    erased: set = field(default_factory=set)
    blanked: set = field(default_factory=set)  # the people whose ids were removed upstream
    on_hold: set = field(default_factory=set)  # the messages that nothing may delete
    serial: int = 0

    def write(self, path, authors):
        self.files[path] = [self._message(author) for author in authors]

    def respell(self, folder, spelling):
        self.sources[folder].spelling = spelling
        self._change_ids(
            lambda m: m.author.folder == folder and m.written_id not in BLANKS,
            lambda m: SPELLINGS[spelling](m.author.number),
        )

    def blank(self, person, placeholder):
        """Remove a person's id upstream. A row that was never read with it is nobody's."""
        self.blanked.add(person)
        self._change_ids(
            lambda m: m.author == person and m.text in self.ever_read, lambda _: placeholder
        )

    def read(self):
        files = self.last_read.files | self.files
        self.last_read = Reading(deepcopy(self.sources), deepcopy(files))
        self.ever_read |= {message.text for messages in files.values() for message in messages}
        self.update_holds()

    def erase(self, people):
        self.erased |= people
        self.requests = {
            r: request for r, request in self.requests.items() if request[1] not in people
        }

    def has_new_id_fields(self):
        read = self.last_read.sources
        return any(s.id_field != read[folder].id_field for folder, s in self.sources.items())

    def update_holds(self):
        protected = self.asking("restrict", "legal_hold")
        stored = self.on_hold | set(self.kept())
        self.on_hold = {message for message in stored if message.author in protected}

    def asking(self, *kinds):
        return {person for kind, person in self.requests.values() if kind in kinds}

    def kept(self):
        """List the messages that `raw` must have."""
        messages = (m for messages in self.last_read.files.values() for m in messages)
        return [message for message in messages if message.author not in self.erased]

    def usable(self):
        """List the messages that models may learn from."""
        barred = self.asking("erase", "restrict")
        return [message for message in self.kept() if message.author not in barred]

    def _message(self, author):
        self.serial += 1
        spell = SPELLINGS[self.sources[author.folder].spelling]
        return Message(author, self.serial, spell(author.number))

    def _change_ids(self, applies, new_id):
        for path, messages in self.files.items():
            self.files[path] = [
                replace(m, written_id=new_id(m)) if applies(m) else m for m in messages
            ]
