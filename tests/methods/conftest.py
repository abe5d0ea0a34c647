"""Each method's tests are in a folder of its name, which is left out if the method is."""

from pathlib import Path

from headwater.settings.methods import installed_methods

collect_ignore = [
    folder.name
    for folder in Path(__file__).parent.glob("[a-z]*/")
    if folder.name not in installed_methods()
]
