"""The device and precision that training runs with."""

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs


def accelerator() -> Accelerator:
    """Joins the other processes when started by `accelerate launch` or `torchrun`."""
    if gpu := torch.cuda.is_available():
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    else:  # emulated bfloat16 is slower than float
        precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"
    return Accelerator(
        cpu=not gpu,
        mixed_precision=precision,
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
