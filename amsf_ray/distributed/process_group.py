"""A Ray Train backend for torch's process group that opens no port on a single node.

Ray's torch backend always opens a TCPStore, which listens on every interface and has no
authentication. It also makes the controller import torch, which adds seconds to every network.
"""

import os
import socket
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig

from amsf_ray.distributed import ray_compat

SHUTDOWN_TIMEOUT_SECONDS = 30


@dataclass
class ProcessGroupConfig(BackendConfig):
    """Selects this backend, with NCCL if `gpu` is true and Gloo otherwise."""

    gpu: bool

    @property
    def backend_cls(self) -> type[Backend]:
        return _ProcessGroupBackend


class _ProcessGroupBackend(Backend):
    share_cuda_visible_devices = True  # NCCL uses peer-to-peer access between a node's GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if (world_size := len(worker_group)) == 1:
            return
        is_single_node = len(set(worker_group.execute(_get_node_id))) == 1
        init_method = worker_group.execute_single(0, _create_init_method, is_single_node)
        backend = "nccl" if backend_config.gpu else "gloo"
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, _init_process_group, backend, init_method, rank, world_size
                )
                for rank in range(world_size)
            ]
        )

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        if len(worker_group) > 1:
            references = worker_group.execute_async(_destroy_process_group)
            ray.wait(references, num_returns=len(references), timeout=SHUTDOWN_TIMEOUT_SECONDS)


def _get_node_id() -> str:
    return ray.get_runtime_context().get_node_id()


def _create_init_method(is_single_node: bool) -> str:
    if is_single_node:
        return Path(tempfile.gettempdir(), f"amsf-store-{uuid.uuid4().hex}").as_uri()
    return f"tcp://{ray_compat.find_free_address()}"


def _init_process_group(backend: str, init_method: str, rank: int, world_size: int) -> None:
    import torch.distributed as dist

    if init_method.startswith("file:"):
        loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    dist.init_process_group(backend, init_method, rank=rank, world_size=world_size)


def _destroy_process_group() -> None:
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()  # the last rank deletes the FileStore's file
