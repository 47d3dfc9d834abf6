"""The class codes in samples and digests: twice the class index, plus a bit for a novel input."""

from collections.abc import Mapping, Sequence

from fuzzymote_math.protocol.readings import NOVEL_BIT

# Sample counts by model id and class code.
type ClassCounts = dict[tuple[int, int], int]


def get_class_name(class_names: Mapping[int, Sequence[str]], model_id: int, class_code: int) -> str:
    """Return the name of `class_code` for `model_id`, from `class_names` by model id.

    The classes of a model that site.db lacks are numbered, until `pull` fetches it.
    """
    names, class_index = class_names.get(model_id, ()), class_code >> 1
    return names[class_index] if class_index < len(names) else f"class {class_index + 1}"


def is_novel(class_code: int) -> bool:
    """Return whether `class_code` marks its sample as novel."""
    return bool(class_code & NOVEL_BIT)
