"""YAML without its surprises: every scalar stays text, and no key may repeat."""

from collections import ChainMap
from pathlib import Path
from typing import Any

import yaml

from mcrun.errors import InputError, shown
from mcrun.parsers import NUMERAL, Text

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 300_000  # counted with aliases expanded

NULLS = ("~", "null", "Null", "NULL")


class Document:
    """A parsed YAML document. Its `value` is made of dicts, lists, Text and None.

    Errors call it by its `name`, and the paths in it are relative to `base`.
    """

    def __init__(self, source: bytes | str, name: str, base: Path) -> None:
        self.name, self.base = name, base
        self.lines: dict[str, int] = {}  # of the top-level keys
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        self._events = yaml.parse(source, loader)
        try:
            self.value = self._only_document()
        except yaml.MarkedYAMLError as error:
            raise self._error(
                error.problem_mark,
                f"this isn't valid YAML: {error.problem} {error.context or ''}".strip()
                + ". Check the indentation (spaces, not tabs), brackets and quotes.",
            ) from None
        except (yaml.YAMLError, UnicodeError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{name} isn't plain text ({reason}). Save it as UTF-8.") from None

    def _only_document(self) -> Any:
        value, documents = None, 0
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                content = self._node(next(self._events), 0)
                if content != "":
                    value, documents = content, documents + 1
                if documents > 1:
                    raise self._error(event.start_mark, "a second document begins. Keep one.")
        return value

    def _node(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._error(event.start_mark, f"nested past the limit of {MAX_DEPTH} levels.")
        before, value = self._values, None
        self._values += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event.start_mark, f"*{event.anchor} isn't defined above.")
            value, size = self._anchors[event.anchor]
            self._values += size
        elif event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._error(event.start_mark, f"the tag {shown(event.tag)} isn't supported.")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, depth + 1) for item in self._children()]
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth)
        elif event.style or event.value not in NULLS:
            value = Text.at(event.value, self.base, quoted=bool(event.style or event.tag))
        if self._values > MAX_VALUES:
            raise self._error(
                event.start_mark,
                f"more than the limit of {MAX_VALUES:,} values, with aliases expanded. "
                "Put a large model in a table file.",
            )
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._children():
            key = self._node(event, depth + 1)
            if not isinstance(key, str):
                raise self._error(event.start_mark, "a key must be a single word.")
            if key in mapping:
                raise self._error(event.start_mark, f"{shown(key)} is given twice. Keep one.")
            mapping[key] = self._node(next(self._events), depth + 1)
            if depth == 0:
                self.lines[key] = event.start_mark.line + 1
        merged = mapping.get("<<")
        merged = merged if isinstance(merged, list) else [merged]
        if not all(isinstance(other, dict) for other in merged):
            return mapping
        del mapping["<<"]
        return dict(ChainMap(mapping, *merged))

    def _children(self) -> Any:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _error(self, mark: Any, problem: str) -> InputError:
        return InputError(f"{self.name}, line {mark.line + 1}: {problem}")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# Text that looks like a number to `Document` must be quoted, also where PyYAML sees none (1e6).
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", NUMERAL, list("-+.0123456789"))


def _as_typed(dumper: Any, text: Text) -> Any:
    """Writes unquoted text without quotes, whatever PyYAML takes it for."""
    plain = not text.quoted and text not in (*NULLS, "")
    tag = dumper.resolve(yaml.ScalarNode, str(text), (plain, False))
    return dumper.represent_scalar(tag, str(text))


_Dumper.add_representer(Text, _as_typed)


def to_yaml(value: Any) -> str:
    """Returns a mapping as YAML, with its keys in their order."""
    flat = not any(isinstance(item, dict | list) for item in value.values())
    return yaml.dump(
        value,
        Dumper=_Dumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=False if flat else None,
        width=100,
    )
