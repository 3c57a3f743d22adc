"""Where a backbone's files come from: a folder, or one commit of a Hugging Face repository."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from conceptlens.errors import InvalidData, NotFound

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read when the library loads

DEFAULT_BACKBONE = "timm/mobilenetv3_small_100.lamb_in1k"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"

_TESTED_COMMITS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "microsoft/resnet-18": "65a5785d9156231087c481e0c7dd33a5ff6f7e3e",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200]


def _repository(name: str) -> str:
    """Return the hub's name of a model, which may be given by timm's own, such as `resnet18`."""
    if "/" in name:
        return name
    import timm

    try:
        pretrained = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        pretrained = None
    if pretrained is None or not pretrained.hf_hub_id:
        raise NotFound(
            f"The backbone {name!r} is no folder, and timm has no pretrained model of that name."
            f" A model of the Hugging Face hub is written with its owner, as in {DEFAULT_BACKBONE}."
        )
    return pretrained.hf_hub_id


def _download(repository: str, revision: str, file: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except errors.GatedRepoError as error:
        raise NotFound(
            f"The backbone {repository} is gated. Accept its terms on its Hugging Face page, and"
            " set HF_TOKEN."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise NotFound(
            f"The backbone {repository!r} is no folder, and the Hugging Face hub has no public"
            " model of that name. Check its spelling. A private model needs HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise NotFound(f"The backbone {repository} has no commit {revision!r}.") from error
    except errors.RemoteEntryNotFoundError as error:
        pickled = " Pickled weights aren't read." if file == WEIGHTS else ""
        raise InvalidData(f"The backbone {repository} has no {file}.{pickled}") from error
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        raise NotFound(
            f"The backbone {repository!r} is no folder, and can't be downloaded:"
            f" {first_line(error.__cause__ or error)} Without the internet, copy its .json and"
            " .safetensors files into a folder, and give that as --backbone."
        ) from error


@dataclass(frozen=True)
class Source:
    """A backbone's files. Each is downloaded only when it is asked for."""

    folder: Path
    repository: str | None
    """None for a folder of the user's. Otherwise the folder's name is the commit."""

    @classmethod
    def find(cls, name: str) -> Self:
        """The commit is the one after `@`, or the one that we tested, or else the latest."""
        if os.path.isdir(name):
            return cls(Path(name).resolve(), None)
        model, _, revision = name.partition("@")
        repository = _repository(model)
        revision = revision or _TESTED_COMMITS.get(repository, "main")
        return cls(_download(repository, revision, CONFIG).parent, repository)

    @property
    def name(self) -> str:
        return f"{self.repository}@{self.folder.name}" if self.repository else self.folder.name

    def file(self, name: str) -> Path:
        if self.repository:
            return _download(self.repository, self.folder.name, name)
        # Large models spread their weights over several files, under other names.
        for pattern in (name, "*.safetensors" if name == WEIGHTS else name):
            if found := min(self.folder.glob(pattern), default=None):
                return found
        pickled = " Pickled weights aren't read." if name == WEIGHTS else ""
        raise InvalidData(f"The backbone {self.name} has no {name}.{pickled}")

    def settings(self, name: str) -> dict[str, Any]:
        """Return the content of one of its JSON files."""
        try:
            return dict(json.loads(self.file(name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise InvalidData(f"The {name} of the backbone {self.name} is damaged.") from error
