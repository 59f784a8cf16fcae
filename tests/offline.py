"""The CLI with timm's tiny test networks, seeded in place of downloaded weights."""

import sys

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


class ColourTower(torch.nn.Module):
    """In place of the image tower. It says how red, green, blue or plain a picture is."""

    width = 16

    def __init__(self, *_):
        super().__init__()
        self.encoder = torch.nn.Linear(3, self.width)
        self.encoder.weight.data = torch.eye(self.width, 3)
        self.encoder.bias.data = torch.eye(self.width)[3]

    def forward(self, pictures):
        tint = (pictures.float() - pictures.float().mean(3, keepdim=True) - 20).relu()
        return torch.nn.functional.normalize(self.encoder(tint.mean((1, 2))))


class ColourWords:
    """In place of the text tower."""

    logit_scale = 30.0

    def __init__(self, *_):
        pass

    def __call__(self, texts):
        birds = "robin", "greenfinch", "blue tit"
        axes = [next((n for n, bird in enumerate(birds) if bird in text), 3) for text in texts]
        return torch.eye(ColourTower.width)[axes]


def with_colour_words():
    from foveate.models import words
    from foveate.models.words import building, model

    model.ImageTower, building.TextTower = ColourTower, ColourWords
    words.GLANCE_ENCODER, building.load_file = ENCODERS["glance_encoder"], lambda _: {}


if __name__ == "__main__":
    from foveate.cli.app import main

    if "names" in sys.argv:
        with_colour_words()
    timm.create_model = create_model
    main()
