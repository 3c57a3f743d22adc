"""Retires CLAP concepts. The others keep their meaning, for the encoder isn't touched."""

import numpy as np
import torch

from conceptlens.bundle.manifest import Task
from conceptlens.feedback import Plan
from conceptlens.progress import Reporter

from ..cache import Cache, to_tensor
from ..heads import Comparison, compare_heads, fit_head
from ..run import Run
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


@torch.no_grad()
def revise_clap(
    run: Run, cache: Cache, plan: Plan, device: torch.device, reporter: Reporter
) -> Comparison:
    model, task, val = new_model(run.record).eval(), run.record.task, cache.labelled("val")
    model.load_state_dict(run.inherited("clap.model."))
    latents = torch.cat([model.encode(to_tensor(each))[0].mean for each in cache.chunks(val)])
    count = len(_refit_head(model, cache, task).live)  # or the refit would count as the feedback's
    before, mix = model.classify(latents), model.decoder.mix
    for latent in {int(id[1:]) for id in plan.retired}:
        model.active[latent] = 0
        # The decoder goes on as if the concept were at its mean.
        mix.bias.data += mix.weight[:, latent] * run.inherited("clap.")["mean"][latent]

    clap = _refit_head(model, cache, task)
    run.save("model", "best", model.state_dict())
    if editor := inherited_editor(run, clap):
        run.save("editor", "best", {f"editor.{name}": each for name, each in editor.items()})
    after = model.classify(latents)
    heads = compare_heads(before.numpy(), after.numpy(), cache.targets[val], task)
    return [("Concepts", count, len(clap.live)), *heads]
