"""An extension of Griffe, which reads the docstrings for the manual, that shows their examples as code."""

import re

import griffe

# As in doctest, an example runs from a prompt to the next blank line.
_EXAMPLE = re.compile(r"^ *>>> .*(?:\n.+)*", re.MULTILINE)


class FenceExamples(griffe.Extension):
    """Puts a code fence around each example, since Markdown would read its prompt as a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub("\n```pycon\n\\g<0>\n```", obj.docstring.value)
