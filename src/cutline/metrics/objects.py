"""Objects that a caption names and no reference does, after CHAIR (Rohrbach et al., 2018).

CHAIR also asks COCO's outlines what is in a picture. This asks only the references.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from cutline.metrics.statistics import Statistics

# COCO's 80 kinds of object, one between bars, with the words that name each.
_OBJECTS = """
person, people, man, men, woman, women, boy, girl, child, children, kid, baby, toddler, teenager,
adult, guy, lady, gentleman, someone, player, skier, surfer, skateboarder, snowboarder, rider,
cyclist, biker, batter, catcher, umpire, worker, chef, officer, policeman, soldier, passenger,
pedestrian, student, mother, father, bride, groom, crowd, family |
bicycle, bike | car, taxi, suv, van, jeep, automobile | motorcycle, motorbike, motor bike, scooter,
moped, dirt bike | airplane, plane, jet, aircraft, airliner, jetliner, aeroplane | bus |
train, locomotive, tram, trolley, train car | truck, pickup, lorry, firetruck |
boat, ship, sailboat, canoe, kayak, ferry, yacht | traffic light, traffic signal, stoplight,
stop light | hydrant | stop sign | parking meter | bench |
bird, seagull, gull, pigeon, duck, goose, geese, swan, parrot, owl, eagle | cat, kitten, kitty |
dog, puppy | horse, pony, foal | sheep, lamb, ram | cow, cattle, bull, calf, calves, ox, oxen |
elephant | bear | zebra | giraffe | backpack, rucksack | umbrella, parasol | handbag, purse |
tie, necktie | suitcase, luggage | frisbee | ski | snowboard | ball | kite | bat | glove, mitt |
skateboard, skate board | surfboard, surf board | racket, racquet | bottle |
wine glass, glass of wine, wineglass | cup, mug | fork | knife, knives | spoon | bowl | banana |
apple | sandwich, burger, hamburger, cheeseburger | oranges | broccoli | carrot | hot dog, hotdog |
pizza | donut, doughnut | cake, cupcake | chair, stool, armchair | couch, sofa |
potted plant, houseplant | bed | table, desk | toilet, urinal | tv, television, monitor |
laptop, computer | mouse, mice | remote, controller | keyboard | phone, cellphone, smartphone |
microwave | oven, stove | toaster | sink | refrigerator, fridge | book | clock | vase | scissors |
teddy bear, teddy, stuffed animal, stuffed bear | hair dryer, hair drier, blow dryer |
toothbrush, tooth brush
"""
_LONGEST_NAME = 3
_YOUNG_OR_GROWN = ("baby", "adult", "mother", "passenger")  # As in "a baby elephant".


def invention(captions: Sequence[str], references: Sequence[Sequence[str]]) -> Statistics:
    """Of tokenised English text."""
    invents = [
        bool(objects_in(caption).difference(*map(objects_in, own)))
        for caption, own in zip(captions, references, strict=True)
    ]
    return Statistics.mean_of("invented", np.array(invents, float))


def objects_in(caption: str) -> set[str]:
    """The longest name wins, so a hot dog is no dog."""
    words, kinds, found, at = caption.split(), _kinds(), set(), 0
    while at < len(words):
        for length in range(_LONGEST_NAME, 0, -1):
            if kind := kinds.get(" ".join(words[at : at + length])):
                break
        describes_the_next = (
            words[at] in _YOUNG_OR_GROWN and " ".join(words[at + 1 : at + 2]) in kinds
        )
        if kind and not describes_the_next:
            found.add(kind)
        at += length
    return found


@cache
def _kinds() -> dict[str, str]:
    kinds: dict[str, str] = {}
    for line in _OBJECTS.split("|"):
        names = [" ".join(name.split()) for name in line.split(",")]
        for name in names:
            plural = name + "es" if name.endswith(("s", "x", "ch", "sh")) else name + "s"
            kinds |= dict.fromkeys((name, plural, plural.replace("ys", "ies")), names[0])
    return kinds
