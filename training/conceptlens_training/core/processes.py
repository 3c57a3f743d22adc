"""Training in several processes, as `torchrun` starts them. Alone, each of these does nothing.

The first process leads: it alone fills the cache, validates and writes. All share the run's folder.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as group

# Imported any later, as an optimizer would, its default arguments would keep the process group for
# ever. The group's threads would then run on while Python shuts down, and at times abort it.
import torch.distributed.nn
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

_TIMEOUT = timedelta(hours=12)  # the others wait while the leader reads every image


def rank() -> int:
    return group.get_rank() if group.is_initialized() else 0


def is_leader() -> bool:
    return rank() == 0


def count() -> int:
    return group.get_world_size() if group.is_initialized() else 1


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    if "LOCAL_RANK" not in os.environ:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    group.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield
    finally:
        group.destroy_process_group()


def wait_for_all() -> None:
    if group.is_initialized():
        group.barrier()


def averaged(values: Tensor) -> Tensor:
    """The mean of each process's tensor, detached from the graph."""
    values = values.detach().clone()
    if group.is_initialized():
        group.all_reduce(values)
    return values / count()


def take_the_leaders(network: nn.Module) -> None:
    """Gives every process the leader's weights and buffers."""
    if group.is_initialized():
        for tensor in network.state_dict().values():
            shared = tensor.contiguous()
            group.broadcast(shared, src=0)
            tensor.copy_(shared)


class _ParameterHolder(nn.Module):
    """Lets DistributedDataParallel see parameters that its own forward pass doesn't use."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.owned = nn.ParameterList(parameters)

    def forward(self, loss: Tensor) -> Tensor:
        return loss.clone()


def sharing_gradients(parameters: Sequence[nn.Parameter]) -> Callable[[Tensor], Tensor]:
    """A loss that is passed through this gets those parameters' gradients averaged.

    A stage calls its networks piecemeal, and the editor's has two losses. So it is the loss that
    goes through DistributedDataParallel, not the images.
    """
    if not group.is_initialized():
        return lambda loss: loss
    return DistributedDataParallel(_ParameterHolder(parameters), find_unused_parameters=True)
