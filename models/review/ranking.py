"""Groups look-alikes, and ranks the groups by what their answers would teach."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from foveate.edge.tracking.visits import EMPTY_LABELS
from foveate.models.folders import class_key
from foveate.models.review.items import Item

LARGEST_GROUP = 30
LOOK_ALIKE = 0.8  # the cosine of centred features
# Between these probabilities of being empty, a frame is asked about alone: its burst cannot say.
SHOWS_SOMETHING, SHOWS_NOTHING = 0.3, 0.8
Group = list[int]  # indices of items


def _emptiness(item: Item) -> float:
    return sum(chance for label, chance in item.guesses.items() if class_key(label) in EMPTY_LABELS)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-9)


class Ranking:
    """Uncertainty sampling, weighted by a group's size and its distance from what is answered."""

    def __init__(self, items: Sequence[Item], answers: Mapping[str, str]) -> None:
        """`answers` has the label of each key that is answered, and may change between calls."""
        self._items, self._answers = items, answers
        features = np.array([item.features for item in items], np.float32)
        self._features = _unit(features - features.mean(0) * (1 - 1 / len(items) ** 0.5))
        self._doubt = np.array([1 - max(item.guesses.values(), default=0) for item in items])
        self._guesses = np.array([next(iter(item.guesses), item.label) for item in items])
        emptiness = np.array(list(map(_emptiness, items)))
        self._is_empty = emptiness >= SHOWS_NOTHING
        self._is_alone = (emptiness > SHOWS_SOMETHING) & ~self._is_empty
        self._nearest: dict[str, np.ndarray] = {}  # each item's likeness to those of a label
        self._counted: set[int] = set()
        self._skips = np.zeros(len(items))
        self._runs = self._bursts()

    def _bursts(self) -> np.ndarray:
        """The number of each item's run: the frames of its burst that have the same guess."""
        runs: dict[tuple, int] = {}
        facts = zip(self._items, self._guesses, self._is_alone, strict=True)
        keys = ((item.burst, guess, is_alone and item.key) for item, guess, is_alone in facts)
        return np.array([runs.setdefault(key, len(runs)) for key in keys])

    def _open(self) -> np.ndarray:
        """Which items have no answer. Takes in the answers that are new."""
        is_open = np.array([item.key not in self._answers for item in self._items])
        answered = set(np.flatnonzero(~is_open).tolist())
        if not answered >= self._counted:  # some were undone
            self._nearest, self._counted = {}, set()
        by_label = defaultdict(list)
        for index in answered - self._counted:
            by_label[self._answers[self._items[index].key]].append(index)
        for label, rows in by_label.items():
            for part in np.array_split(rows, len(rows) // 256 + 1):
                likeness = (self._features @ self._features[part].T).max(1)
                self._nearest[label] = np.maximum(likeness, self._nearest.get(label, 0))
        self._counted = answered
        return is_open

    def next_group(self) -> Group:
        """Empty once all are answered."""
        if not (is_open := self._open()).any():
            return []
        known = np.max([0 * self._doubt, *self._nearest.values()], axis=0)
        taught = Counter(self._answers.values())
        rarity = np.array([1 + taught[guess] for guess in self._guesses.tolist()]) ** -0.25
        worth = (0.3 + self._doubt) * (1.1 - known) * rarity * 1e-3**self._skips * is_open
        sizes = np.bincount(self._runs, is_open).clip(1)
        run = (np.bincount(self._runs, worth) / sizes * sizes.clip(max=10) ** 0.7).argmax()
        return self._with_look_alikes(np.flatnonzero(is_open & (self._runs == run)), is_open)

    def _with_look_alikes(self, first: np.ndarray, is_open: np.ndarray) -> Group:
        """Other runs join whole, the most alike first."""
        likeness = self._features @ _unit(self._features[first].mean(0))
        # Whatever their sites, one key says that all are empty.
        is_alike = self._is_empty.copy() if self._is_empty[first[0]] else likeness >= LOOK_ALIKE
        is_alike &= ~(self._is_alone | self._is_alone[first[0]])
        is_alike &= is_open & (self._guesses == self._guesses[first[0]])
        is_alike &= self._skips == self._skips[first[0]]
        whole = np.bincount(self._runs, is_alike) >= np.bincount(self._runs, is_open) / 2
        group = first[:LARGEST_GROUP].tolist()
        others = np.flatnonzero(is_alike & whole[self._runs] & (self._runs != self._runs[first[0]]))
        for run in dict.fromkeys(self._runs[others[np.argsort(-likeness[others])]].tolist()):
            members = np.flatnonzero(is_open & (self._runs == run)).tolist()
            if len(group) + len(members) > LARGEST_GROUP:
                break
            group += members
        return group

    def skip(self, group: Collection[int]) -> None:
        """They come back after all others."""
        self._skips[list(group)] += 1

    def suggestions(self, group: Group) -> list[str]:
        """By the model, and by the answers that their look-alikes were given."""
        scores = defaultdict[str, float](float)
        for index in group:
            for label, chance in self._items[index].guesses.items():
                scores[label] += chance / len(group)
        for label, likeness in self._nearest.items():
            scores[label] += 2 * float(likeness[group].mean()) ** 3
        return sorted(scores, key=lambda label: -scores[label])
