"""Retires CLAP concepts. The others keep their meaning, for the encoder isn't touched."""

import numpy as np
import torch

from conceptlens.bundle.manifest import Manifest, Task
from conceptlens.errors import InvalidData
from conceptlens.util.progress import Reporter

from ...core.feedback import Feedback, Retire, Rule
from ...core.heads import Comparison, compare_heads, fit_head
from ...core.method import Revision
from ...core.run import Run, load_weights
from ...data.cache import Cache
from .config import ClapTraining
from .editor_stage import inherited_editor
from .model import Clap, new_model
from .standard import StandardClap


def _refit_head(model: Clap, cache: Cache, task: Task) -> StandardClap:
    clap = StandardClap(model, cache)
    fitted = fit_head(clap.training_codes.numpy(), cache.targets[cache.rows("train")], task)
    weights, biases = (torch.tensor(each.astype(np.float32)) for each in fitted)
    model.head.weight[:] = weights @ clap.select / clap.spread
    model.head.bias[:] = biases - model.head.weight @ clap.mean
    return clap


class ClapRevision(Revision[ClapTraining]):
    def __init__(self, feedback: Feedback, manifest: Manifest) -> None:
        self.retired: set[str] = set()
        super().__init__(feedback, manifest)

    def add(self, rule: Rule) -> str:
        if not isinstance(rule, Retire):
            raise self.refusal()
        self.index_of(rule.concept)
        self.retired.add(rule.concept)
        if len(self.retired) == len(self.manifest.concepts):
            raise InvalidData("no concept would be left.")
        return f"retire {rule.concept}"

    @torch.no_grad()
    def carry_out(
        self, run: Run[ClapTraining], cache: Cache, device: torch.device, reporter: Reporter
    ) -> Comparison:
        task = run.record.task
        inherited = run.inherited()
        model = new_model(run).eval()
        load_weights(model, inherited, prefix="clap.model.")
        val = cache.labelled("val")
        latents = torch.cat([model.encode(images)[0].mean for images in cache.batches(val)])
        _refit_head(model, cache, task)  # or the refit would count as the feedback's effect
        before = model.classify(latents)

        mix = model.decoder.mix
        for latent in sorted(int(id.removeprefix("c")) for id in self.retired):
            model.active[latent] = 0
            # The decoder goes on as if the concept were at its mean.
            mix.bias.data += mix.weight[:, latent] * inherited["clap.mean"][latent]
        clap = _refit_head(model, cache, task)
        run.save("model", "best", model.state_dict())
        if editor := inherited_editor(run, clap):
            run.save("editor", "best", editor)
        after = model.classify(latents)
        heads = compare_heads(before.numpy(), after.numpy(), cache.targets[val], task)
        return [("Concepts", len(self.manifest.concepts), len(clap.live)), *heads]
