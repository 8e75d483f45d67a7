"""A figure as the page holds it: with a caption and a place, and cut into pictures."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property
from io import BytesIO
from typing import NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from lmexp.reporting.figures.style import render


class Topic(StrEnum):
    """What a figure shows. The value is part of its file's name."""

    FINDER = auto()
    SERIES = auto()
    KEYS = auto()
    FRONTIER = auto()
    FORECAST = auto()
    LEARNING = auto()
    HISTORIES = auto()
    PLATEAU = auto()
    HEATMAPS = auto()
    ACTIVATIONS = auto()
    GRADIENTS = auto()
    UPDATES = auto()
    DIAGNOSTICS = auto()
    EMBEDDINGS = auto()


_CAPTIONS = {
    Topic.FINDER: "The loss on training words, in nats, as the learning rate rises in a short run.",
    Topic.SERIES: "Each challenger, below or above the champion by its gain, with its interval.",
    Topic.KEYS: (
        "A point is a configuration's mean over its seeds, and a bar spans them. A line takes the "
        "best rate at each value; the grey dots are the other configurations."
    ),
    Topic.FRONTIER: "A line against cost joins the configurations that nothing cheaper beats.",
    Topic.FORECAST: (
        "The cross is what the same method makes of the largest size, from the smaller ones."
    ),
    Topic.LEARNING: (
        "Dashes are the loss on training words. A wide gap means that the model memorises."
    ),
    Topic.HISTORIES: (
        "A line is the mean over a configuration's seeds, and its band spans them. The first is "
        "the recommended one, and the others are the best of the rest."
    ),
    Topic.PLATEAU: (
        "NLL against the key, with 90% intervals over seeds. The bars on the differences also "
        "count the finite validation set."
    ),
    Topic.HEATMAPS: (
        "Each cell is the mean over seeds, at the best of any other varied setting. A model "
        "overfits when it beats a smaller one by more than ε on training words but not on "
        "validation."
    ),
    Topic.ACTIVATIONS: "Each layer's outputs. A tanh that piles up at ±1 is saturated, and slow.",
    Topic.GRADIENTS: (
        "The loss's gradient at those outputs. Layers far apart learn at unequal speeds."
    ),
    Topic.UPDATES: "How far one step moves each tensor. The dotted line is 0.001, a rule of thumb.",
    Topic.DIAGNOSTICS: "The hidden layers' health, in the best of each activation's deepest runs.",
    Topic.EMBEDDINGS: (
        "The vector that the recommended run learned for each token. Alike ones lie close."
    ),
}
_CAPTIONS_OF_SCRIPTS = {
    Topic.LEARNING: "Every value that the script gave, as a mean in a band that spans the seeds.",
    Topic.PLATEAU: "The score against the key, with 90% intervals over seeds.",
}


class Place(Enum):
    """The part of the page that a figure belongs in. All but the answer are folded away."""

    ANSWER = auto()
    TRAINING = auto()
    EVIDENCE = auto()
    INSIDE = auto()


class Picture(NamedTuple):
    """One panel of a figure."""

    title: str
    png: str  # in base 64
    caption: str  # the whole figure's


@dataclass(eq=False)
class Exhibit:
    """A figure that is drawn when it is first needed, and only once."""

    topic: Topic
    place: Place
    draw: Callable[[], Figure]
    suffix: str = ""  # tells its file from others of the same topic
    word_list: str = ""  # which of a sweep's several word lists it shows
    of_script: bool = False

    @property
    def name(self) -> str:
        return f"{self.topic}-{self.suffix}" if self.suffix else str(self.topic)

    @property
    def caption(self) -> str:
        caption = _CAPTIONS[self.topic]
        if self.of_script:
            caption = _CAPTIONS_OF_SCRIPTS.get(self.topic, caption)
        return f"{self.word_list}: {caption}" if self.word_list else caption

    @cached_property
    def figure(self) -> Figure:
        return self.draw()

    @cached_property
    def _image(self) -> Image.Image:
        return Image.open(BytesIO(render(self.figure, "tiff")))  # TIFF takes no time to compress.

    def file(self, form: str) -> bytes:
        if form == "png":
            return _png(self._image)
        return render(self.figure, form)

    @cached_property
    def pictures(self) -> list[Picture]:
        """Cut the figure into its panels, which can then stack on a phone and stay legible."""
        width, height = self._image.size
        pictures = []
        for panel in self.figure.subfigs:
            if not panel.axes:
                continue
            # Matplotlib measures up from the bottom, and Pillow down from the top.
            left, bottom, right, top = panel.bbox_relative.extents
            box = (left * width, (1 - top) * height, right * width, (1 - bottom) * height)
            png = base64.b64encode(_png(self._image.crop(box))).decode()
            pictures.append(Picture(panel.axes[0].get_title("left"), png, self.caption))
        return pictures


def _png(image: Image.Image) -> bytes:
    content = BytesIO()
    image.convert("RGB").save(content, "png")
    return content.getvalue()


class Gallery(NamedTuple):
    """Pictures that are shown together, above their captions."""

    pictures: list[Picture]

    @property
    def caption(self) -> str:
        distinct = dict.fromkeys(picture.caption for picture in self.pictures)
        return " ".join(distinct)


def galleries(exhibits: Iterable[Exhibit]) -> list[Gallery]:
    """Give each figure a gallery of its own."""
    return [Gallery(exhibit.pictures) for exhibit in exhibits]
