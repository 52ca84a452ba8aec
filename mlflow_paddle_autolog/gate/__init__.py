"""The gate that all must pass which a training publishes without the script having handed it over.

`Recording` is the only way from a training to its journal, and sends params, tags and files
through here. Settings have names, and `credentials` judges them by those. A command line, a line
of source code and a URL's path have none, so only what is known to be harmless is kept of them.
"""

from .command_line import public_command
from .errors import public_error
from .files import clean_files
from .texts import GrowingText, masker, public_settings, public_text

__all__ = [
    "GrowingText",
    "clean_files",
    "masker",
    "public_command",
    "public_error",
    "public_settings",
    "public_text",
]
