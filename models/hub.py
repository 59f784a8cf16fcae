"""Pretrained networks, by their timm names."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset

from foveate.edge.errors import FoveateError


def configuration(name: str) -> Any:
    try:
        found = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known network with an unknown tag
        found = None
    if found is None:
        raise FoveateError(f"timm has no model named {name!r}. Try one such as resnet50.a1_in1k.")
    return found


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client's errors share no narrower base class
        raise FoveateError(
            f"Cannot download {name} from huggingface.co ({type(error).__name__}). Connect to "
            "the internet once, or copy a bundle or the hub's cache from another machine."
        ) from error


def create(name: str, size: tuple[int, int], pretrained: bool) -> Any:
    """The network for inputs of `size` (width, height)."""
    fixed = {"img_size": size[::-1]} if configuration(name).fixed_input_size else {}
    with downloading(name) if pretrained else nullcontext():
        return timm.create_model(name, pretrained=pretrained, exportable=True, **fixed).eval()


def patch_size(name: str) -> int:
    """What the sides of the network's input should be a multiple of."""
    embedding = getattr(create(name, configuration(name).input_size[1:], False), "patch_embed", 0)
    return int(getattr(embedding, "patch_size", (32,))[0])


def class_names(name: str) -> tuple[list[str], list[str]]:
    """A classifier's readable labels, and their WordNet ids where it has them."""
    found = configuration(name)
    if not found.num_classes:
        raise FoveateError(f"{name} has no classes: it is an encoder, not a classifier.")
    if (subset := infer_imagenet_subset(found.to_dict())) is None:
        return list(found.label_names or map(str, range(found.num_classes))), []
    info = ImageNetInfo(subset)
    names = [info.index_to_description(index).split(", ") for index in range(found.num_classes)]
    # The first name will do, except where two classes share it.
    uses = Counter(synonyms[0].casefold() for synonyms in names)
    labels = [", ".join(n[:2]) if uses[n[0].casefold()] > 1 else n[0] for n in names]
    return labels, list(info.label_names())
