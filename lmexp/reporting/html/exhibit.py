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

from lmexp.reporting.figures.style import explanations, render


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


# Each is true of every such figure. A panel adds sentences on the marks that only some have.
_CAPTIONS = {
    Topic.FINDER: "The loss on training words, in nats, as the learning rate rises in a short run.",
    Topic.SERIES: "The champion's score after each challenge.",
    Topic.KEYS: "Each point is the score of one configuration.",
    Topic.FRONTIER: "Each point is the score of one configuration.",
    Topic.FORECAST: (
        "The cross is what the same method makes of the largest size, from the smaller ones."
    ),
    Topic.LEARNING: "The loss as training goes on.",
    Topic.HISTORIES: "The course of the recommended configuration, and of the best of any others.",
    Topic.PLATEAU: "The score at each value of the key, and the differences between the values.",
    Topic.HEATMAPS: "Each cell is at the best of any other varied setting.",
    Topic.ACTIVATIONS: "Each layer's outputs. A tanh that piles up at ±1 is saturated, and slow.",
    Topic.GRADIENTS: (
        "The loss's gradient at those outputs. If the curves differ, layers learn unequally fast."
    ),
    Topic.UPDATES: "How far one step moves each tensor. The dotted line is 0.001, a rule of thumb.",
    Topic.DIAGNOSTICS: "How the hidden layers fare. Each activation shows its best deepest run.",
    Topic.EMBEDDINGS: (
        "The vector that the recommended run learned for each token. Alike ones lie close."
    ),
}
_CAPTIONS_OF_SCRIPTS = {Topic.LEARNING: "Every value that the script gave."}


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
    caption: tuple[str, ...]  # the whole figure's, and then the panel's own sentences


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
            caption = (self.caption, *explanations(panel))
            pictures.append(Picture(panel.axes[0].get_title("left"), png, caption))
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
        sentences = [sentence for picture in self.pictures for sentence in picture.caption]
        return " ".join(dict.fromkeys(sentences))


def galleries(exhibits: Iterable[Exhibit]) -> list[Gallery]:
    """Give each figure a gallery of its own."""
    return [Gallery(exhibit.pictures) for exhibit in exhibits]
