"""The names under which weights are stored in runs and bundles.

Stored names are a format, and Python attributes are not. So each method has a table from the one
to the other. To rename an attribute, change its key there and leave the stored name as it is.
"""

from collections.abc import Mapping

from torch import Tensor, nn

from conceptlens.errors import InvalidData

_FOREIGN = "pretrained"
"""Below this word, weights keep the names that their publisher gave them."""

_TORCHS_OWN = {
    *("weight", "bias", "running_mean", "running_var", "num_batches_tracked"),
    *("parametrizations", "original", "_u", "_v"),
}


class WeightNames:
    def __init__(self, *unchanged: str, **renamed: str) -> None:
        """Each stored word: alone if its attribute has that name too, or as `attribute="word"`."""
        self.table = {word: word for word in unchanged} | renamed

    def stored_name(self, path: str) -> str:
        """For a key of a module's `state_dict`."""
        words = []
        for attribute in path.split("."):
            if attribute.isdigit() or attribute in _TORCHS_OWN or _FOREIGN in words:
                words.append(attribute)
            elif attribute in self.table:
                words.append(self.table[attribute])
            else:
                raise KeyError(f"The attribute {attribute!r} of {path} has no stored name yet.")
        return ".".join(words)

    def dump(self, module: nn.Module, prefix: str = "") -> dict[str, Tensor]:
        """The module's weights under their stored names."""
        state = module.state_dict()
        return {prefix + self.stored_name(path): tensor for path, tensor in state.items()}

    def load(self, module: nn.Module, stored: Mapping[str, Tensor], prefix: str = "") -> None:
        """Undoes `dump`. Tensors that aren't the module's are ignored."""
        state = {}
        for path in module.state_dict():
            name = prefix + self.stored_name(path)
            if name not in stored:
                raise InvalidData(f"The stored weights lack {name}.")
            state[path] = stored[name]
        module.load_state_dict(state)
