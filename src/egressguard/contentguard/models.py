"""A Hugging Face classifier as a detector's rule. This is the only module that uses transformers."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any

from egressguard.contentguard.errors import ModelError, Uninspectable
from egressguard.contentguard.records import Match
from egressguard.core.decision import Severity
from egressguard.core.locks import ForkSafeLock
from egressguard.core.recent import Recent

MAX_CHARACTERS = 256 * 1024  # of one value
MAX_TEXTS = 1000

_WINDOW_TOKENS = 256  # in a longer window, a short phrase is drowned by the text around it
_REMEMBERED_TEXTS = 2 * MAX_TEXTS  # so that redacting what was just inspected doesn't run the model again
_ENTITIES, _WHOLE_TEXT = "token-classification", "text-classification"
_TASKS = {"ForTokenClassification": _ENTITIES, "ForSequenceClassification": _WHOLE_TEXT}


class Model:
    """Loaded at first use. It serves one thread at a time, as its tokenizer requires."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        label: str | Iterable[str] | None,
        threshold: float,
        severity: Severity | None,
    ) -> None:
        if not isinstance(source, str | os.PathLike):
            raise TypeError(f"model must be a name or a folder, not {type(source).__name__}")
        self._source = os.path.expanduser(source)
        labels = [label] if isinstance(label, str) else list(label or ())
        if not all(isinstance(item, str) for item in labels):
            raise TypeError("label must be a string or a list of them")
        if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be a number from 0 to 1, not {threshold!r}")
        if missing := [name for name in ("transformers", "torch") if not find_spec(name)]:
            raise ModelError(f"a model needs {' and '.join(missing)}: run pip install 'egressguard[models]'")
        self._kinds, self._threshold, self._severity = set(map(_kind, labels)), threshold, severity
        self._pipeline: Any = None
        self._lock = ForkSafeLock()
        self._remembered: dict[bytes, list[Match]] = Recent(_REMEMBERED_TEXTS)

    def __call__(self, text: str, _name: str) -> list[Match]:
        self.load()
        data = text.encode(errors="replace")  # one character for each lone surrogate, which keeps the offsets
        digest = hashlib.sha256(data).digest()
        with self._lock:
            if digest not in self._remembered:
                find = self._entities if self._pipeline.task == _ENTITIES else self._windows
                self._remembered[digest] = list(find(data.decode())) if text.strip() else []
            return self._remembered[digest]

    def check_size(self, texts: list[str]) -> None:
        if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
            raise Uninspectable(f"a model reads at most {MAX_TEXTS:,} strings and {MAX_CHARACTERS:,} characters")

    def load(self) -> None:
        with self._lock:
            if self._pipeline is None:
                try:
                    self._pipeline = self._loaded()
                except Exception as error:
                    raise ModelError(f"the model {self._source} can't be used: {error}") from error

    def _loaded(self) -> Any:
        if self._source.startswith((".", os.sep)) and not os.path.isdir(self._source):
            raise ValueError("there is no such folder")
        from transformers import AutoConfig, pipeline

        config = AutoConfig.from_pretrained(self._source, trust_remote_code=False)
        tasks = [task for end, task in _TASKS.items() for name in config.architectures or () if name.endswith(end)]
        if not tasks:
            raise ValueError("it is neither a token classifier nor a text classifier")
        known = sorted(set(map(_kind, config.id2label.values())) - {"o"})
        if unknown := self._kinds.difference(known):
            raise ValueError(f"it has no label {min(unknown)!r}; choose from {', '.join(known)}")
        if tasks[0] == _WHOLE_TEXT and not self._kinds:
            raise ValueError(f"a text classifier needs the label that counts as a match, from {', '.join(known)}")
        loaded = pipeline(tasks[0], self._source, trust_remote_code=False)
        loaded.tokenizer.model_max_length = min(loaded.tokenizer.model_max_length, _WINDOW_TOKENS)
        return loaded

    @property
    def _overlap(self) -> int:
        return int(self._pipeline.tokenizer.model_max_length) // 4

    def _entities(self, text: str) -> Iterator[Match]:
        for entity in self._pipeline(text, aggregation_strategy="first", stride=self._overlap):
            kind = _kind(entity["entity_group"])
            if entity["score"] >= self._threshold and (kind in self._kinds or not self._kinds):
                yield Match(kind, self._severity or Severity.MEDIUM, int(entity["start"]), int(entity["end"]))

    def _windows(self, text: str) -> Iterator[Match]:
        windows = self._pipeline.tokenizer(
            text, truncation=True, stride=self._overlap, return_overflowing_tokens=True, return_offsets_mapping=True
        )
        for offsets in windows["offset_mapping"]:
            if not (spans := [(start, end) for start, end in offsets if end > start]):
                continue
            start, end = spans[0][0], spans[-1][1]
            for result in self._pipeline(text[start:end], top_k=None, truncation=True):
                if result["score"] >= self._threshold and _kind(result["label"]) in self._kinds:
                    yield Match(_kind(result["label"]), self._severity or Severity.HIGH, start, end)


def _kind(label: str) -> str:
    """`B-PER` and `I-PER` are both `per`."""
    return label.lower().removeprefix("b-").removeprefix("i-")
