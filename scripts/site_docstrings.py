"""A Griffe extension that fences the doctest at a docstring's end, which Markdown would take for a quotation."""

import griffe


class FencedDoctests(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text, prompt, example = obj.docstring.value.partition("\n\n>>> ")
            if prompt:
                obj.docstring.value = f"{text}\n\n```pycon\n>>> {example}\n```"
