"""Has the reference show a `@record` as the dataclass that it is, with its parameters."""

import griffe


class Records(griffe.Extension):
    def on_class_instance(self, *, cls, **_):
        for each in cls.decorators:
            if each.callable_path == "pantheon.core.records.record":
                each.value = griffe.ExprName("dataclasses.dataclass")
                cls.labels.add("dataclass")
