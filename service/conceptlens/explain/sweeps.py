"""Sweeps: one concept, or one style latent, set to each of several values while all else stays."""

from dataclasses import dataclass

import numpy as np

from ..choices import Span
from ..concepts.domains import Choices, Interval
from ..errors import Unsupported
from ..runtime.encoders import Encoding
from ..runtime.model import Model
from ..util.arrays import Floats

_POSTERIOR_DEVIATIONS = 3  # the paper's sweep
_STYLE = Interval(-2.33, 2.33)  # the 1st to 99th percentile of the standard normal prior


@dataclass(frozen=True)
class Sweep:
    current: float
    """The image's own value."""
    values: list[float]
    variants: Encoding
    """A row for each value."""


def _style_ids(model: Model) -> list[str]:
    """Only CLAP's style latents have a prior, and so a range."""
    count = model.need_painter().styles if model.id.kind == "clap" else 0
    return [f"s{index}" for index in range(count)]


def sweep_ids(model: Model, wanted: str | None) -> list[str]:
    """Return what to sweep. None is all that can be drawn, and `style` is every style latent."""
    drawable, styles = model.need_painter().concepts, _style_ids(model)
    if not wanted:
        return [id for id in model.concepts.ids if id in drawable]
    if wanted == "style" and styles:
        return styles
    if wanted not in styles and model.concepts.get(wanted).id not in drawable:
        raise Unsupported(f"This model can't draw {wanted}. Its what-ifs give the numbers.")
    return [wanted]


def sweep_length(model: Model, id: str, steps: int) -> int:
    is_concept = id in model.concepts.ids
    return (
        len(model.concepts.domains[model.concepts.index(id)].sweep(steps)) if is_concept else steps
    )


def _around(current: float, deviations: Floats | None, column: int) -> Interval:
    if deviations is None:
        raise Unsupported("This model's concepts have no posterior range.")
    reach = _POSTERIOR_DEVIATIONS * deviations[column]
    return Interval(current - reach, current + reach)


def sweep(model: Model, encoding: Encoding, id: str, steps: int, span: Span) -> Sweep:
    """Sweep one image's encoding over the training range, or over its own posterior."""
    if id not in model.concepts.ids:
        assert encoding.style is not None
        column = _style_ids(model).index(id)
        current = float(encoding.style[column])
        interval = (
            _STYLE if span == "population" else _around(current, encoding.style_deviation, column)
        )
        variants = encoding.with_codes(np.tile(encoding.code, (steps, 1)))
        assert variants.style is not None
        variants.style[:, column] = values = interval.sweep(steps)
        return Sweep(current, values, variants)
    index = model.concepts.index(id)
    domain, columns = model.concepts.domains[index], model.concepts.columns[index]
    current = model.concepts.values(encoding.code)[index]
    if span == "posterior":
        domain = _around(current, encoding.deviation, columns.start)
    values = domain.sweep(steps)
    codes = np.tile(encoding.code, (len(values), 1))
    codes[:, columns] = [domain.write(value, id) for value in values]
    return Sweep(current, values, encoding.with_codes(codes))


def followed(model: Model, index: int, asked: Floats, found: Floats) -> float:
    """Return the share of a sweep that the encoder finds, from its two ends' codes."""
    wanted, got = ([model.concepts.values(code)[index] for code in e] for e in (asked, found))
    if isinstance(model.concepts.domains[index], Choices):
        return float(np.mean(np.equal(wanted, got)))
    return (got[1] - got[0]) / (wanted[1] - wanted[0]) if wanted[1] != wanted[0] else 1.0
