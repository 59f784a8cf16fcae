"""The CLI with timm's tiny test networks, seeded in place of downloaded weights."""

import timm
import torch

ENCODERS = {"glance_encoder": "test_resnet.r160_in1k", "focus_encoder": "test_vit.r160_in1k"}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in ENCODERS.items()]
_create_model = timm.create_model


def create_model(name, pretrained=False, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return _create_model(
            name, pretrained=pretrained and not name.startswith("test_"), **options
        )


if __name__ == "__main__":
    from foveate.cli.app import main

    timm.create_model = create_model
    main()
