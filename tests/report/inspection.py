"""What a reader would see in a figure."""

import itertools

from matplotlib.text import Text

from slurmbench._report import figures


def drawn(part):
    """The part's figures by name, laid out."""
    with figures.style():
        found = [each for each in figures.drawings(part, figures.Painter([part], []).looks) if each]
        for drawing in found:
            drawing.figure.draw_without_rendering()
    assert len({drawing.name for drawing in found}) == len(found)
    return {drawing.name: drawing for drawing in found}


def texts(figure):
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text().strip()]


def flaws(figure):
    """Labels that overlap or leave the figure, and a figure with nothing in it."""
    boxes = [(text.get_text(), text.get_window_extent().padded(-1)) for text in texts(figure)]
    found = [
        f"{one!r} overlaps {other!r}"
        for (one, a), (other, b) in itertools.combinations(boxes, 2)
        if a.overlaps(b)
    ]
    found += [
        f"{text!r} is cut off"
        for text, box in boxes
        if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max))
    ]
    return found + ["empty"] * (not any(axes.has_data() for axes in figure.axes))
