"""CLAP's concepts: continuous activations, in standard deviations from the training mean."""

from typing import Any

import numpy as np

from ..bundle.graphs import Floats
from ..choices import Span
from ..images import Pixels
from .concepts import ConceptSpace, Sweep
from .sessions import Arrays

_POSTERIOR_DEVIATIONS = 3  # the paper's sweep
_STYLE_RANGE = 2.33  # the 1st to 99th percentile of the standard normal prior


class ClapConcepts(ConceptSpace):
    usual_view = "image"
    unit = "Values are in standard deviations from the training mean."

    def encode(self, pixels: Pixels) -> Arrays:
        return self.graphs["encoder"](pixels=pixels)

    def describe(self, encoding: Arrays) -> list[dict[str, Any]]:
        described = [{"activation": value} for value in self.values(encoding["code"])]
        for concept, fields in zip(self.concepts, described, strict=True):
            if concept.scale:
                fields["value"] = concept.measured(fields["activation"])
        return described

    def values(self, code: Floats) -> list[float]:
        activations: list[float] = code.tolist()
        return activations

    def change(self, pixels: Pixels, encoding: Arrays, codes: Floats, styles: Floats) -> Floats:
        if "editor" not in self.graphs or (styles != encoding["style"]).any():
            return super().change(pixels, encoding, codes, styles)
        return self.graphs["editor"](
            pixels=np.repeat(pixels[None], len(codes), 0),
            old=np.tile(encoding["code"], (len(codes), 1)),
            new=codes,
        )["change"]

    def sweep(self, encoding: Arrays, concept: str, steps: int, span: Span) -> Sweep:
        """`concept` may also be a style latent: s0, s1..."""
        codes, styles = (np.tile(encoding[name], (steps, 1)) for name in ("code", "style"))
        style_ids = [f"s{index}" for index in range(styles.shape[1])]
        if concept in style_ids:
            index = style_ids.index(concept)
            column, deviation = styles[:, index], encoding["style_deviation"][index]
            low, high = -_STYLE_RANGE, _STYLE_RANGE
        else:
            index = self.index(concept)
            column, deviation = codes[:, index], encoding["deviation"][index]
            low, high = self.concepts[index].low, self.concepts[index].high
        current = float(column[0])
        if span == "posterior":
            low, high = (current + sign * _POSTERIOR_DEVIATIONS * deviation for sign in (-1, 1))
        column[:] = np.linspace(low, high, steps)
        return Sweep(concept, current, column.tolist(), codes, styles)

    def with_value(self, code: Floats, index: int, value: float) -> Floats:
        code, concept = code.copy(), self.concepts[index]
        code[index] = min(max(value, concept.low), concept.high)
        return code

    def nearest(self, code: Floats, directions: Floats, needed: Floats) -> Floats | None:
        """The least L1 change. A concept either stays as it is or ends inside its range."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        low, high = np.array([(each.low, each.high) for each in self.concepts]).T
        # The unknowns are each concept's rise, then its fall: zero, or between these bounds.
        least = np.concatenate([low - code, code - high]).clip(0)
        most = np.concatenate([high - code, code - low]).clip(0)
        solution = milp(
            np.ones(len(least)),
            constraints=LinearConstraint(np.hstack([directions, -directions]), needed),
            integrality=np.where(least > 0, 2, 0),  # 2 is "semi-continuous"
            bounds=Bounds(least, most),
        )
        if not solution.success:
            return None
        rise, fall = np.split(solution.x, 2)
        moved = np.abs(rise - fall) > 1e-6
        return np.where(moved, (code + rise - fall).clip(low, high), code).astype(np.float32)
