"""Reads a content policy's YAML."""

import os
from typing import Any

import yaml

from egressguard.contentguard.errors import ContentPolicyError

MAX_BYTES = 64 * 1024


class _Loader(yaml.BaseLoader):
    """Reads every scalar as text, and refuses the duplicate keys that PyYAML would let overwrite each other."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value!r}", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def read_policy_file(path: str | os.PathLike[str]) -> Any:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ContentPolicyError(f"{path}: the policy is larger than {MAX_BYTES} bytes")
        return yaml.load(content, _Loader)
    except OSError as error:
        raise ContentPolicyError(f"{path}: the policy can't be read: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ContentPolicyError(f"{path}:{line}: not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ContentPolicyError(f"{path}: byte {error.position}: {error.reason}; save the file as UTF-8") from None
    except RecursionError:
        raise ContentPolicyError(f"{path}: values are nested too deeply") from None
