"""The control that shows how much a row's place in its recording says about its label."""

import numpy as np

from wearfair.data.samples import Samples
from wearfair.fairness.scores import Ints

MOST_STRETCHES = 32


def by_position(known: Samples, asked: Samples) -> Ints:
    """The class of each row of `asked`, from the labels that other participants have at that place."""
    from sklearn.tree import DecisionTreeClassifier

    places, labels = known.places[known.y >= 0], known.y[known.y >= 0]
    tree = DecisionTreeClassifier(max_leaf_nodes=MOST_STRETCHES, min_samples_leaf=10, random_state=0)
    tree.fit(places[:, None], labels, sample_weight=np.bincount(labels)[labels] ** -0.5)
    return np.asarray(tree.predict(asked.places[:, None]), np.int64) if len(asked.y) else asked.y
