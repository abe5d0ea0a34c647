"""The steps from which Hypothesis builds histories."""

import shutil
from copy import deepcopy

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from history.harness import TRAINED, Harness, weights_of, write_sources
from history.world import BLANKS, FOLDERS, PEOPLE, SPELLINGS
from victims import attempt

folders, people = st.sampled_from(FOLDERS), st.sampled_from(PEOPLE)
numbers = st.lists(st.sampled_from([p.number for p in PEOPLE]), min_size=1, max_size=4)
choices = st.integers(0, 99)  # `pick` turns one into an element of whatever exists by then


def pick(options, choice):
    return sorted(options)[choice % len(options)]


class History(Harness):
    @initialize()
    def begin(self):
        self.note_weights()
        self.back_up()

    # What happens upstream. The project reads it at once, or only after further changes.

    @rule(folder=folders, authors=numbers, run=st.booleans())
    def add_a_file(self, folder, authors, run):
        self.write(f"{folder}/from-{self.world.serial}.jsonl", authors, run)

    @precondition(lambda self: self.later_files())
    @rule(choice=choices, authors=numbers, run=st.booleans())
    def overwrite_a_file(self, choice, authors, run):
        self.write(pick(self.later_files(), choice), authors, run)

    @precondition(lambda self: self.later_files())
    @rule(choice=choices, run=st.booleans())
    def rotate_a_file(self, choice, run):
        del self.world.files[pick(self.later_files(), choice)]
        self.changed("rotate", run)

    @rule(folder=folders, suffix=st.sampled_from(["", "-eu", "-2"]), run=st.booleans())
    def rename_a_source(self, folder, suffix, run):
        self.world.sources[folder].name = folder + suffix
        self.changed("rename", run)

    @rule(folder=folders, name=st.sampled_from(["who", "user", "account"]), run=st.booleans())
    def rename_the_id_field(self, folder, name, run):
        self.world.sources[folder].id_field = name
        self.changed("change field", run)

    @rule(folder=folders, spelling=st.sampled_from(list(SPELLINGS)), run=st.booleans())
    def respell_the_ids(self, folder, spelling, run):
        self.world.respell(folder, spelling)
        self.changed("respell", run)

    @precondition(lambda self: self.leavers())
    @rule(choice=choices, placeholder=st.sampled_from(BLANKS), run=st.booleans())
    def blank_a_leaver_s_id(self, choice, placeholder, run):
        self.world.blank(pick(self.leavers(), choice), placeholder)
        self.changed("blank", run)

    # What the privacy officer does.

    @rule(person=people, kind=st.sampled_from(["erase", "erase", "restrict", "legal_hold"]))
    def open_a_request(self, person, kind):
        if person not in self.world.erased:
            self.open(kind, person)
        self.count("open")

    @precondition(lambda self: self.cancellable())
    @rule(choice=choices)
    def cancel_a_request(self, choice):
        self.project.cancel_request(request := pick(self.cancellable(), choice))
        del self.world.requests[request]
        self.world.update_holds()
        self.count("cancel")

    @rule(person=people)
    def erase_somebody(self, person):
        self.read_if_people_changed()
        if person in self.world.asking("restrict", "legal_hold"):
            self.erase_despite_a_hold(person)
        else:
            self.erase(person)
            self.count("erase")

    @rule(person=people, kill_at=st.integers(1, 60))
    def kill_an_erasure_and_resume_it(self, person, kill_at):
        self.read_if_people_changed()
        if person not in self.world.asking("restrict", "legal_hold"):
            attempt(self.project, "erase", subject=self.subject(person), at=kill_at)
            self.erase(person)
            self.count("kill an erasure")

    @precondition(lambda self: self.world.asking("erase"))
    @rule()
    def complete_the_open_requests(self):
        self.read_if_people_changed()
        leavers = self.world.asking("erase")
        if leavers & self.world.asking("restrict", "legal_hold"):
            self.erase_despite_a_hold(min(leavers & self.world.asking("restrict", "legal_hold")))
        else:
            self.project.erase()
            self.note_erased(leavers)
            self.count("complete")

    # What the engineer does.

    @rule(kill_at=st.none() | st.integers(1, 30))
    def read_the_sources(self, kill_at):
        if kill_at:
            attempt(self.project, "run", "raw", at=kill_at)
            if self.project.status()["assets"]["raw"]["state"] == "fresh":
                self.world.read()
        else:
            self.read()
        self.count("kill a run" if kill_at else "read")

    @precondition(lambda self: self.has_models)
    @rule(kill_at=st.none() | st.integers(30, 300))
    def train(self, kill_at):
        if kill_at:
            attempt(self.project, "run", at=kill_at)
        self.project.run()
        self.world.read()
        self.note_weights()
        self.compare_with_a_fresh_project(self.world.usable(), TRAINED)
        self.count("train")

    @precondition(lambda self: self.has_models)
    @rule(choice=choices)
    def promote_a_version(self, choice):
        with self.may_refuse("may no longer be used|already"):
            self.project.promote(f"tiny-policy/{pick(self.registered(), choice)}", reason="A test")
        self.count("promote")

    @precondition(lambda self: self.has_models)
    @rule()
    def roll_back(self):
        with self.may_refuse("may no longer be used|no earlier champion|was deleted"):
            self.project.rollback()
        self.count("roll back")

    @precondition(lambda self: self.has_models)
    @rule(choice=choices)
    def copy_a_registry_version(self, choice):
        registry, number = self.registry(), pick(self.registered(), choice)
        copy = registry.copy_model_version(f"models:/tiny-policy/{number}", "prod")
        self.copies.append((copy.version, weights_of(registry, "prod", copy.version)))
        self.count("copy")

    @rule(keep=st.none() | st.integers(0, 1))
    def collect_garbage(self, keep):
        self.project.gc(keep=keep)
        self.count("gc")

    @rule()
    def back_up(self):
        shutil.rmtree(self.scratch / "backup", ignore_errors=True)
        shutil.copytree(self.home, self.scratch / "backup")
        self.backup = deepcopy((self.world, self.copies))

    @rule(over_the_top=st.booleans())
    def restore_the_backup(self, over_the_top):
        """Restore the backup over the project, or in place of all but the lock file."""
        now, (then, self.copies) = self.world, deepcopy(self.backup)
        if not over_the_top:
            shutil.rmtree(self.home)
        shutil.copytree(self.scratch / "backup", self.home, dirs_exist_ok=True)
        self.world = then
        then.serial = now.serial
        if over_the_top:
            then.sources, then.files, then.blanked = now.sources, now.files, now.blanked
        write_sources(self.project, then.sources, then.files)
        with self.may_refuse("The ledger is older than"):
            self.project.status()
            assert now.erased == then.erased, "the restored ledger lacks an erasure"
        self.repeat_requests(now)
        self.count("restore")
