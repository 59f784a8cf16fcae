"""The device and precision that training runs with."""

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs


def has_bfloat16() -> bool:
    """On the CPU, where emulating it is slower than float."""
    return torch.cpu._is_avx512_bf16_supported()


def accelerator() -> Accelerator:
    """Joins the other processes when started by `accelerate launch` or `torchrun`."""
    if gpu := torch.cuda.is_available():
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    else:
        precision = "bf16" if has_bfloat16() else "no"
    return Accelerator(
        cpu=not gpu,
        mixed_precision=precision,
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
